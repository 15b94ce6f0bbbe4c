"""Digits and symbols that resemble letters (`fr33`, `$cam`)."""

from random import Random

import regex

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import substitute_characters

# Each letter's substitutes, the most frequent first.
SUBSTITUTES = {
    "a": "@ 4 ^", "b": "8 6", "c": "( ¢ <", "d": "cl |)", "e": "3 € £", "f": "ƒ", "g": "9 6 q",
    "h": "# |-|", "i": "1 ! l | ¡", "k": "|<", "l": "1 | I !", "m": "rn nn", "o": "0 () @",
    "r": "®", "s": "$ 5 §", "t": "7 + †", "u": "v µ", "v": "\\/", "w": "vv", "x": "× ><", "y": "¥",
    "z": "2", "а": "@", "б": "6", "в": "8", "ж": "}{", "з": "3", "о": "0", "ч": "4", "ы": "bl",
    "ع": "3", "ح": "7", "خ": "5", "ا": "1",
}  # fmt: skip


class Leetspeak(Respelling):
    """Replace up to half of a word's letters."""

    name = "leetspeak"
    mitigation = "map digits and symbols inside words to letters"
    cost = 0.4
    sample_count = 8
    word_pattern = regex.compile(r"^\D+$")  # a digit next to a number would change it

    def respell_word(self, word: str, rng: Random) -> str:
        # At most half of the letters change, so that the result does not read as a number.
        return substitute_characters(word, _get_substitutes, rng, max_count=(len(word) + 1) // 2)


def _get_substitutes(letter: str) -> list[str]:
    return SUBSTITUTES.get(letter.lower(), "").split()
