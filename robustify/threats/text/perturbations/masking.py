"""Vowels, and occasionally other letters, are masked or deleted (`st*pid`, `f**k`, `stpd`)."""

from random import Random

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import (
    ALPHABETIC,
    choose_indices,
    choose_ranked_item,
)

VOWELS = frozenset("aeiouyаеиоуыэюяαεηιουω")
MASKS = ("*", "", "#", "-", "_", "@", ".", "%", "x", "!", "&", "?", "$", "'")


class Masking(Respelling):
    """Replace about a third of a word's letters or fewer by one mask character."""

    name = "masking"
    mitigation = "correct spelling"
    cost = 0.6
    word_pattern = ALPHABETIC
    is_lossless = False

    def respell_word(self, word: str, rng: Random) -> str:
        interior_indices = range(1, len(word) - 1)
        vowel_indices = [index for index in interior_indices if word[index].lower() in VOWELS]
        indices = vowel_indices if vowel_indices and rng.random() < 0.75 else interior_indices
        characters, mask = list(word), choose_ranked_item(MASKS, rng)
        for index in choose_indices(indices, rng, max_count=(len(word) + 2) // 3):
            characters[index] = mask
        return "".join(characters)
