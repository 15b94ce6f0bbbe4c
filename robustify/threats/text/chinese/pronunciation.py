"""Pinyin readings and homophones, which model the typos of a pinyin input method."""

from collections import defaultdict
from functools import cache

from robustify.data.chinese import get_word_frequency
from robustify.threats.text.chinese.lookalikes import load_lookalike_table
from robustify.threats.text.hashing import compute_hash


@cache
def get_pinyin(character: str) -> str:
    """Return the most common pinyin with its tone, such as `hao3`; empty for other scripts."""
    from pypinyin import Style, lazy_pinyin

    return "".join(
        lazy_pinyin(character, Style.TONE3, errors="ignore", neutral_tone_with_five=True)
    )


def get_homophones(character: str) -> list[str]:
    """Return the other characters with the same syllable: same tone first, then by frequency."""
    pinyin = get_pinyin(character)
    homophones = [
        homophone
        for homophone in _group_characters_by_syllable().get(pinyin[:-1], ())
        if homophone != character
    ]
    return sorted(homophones, key=lambda other: get_pinyin(other) != pinyin) if pinyin else []


def compute_pinyin_hash() -> str:
    """Return a hash that changes when a release of pypinyin changes a reading."""
    return compute_hash([get_pinyin(character) for character in load_lookalike_table()])


@cache
def _group_characters_by_syllable() -> dict[str, list[str]]:
    groups = defaultdict(list)
    simplified = (other for other in load_lookalike_table() if other.encode("gb2312", "ignore"))
    for character in sorted(simplified, key=get_word_frequency, reverse=True):
        groups[get_pinyin(character)[:-1]].append(character)
    return dict(groups)
