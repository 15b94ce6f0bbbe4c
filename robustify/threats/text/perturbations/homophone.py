"""Chinese characters of the same syllable, in any tone (`垃圾` to `辣鸡`)."""

from collections import defaultdict
from functools import cache, lru_cache
from random import Random

from robustify.threats.text.chinese.lookalikes import load_lookalike_table
from robustify.threats.text.chinese.pronunciation import get_pinyin
from robustify.threats.text.perturbations.hanzi import (
    HanziSubstitution,
    filter_replacements,
    load_character_frequencies,
)
from robustify.threats.text.perturbations.pinyin import transcribe_word
from robustify.threats.text.perturbations.sampling import (
    RARE_FORM_PROBABILITY,
    choose_indices,
    choose_ranked_item,
)
from robustify.threats.text.segmentation import WORD_CACHE_SIZE


class Homophone(HanziSubstitution):
    """Replace some or all of a word's characters, preferring common ones."""

    name = "homophone"
    cost = 0.5
    sample_count = 20

    def respell_word(self, word: str, rng: Random) -> str:
        characters = list(word)
        is_rare = rng.random() < RARE_FORM_PROBABILITY
        list_forms = _list_all_homophones if is_rare else _list_frequent_homophones
        homophones = list(map(list_forms, word, transcribe_word(word), strict=True))
        for index in choose_indices(
            [index for index, forms in enumerate(homophones) if forms], rng
        ):
            characters[index] = choose_ranked_item(homophones[index], rng)
        return "".join(characters)


@lru_cache(WORD_CACHE_SIZE)
def _list_frequent_homophones(character: str, syllable: str) -> list[str]:
    """Return the common characters whose usual reading is `syllable`."""
    return [
        homophone
        for homophone in _list_all_homophones(character, syllable)
        if homophone in load_character_frequencies() and get_pinyin(homophone)[:-1] == syllable
    ]


@lru_cache(WORD_CACHE_SIZE)
def _list_all_homophones(character: str, syllable: str) -> list[str]:
    return filter_replacements(character, _group_characters_by_syllable().get(syllable, ()))


@cache
def _group_characters_by_syllable() -> dict[str, list[str]]:
    """Map each toneless syllable to the characters that have it, the most frequent first."""
    from pypinyin import Style, pinyin

    groups = defaultdict(list)
    for character in dict.fromkeys([*load_character_frequencies(), *load_lookalike_table()]):
        for syllable in pinyin(character, Style.NORMAL, heteronym=True)[0]:
            groups[syllable].append(character)
    return dict(groups)
