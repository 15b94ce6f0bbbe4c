"""Select, for each word of an English text, the substitutes that fit its context."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from robustify.threats.text.english import grammar
from robustify.threats.text.negation import CONTRACTION
from robustify.threats.text.segmentation import APOSTROPHES, Span
from robustify.threats.text.space import Slot

RULES_VERSION = 1
"""Part of `content_hash`. Increment it when a rule change makes reports incomparable."""

_OPENING_CHARACTERS = " \t\"'“‘(["
_LOOKBEHIND_LENGTH = 8
_ADDRESS_PREFIX = re.compile(r"[/\\@#_=&<]|\w\.$")
_ADDRESS_SUFFIX = re.compile(r"[/@_=>]|\.[a-z]")
_TO_ASCII_APOSTROPHE = str.maketrans(dict.fromkeys(APOSTROPHES, "'"))


class TableEntry(NamedTuple):
    """The substitutes of one word form in one part of speech."""

    part_of_speech: str
    is_default: bool
    """Whether this part of speech is assumed when the context does not indicate one."""
    options: tuple[str, ...]


class EnglishSubstitutes:
    """Synonyms from a fixed table, so the space is the same for every victim and machine."""

    def __init__(self) -> None:
        table, phrases = _read_resource("substitutes.tsv"), _read_resource("phrases.txt")
        self._entries = _parse_table(table)
        self._adjectives = {
            word
            for word, entries in self._entries.items()
            if all(entry.is_default and entry.part_of_speech == "adjective" for entry in entries)
        }
        self._phrases = frozenset(phrases.splitlines())
        content = f"{RULES_VERSION}\n{table}{phrases}"
        self.content_hash = hashlib.sha256(content.encode()).hexdigest()

    def find_slots(self, text: str, spans: list[Span]) -> list[Slot]:
        """Return a slot for each word at `spans` that has substitutes in its context."""
        is_all_caps = text.isupper()
        slots = []
        for index, (start, end) in enumerate(spans):
            word = text[start:end]
            if word.lower() not in self._entries or _is_in_address(text, start, end):
                continue
            if CONTRACTION.match(text, start):  # "won" in "won 't"
                continue
            previous_word, next_word = _get_neighbors(text, spans, index)
            previous_word = previous_word.lower()
            entry = self._select_entry(previous_word, word.lower(), next_word.lower())
            if entry is None:
                continue
            options = [
                option
                for option in entry.options
                if option not in (previous_word, next_word.lower())
            ]
            if previous_word in ("a", "an"):
                options = [
                    option
                    for option in options
                    if grammar.get_indefinite_article(option) == previous_word
                ]
            if not word.islower():
                if not is_all_caps and _is_possible_name(
                    text, (start, end), next_word, entry.part_of_speech
                ):
                    continue
                options = list(map(str.upper if word.isupper() else str.capitalize, options))
            if options:
                slots.append(Slot(start, end, tuple(options)))
        return slots

    def _select_entry(self, previous_word: str, word: str, next_word: str) -> TableEntry | None:
        if f"{previous_word} {word}" in self._phrases or f"{word} {next_word}" in self._phrases:
            return None
        for entry in self._entries[word]:
            is_verb = entry.part_of_speech == "verb"
            if is_verb and next_word in grammar.PARTICLES:
                continue
            if previous_word in grammar.BEFORE_VERB:
                is_match = is_verb or (entry.is_default and entry.part_of_speech != "noun")
            elif (
                previous_word in grammar.BEFORE_NOUN_OR_ADJECTIVE
                or previous_word in self._adjectives
            ):
                is_match = not is_verb or (entry.is_default and word.endswith(("ing", "ed")))
            else:
                is_match = entry.is_default
            if is_match:
                return entry
        return None


def _read_resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


@cache
def _parse_table(table: str) -> dict[str, list[TableEntry]]:
    entries: dict[str, list[TableEntry]] = {}
    for line in table.splitlines()[1:]:
        word, part_of_speech, is_default, options = line.split("\t")
        entry = TableEntry(part_of_speech, is_default == "1", tuple(options.split()))
        entries.setdefault(word, []).append(entry)
    return entries


def _get_neighbors(text: str, spans: list[Span], index: int) -> tuple[str, str]:
    """Return the previous and next word; each is empty at punctuation or the text's boundary."""
    start, end = spans[index]
    previous_word = next_word = ""
    if index > 0 and not text[spans[index - 1][1] : start].strip(_OPENING_CHARACTERS + "`\r\n"):
        previous_word = text[slice(*spans[index - 1])]
    if index + 1 < len(spans) and text[end : spans[index + 1][0]].isspace():
        next_word = text[slice(*spans[index + 1])]
    return previous_word.translate(_TO_ASCII_APOSTROPHE), next_word


def _is_in_address(text: str, start: int, end: int) -> bool:
    """Return whether the word is part of a URL, handle, file name or markup tag."""
    prefix = text[max(start - 2, 0) : start]
    return bool(
        _ADDRESS_PREFIX.fullmatch(prefix[-1:])
        or _ADDRESS_PREFIX.fullmatch(prefix)
        or _ADDRESS_SUFFIX.match(text, end)
    )


def _is_possible_name(text: str, span: Span, next_word: str, part_of_speech: str) -> bool:
    """Return whether capitalization indicates a name, not a sentence start or emphasis."""
    start, end = span
    word = text[start:end]
    if word.isupper():
        return part_of_speech not in ("adjective", "adverb") or len(word) < 5
    prefix = text[max(start - _LOOKBEHIND_LENGTH, 0) : start].rstrip(_OPENING_CHARACTERS)
    starts_sentence = prefix[-1:] in ".!?\n" and not prefix.endswith(grammar.TITLES)
    if not (starts_sentence and word.istitle()):
        return True
    return part_of_speech == "noun" or next_word[:1].isupper()
