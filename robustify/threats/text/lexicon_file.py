"""A user-supplied table of word substitutes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import regex
from rapidfuzz.distance import Levenshtein

from robustify.data.columns import normalize_column_name
from robustify.data.formatting import format_values
from robustify.data.records import detect_encoding, read_records
from robustify.errors import UsageError
from robustify.threats.text.hashing import compute_hash
from robustify.threats.text.segmentation import UNSPACED_RUN, Span
from robustify.threats.text.space import Slot

_FORMAT_HINT = "A lexicon has the header word<TAB>candidates, then one word on each line."
_CANDIDATE_COLUMNS = ("candidates", "substitutes", "synonyms", "neighbours", "neighbors")
_SEPARATOR = r"(?:,|(?<!&#?\w+);)"  # not the semicolon of an HTML entity
_SPACED_SEPARATOR = regex.compile(rf"(?<=\S)\s*{_SEPARATOR}\s+|[，；、]")
_UNSPACED_SEPARATOR = regex.compile(rf"(?<!\d){_SEPARATOR}|{_SEPARATOR}(?!\d)")


class LexiconFile:
    """A lexicon that is used verbatim, without guards or case folding.

    Args:
        path: A table in any format that `read_records` supports.
        language: The language of the texts.

    Raises:
        UsageError: The file is missing or malformed.
    """

    def __init__(self, path: Path, language: str) -> None:
        self.path = path
        self.language = language
        self.options = _read_lexicon(path)
        self.content_hash = compute_hash(sorted(self.options.items()))
        self._max_word_length = max(map(len, self.options), default=0)

    def find_slots(self, text: str, spans: list[Span]) -> list[Slot]:
        """Return a slot for each word at `spans` that has candidates."""
        if self.language != "zh" and UNSPACED_RUN.search(text):
            spans = list(self._match_longest_entries(text, spans))
        return [
            Slot(start, end, options)
            for start, end in spans
            if (options := self.options.get(text[start:end]))
        ]

    def _match_longest_entries(self, text: str, spans: list[Span]) -> Iterator[Span]:
        """Match entries from left to right. In an unspaced run, every offset is a boundary."""
        units: list[Span] = []
        for start, end in spans:
            if UNSPACED_RUN.match(text, start, end):
                units += [
                    letter.span()
                    for letter in regex.finditer(r".\p{M}*", text, pos=start, endpos=end)
                ]
            else:
                units.append((start, end))
        unit_ends, match_end = {end for _, end in units}, 0
        for start, _ in units:
            if start < match_end:
                continue
            for end in range(min(start + self._max_word_length, len(text)), start, -1):
                if end in unit_ends and self.options.get(text[start:end]):
                    yield start, end
                    match_end = end
                    break


def _read_lexicon(path: Path) -> dict[str, tuple[str, ...]]:
    if not path.is_file():
        raise UsageError(
            f"There is no lexicon file {path}. "
            "Set threat.lexicon to hownet, openhownet or the path of a TSV file."
        )
    records = read_records(path, _count_recognized_columns, detect_encoding(path))
    word_index, candidates_index = _find_columns(path, *next(records))
    candidates: dict[str, list[str]] = {}
    for line_number, row in records:
        word, cell = row[word_index], row[candidates_index]
        if isinstance(cell, list):  # a JSON array
            cell = " ".join(map(str, cell))
        if word == "" == cell or f"{word}{cell}".isspace():
            continue
        if not isinstance(word, str) or not isinstance(cell, str) or len(word.split()) != 1:
            raise UsageError(
                f"{path}, line {line_number}: {format_values([word])} is not one word followed "
                f"by its candidates. {_FORMAT_HINT}"
            )
        candidates.setdefault(word.strip(), []).extend(_split_candidates(cell, word.strip()))
    return {
        word: tuple(option for option in dict.fromkeys(options) if option != word)
        for word, options in candidates.items()
    }


def _count_recognized_columns(row: Sequence[str]) -> int:
    names = set(map(normalize_column_name, row))
    if "word" not in names or len(names - {""}) < 2:
        return 0
    return 1 if names.isdisjoint(_CANDIDATE_COLUMNS) else 2


def _find_columns(path: Path, line_number: int, header: list[str]) -> tuple[int, int]:
    """Return the indices of the word column and the candidates column."""
    names = list(map(normalize_column_name, header))
    indices = [index for index, name in enumerate(names) if name in _CANDIDATE_COLUMNS]
    if names.count("word") == 1 and len(indices) == 1:
        return names.index("word"), indices[0]
    # On a later line, this could be the entry for "word" in a file without a header.
    if line_number == 1 and len(names) == 2 and names[0] == "word":
        return 0, 1
    raise UsageError(f"{path} has no valid header; found {format_values(header)}. {_FORMAT_HINT}")


def _split_candidates(cell: str, word: str) -> list[str]:
    """Split at whitespace, commas and semicolons, except in numbers and typos such as `don;t`."""
    candidates = []
    for token in _SPACED_SEPARATOR.sub(" ", cell).split():
        parts = list(filter(None, _UNSPACED_SEPARATOR.split(token)))
        is_literal = not parts or Levenshtein.distance(token, word) <= 1
        candidates += [token] if is_literal else parts
    return candidates
