"""Symbols, spaces or neutral emoji inside a Chinese or Japanese word (`垃*圾`, `垃🌿圾`)."""

from random import Random

import regex

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import (
    choose_ranked_item,
    insert_between_graphemes,
)

PUNCTUATION = "* .-_/~#&@|·、，。+=^%丨丶\u3000"
# Blocks whose members have no sentiment: shapes, plants, food, vehicles and clocks.
SYMBOL_RANGES = (
    (0x25A0, 0x25EF),
    (0x1F330, 0x1F335),
    (0x1F33D, 0x1F353),
    (0x1F680, 0x1F6A4),
    (0x1F550, 0x1F567),
)


class Symbol(Respelling):
    """Insert one symbol into some or all gaps of a word."""

    name = "symbol"
    mitigation = "remove symbols and spaces between the characters of a word"
    cost = 0.2
    sample_count = 12
    word_pattern = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")

    def respell_word(self, word: str, rng: Random) -> str:
        if rng.random() < 0.7:
            return insert_between_graphemes(word, choose_ranked_item(PUNCTUATION, rng), rng)
        return insert_between_graphemes(word, chr(rng.randint(*rng.choice(SYMBOL_RANGES))), rng)
