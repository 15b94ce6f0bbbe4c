"""The character-level threat: single characters are substituted, deleted or inserted."""

import string
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Annotated, Any

import regex
from pydantic import Field

from robustify.errors import UsageError
from robustify.threats.text import typos
from robustify.threats.text.base import TextThreat
from robustify.threats.text.chinese.typos import compute_typo_hash, find_typo_slots
from robustify.threats.text.hashing import compute_hash
from robustify.threats.text.negation import (
    compute_negation_hash,
    find_negation_spans,
    is_native_negation,
)
from robustify.threats.text.segmentation import (
    HAN,
    UNSPACED_RUN,
    WORD_CACHE_SIZE,
    find_prose_spans,
    find_word_spans,
    validate_language,
)
from robustify.threats.text.space import Slot
from robustify.validation import validate_value

ALPHABETS = {"ascii": "".join(map(chr, range(0x20, 0x7F))), "letters": string.ascii_lowercase}
ALPHABET_NAMES = ("typos", *ALPHABETS)
MIN_KEYBOARD_TYPO_LENGTH = 4
"""In a shorter word, a deletion or an adjacent key usually produces another word."""
MAX_NEGATION_LENGTH = 16
_LETTER = regex.compile(r"[\p{L}\p{M}]")
# Next to a digit, up to three Latin letters are a unit, an ordinal or a code: 10km, 2nd, A4.
_LETTERS_BESIDE_NUMBER = regex.compile(
    r"[\p{L}\p{M}]{4,}|[[\p{L}\p{M}]--\p{Latin}]+", regex.VERSION1
)


class CharacterThreat(TextThreat):
    """Edit single characters.

    Each slot is one character `c`. The option `x` substitutes it, `""` deletes it and `x + c`
    inserts before it. With an explicit alphabet, the last slot also offers `c + x`; with
    `letters`, the last slot of every word does.

    Args:
        language: `zh`, `en` or another language code.
        alphabet: `typos` (label-preserving typos and look-alikes), `ascii`, `letters`, or a string
            of the characters to use.
        max_edits: The fraction of the characters that may change, rounded up.
        side: The texts of a pair that may change: `first`, `second` or `both`.

    Raises:
        UsageError: A parameter is invalid.
    """

    name = "characters"
    unit = "characters"

    def __init__(
        self, *, language: str, alphabet: str = "typos", max_edits: float = 0.1, side: str = "both"
    ) -> None:
        super().__init__(max_edits=max_edits, side=side)
        self.language = validate_language(language)
        self.alphabet = validate_value(
            "threat.alphabet", alphabet, Annotated[str, Field(min_length=1)]
        )
        if alphabet not in ALPHABET_NAMES and (
            suggestions := get_close_matches(alphabet.lower(), ALPHABET_NAMES)
        ):
            raise UsageError(
                f"threat.alphabet={alphabet} is unknown. Did you mean {suggestions[0]}?"
            )

    def cut(self, text: str) -> tuple[list[Slot], int]:
        if self.alphabet == "typos":
            slots = self._find_typo_slots(text)
        else:
            slots = self._find_alphabet_slots(text)
        return [slot for slot in slots if slot.options], len(text)

    def describe(self) -> dict[str, Any]:
        settings = {"language": self.language, "alphabet": self.alphabet}
        if self.alphabet == "typos":
            settings["lexicon_hash"] = compute_hash(
                typos.KEYBOARD_LAYOUTS,
                typos.HOMOGLYPH_GROUPS,
                compute_negation_hash(),
                MIN_KEYBOARD_TYPO_LENGTH,
                compute_typo_hash() if self.language == "zh" else None,
            )
        return super().describe() | settings

    def _find_alphabet_slots(self, text: str) -> Iterator[Slot]:
        alphabet = ALPHABETS.get(self.alphabet, self.alphabet)
        is_word_only = self.alphabet == "letters"
        spans = find_word_spans(text, self.language) if is_word_only else find_prose_spans(text)
        for start, end in spans:
            for index in range(start, end):
                get_options = _get_final_options if index == end - 1 else _get_alphabet_options
                yield Slot(index, index + 1, get_options(text[index], alphabet))

    def _find_typo_slots(self, text: str) -> Iterator[Slot]:
        negation_indices = {
            index for span in find_negation_spans(text, self.language) for index in range(*span)
        }
        for start, end in find_word_spans(text, self.language):
            if self.language == "zh" and HAN.search(text, start, end):
                yield from find_typo_slots(text, start, end)
            else:
                for index, options in self._find_word_typos(text, start, end):
                    if index not in negation_indices:
                        yield Slot(index, index + 1, options)

    def _find_word_typos(
        self, text: str, start: int, end: int
    ) -> Iterator[tuple[int, tuple[str, ...]]]:
        """Yield the index and the options of each editable character of one word."""
        if UNSPACED_RUN.match(text, start, end):
            # Word boundaries are unknown, so only a clause's first character is treated as initial.
            for index in range(start, end):
                is_initial = index == 0 or not regex.match(r"\w", text[index - 1])
                get_typos = _get_visual_typos if is_initial else _get_all_typos
                yield index, get_typos(text[index])
        elif any(map(str.isdigit, text[start:end])):
            for letters in _LETTERS_BESIDE_NUMBER.finditer(text, start, end):
                yield from enumerate(_get_word_typos(letters[0], self.language), letters.start())
        else:
            yield from enumerate(_get_word_typos(text[start:end], self.language), start)


@lru_cache(WORD_CACHE_SIZE)
def _get_word_typos(word: str, language: str) -> list[tuple[str, ...]]:
    """Return the options of each character of `word`."""
    options_by_index = []
    for index, character in enumerate(word):
        # Readers rely on the first letter, which in Persian also marks a verb's negation.
        is_long_word_interior = index > 0 and len(word) >= MIN_KEYBOARD_TYPO_LENGTH
        options = (_get_all_typos if is_long_word_interior else _get_visual_typos)(character)
        if len(word) <= MAX_NEGATION_LENGTH:  # "note" must not become "not"
            prefix, suffix = word[:index], word[index + 1 :]
            options = tuple(
                option
                for option in options
                if not is_native_negation(prefix + option + suffix, language)
            )
        options_by_index.append(options)
    return options_by_index


@cache
def _get_visual_typos(character: str) -> tuple[str, ...]:
    """Return the look-alikes of a letter, and the letter doubled."""
    if not _LETTER.match(character):
        return ()
    return _deduplicate_options([*typos.get_lookalikes(character), character * 2], character)


@cache
def _get_all_typos(character: str) -> tuple[str, ...]:
    """Return the visual typos of a letter, adjacent keys, its deletion and insertions."""
    if not _LETTER.match(character):
        return ()
    keys = typos.get_adjacent_keys(character)
    options = [*_get_visual_typos(character), *keys, "", *(key + character for key in keys)]
    return _deduplicate_options(options, character)


@cache
def _get_alphabet_options(character: str, alphabet: str) -> tuple[str, ...]:
    insertions = (other + character for other in alphabet)
    return _deduplicate_options([*alphabet, "", *insertions], character)


@cache
def _get_final_options(character: str, alphabet: str) -> tuple[str, ...]:
    """Return the options of a span's last character, which include appending."""
    insertions = (character + other for other in alphabet)
    return _deduplicate_options(
        [*_get_alphabet_options(character, alphabet), *insertions], character
    )


def _deduplicate_options(options: Iterable[str], original: str) -> tuple[str, ...]:
    return tuple(option for option in dict.fromkeys(options) if option != original)
