"""Swapped adjacent characters in East Asian scripts and Thai (`垃圾` to `圾垃`)."""

from random import Random

import regex

from robustify.threats.text.chinese.wordlists import PROTECTED_CHARACTERS
from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import swap_adjacent_graphemes

MAX_SWAPS = 3


class Transposition(Respelling):
    """Swap up to three pairs of adjacent characters in a word."""

    name = "transposition"
    cost = 0.65
    sample_count = 2
    word_pattern = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]")
    is_lossless = False

    def respell_word(self, word: str, rng: Random) -> str:
        # Moving a negator or a numeral changes the meaning: 不好 and 好不.
        if not PROTECTED_CHARACTERS.isdisjoint(word):
            return word
        for _ in range(rng.randint(1, max(min(len(word) - 1, MAX_SWAPS), 1))):
            word = swap_adjacent_graphemes(word, rng)
        return word
