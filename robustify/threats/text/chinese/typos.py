"""The character threat's Chinese edits: variant forms, homophones, look-alikes and doubling.

There are no deletions, because one character is often a whole word.
"""

from collections.abc import Iterator
from functools import lru_cache

from robustify.threats.text.chinese.lookalikes import load_lookalike_table
from robustify.threats.text.chinese.misspelling import (
    is_joined_to_neighbor,
    is_misspelling,
    load_polarities,
)
from robustify.threats.text.chinese.pronunciation import compute_pinyin_hash, get_homophones
from robustify.threats.text.chinese.substitutes import RULES_VERSION
from robustify.threats.text.chinese.wordlists import PROTECTED_CHARACTERS, SENTIMENT_CHARACTERS
from robustify.threats.text.hashing import compute_hash
from robustify.threats.text.segmentation import WORD_CACHE_SIZE
from robustify.threats.text.space import Slot

MAX_TYPOS_PER_TYPE = 5
"""The limit on homophones, and separately on look-alikes, for each character."""


def find_typo_slots(text: str, start: int, end: int) -> Iterator[Slot]:
    """Yield a slot, possibly without options, for each character of the word `text[start:end]`."""
    word = text[start:end]
    for index in range(start, end):
        prefix, suffix = text[max(index - 1, 0) : index], text[index + 1 : index + 2]
        options = tuple(
            option
            for option in _get_typos(word, index - start)
            if not is_joined_to_neighbor(prefix, text[index], option, suffix)
        )
        yield Slot(index, index + 1, options)


def compute_typo_hash() -> str:
    """Hash the tables and rules that determine the slots."""
    return compute_hash(
        RULES_VERSION,
        load_lookalike_table(),
        compute_pinyin_hash(),
        load_polarities(),
        SENTIMENT_CHARACTERS,
        PROTECTED_CHARACTERS,
    )


@lru_cache(WORD_CACHE_SIZE)
def _get_typos(word: str, index: int) -> tuple[str, ...]:
    character = word[index]
    if character not in load_lookalike_table():
        return ()
    forms, lookalikes = load_lookalike_table()[character]
    options = list(forms)
    for candidates in (get_homophones(character), list(lookalikes)):
        typos = [
            typo for typo in candidates if is_misspelling(word, index, typo, load_polarities())
        ]
        options += typos[:MAX_TYPOS_PER_TYPE]
    return tuple(dict.fromkeys([*options, character * 2]))
