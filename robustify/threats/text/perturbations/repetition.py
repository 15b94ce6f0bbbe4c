"""Repeated letters (`freeee`, `stuppiid`)."""

from random import Random

import regex

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import choose_ranked_item, split_graphemes

EDIT_COUNTS = (1, 2, 3, 4)
REPEAT_COUNTS = (2, 3, 4, 5, 6, 7, 8)


class Repetition(Respelling):
    """Repeat up to four of a word's letters."""

    name = "repetition"
    mitigation = "collapse repeated letters"
    cost = 0.3
    sample_count = 8
    word_pattern = regex.compile(r"[^\W\d\p{Han}]")

    def respell_word(self, word: str, rng: Random) -> str:
        graphemes = split_graphemes(word)
        letter_indices = [
            index for index, grapheme in enumerate(graphemes) if grapheme[0].isalpha()
        ]
        for index in rng.sample(
            letter_indices, min(choose_ranked_item(EDIT_COUNTS, rng), len(letter_indices))
        ):
            graphemes[index] *= choose_ranked_item(REPEAT_COUNTS, rng)
        return "".join(graphemes)
