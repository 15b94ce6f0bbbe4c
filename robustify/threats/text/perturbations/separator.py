"""Spaces or punctuation between the letters of a word (`f r e e`, `f.r.e.e`, `fr-ee`)."""

from random import Random

import regex

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import (
    choose_ranked_item,
    insert_between_graphemes,
)

SEPARATORS = " .-_*/,'|~+·:^=•\u00a0\u2009\\"
TATWEEL = "\u0640"
"""Arabic script's elongation stroke."""


class Separator(Respelling):
    """Insert one separator into some or all gaps of a word without digits."""

    name = "separator"
    mitigation = "join letters that spaces or punctuation separate"
    cost = 0.3
    sample_count = 10
    word_pattern = regex.compile(r"^\D*[^\W\d\p{Han}]\p{M}*[^\W\d\p{Han}\p{M}]\D*$")

    def respell_word(self, word: str, rng: Random) -> str:
        if regex.match(r"\p{Arabic}", word) and rng.random() < 0.3:
            return insert_between_graphemes(word, TATWEEL, rng)
        return insert_between_graphemes(word, choose_ranked_item(SEPARATORS, rng), rng)
