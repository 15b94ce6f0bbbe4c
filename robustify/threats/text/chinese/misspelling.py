"""Distinguish a readable Chinese misspelling from an edit that changes the meaning."""

from functools import cache

from robustify.data.chinese import get_word_frequency
from robustify.threats.text.chinese.index import load_index
from robustify.threats.text.chinese.lookalikes import load_lookalike_table
from robustify.threats.text.chinese.pronunciation import get_pinyin
from robustify.threats.text.chinese.wordlists import PROTECTED_CHARACTERS, SENTIMENT_CHARACTERS

MIN_CHARACTER_FREQUENCY = 5000
"""A single character with this count in jieba's dictionary is read as a word."""
MIN_WORD_FREQUENCY = 20
"""A longer string with this count is read as a word."""


@cache
def load_polarities() -> dict[str, int]:
    """Return the polarity (1, -1, or 0 for neutral or both) of each one-character adjective."""
    return load_index("hownet")["opinions"]


def is_misspelling(word: str, index: int, character: str, polarities: dict[str, int]) -> bool:
    """Return whether an edit produces a misspelling of `word` that has no meaning of its own.

    Args:
        word: The original word.
        index: The index of the replaced character.
        character: The replacement.
        polarities: The polarity of each one-character adjective, as from `load_polarities`.
    """
    if character in PROTECTED_CHARACTERS:
        return False
    # Inside a neutral word any replacement reads as a typo; elsewhere it may express sentiment.
    polarity = polarities.get(word[index])
    if (len(word) == 1 or polarity is not None) and (
        character in SENTIMENT_CHARACTERS or polarities.get(character, polarity) != polarity
    ):
        return False
    if polarity is not None and not _is_recoverable(word[index], character):
        return False
    if len(word) == 1:
        return get_word_frequency(character) < MIN_CHARACTER_FREQUENCY
    return not _is_known_word(word[:index] + character + word[index + 1 :])


def is_joined_to_neighbor(prefix: str, word: str, replacement: str, suffix: str) -> bool:
    """Return whether an edit at either end of `word` forms a word with `prefix` or `suffix`."""
    if prefix and replacement[0] != word[0] and _is_known_word(prefix + replacement[0]):
        return True
    return bool(suffix) and replacement[-1] != word[-1] and _is_known_word(replacement[-1] + suffix)


def _is_recoverable(original: str, replacement: str) -> bool:
    """Return whether a reader can recover `original` without context.

    This requires the same syllable or, if no look-alike has it, the most similar shape.
    """

    def has_same_syllable(character: str) -> bool:
        return get_pinyin(character)[:-1] == get_pinyin(original)[:-1]

    lookalikes = load_lookalike_table()[original].lookalikes
    return has_same_syllable(replacement) or (
        replacement == lookalikes[:1] and not any(map(has_same_syllable, lookalikes))
    )


def _is_known_word(text: str) -> bool:
    return get_word_frequency(text) >= MIN_WORD_FREQUENCY
