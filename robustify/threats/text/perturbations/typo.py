"""Typing errors: a transposed, deleted, inserted or substituted letter (`terirble`, `terrble`)."""

from random import Random
from string import ascii_lowercase

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import ALPHABETIC, swap_adjacent_graphemes
from robustify.threats.text.typos import get_adjacent_keys

VOWELS = "aeiou"
MIN_LENGTH = 3
MIN_LENGTH_FOR_DELETION = 4
MIN_LENGTH_FOR_TWO_TYPOS = 7


class Typo(Respelling):
    """Add one typing error to a word, or two to a long one."""

    name = "typo"
    mitigation = "correct spelling"
    cost = 0.5
    sample_count = 20
    word_pattern = ALPHABETIC
    is_lossless = False

    def respell_word(self, word: str, rng: Random) -> str:
        if len(word) >= MIN_LENGTH_FOR_TWO_TYPOS and rng.random() < 0.2:
            word = _add_typo(word, rng)
        return _add_typo(word, rng) if len(word) >= MIN_LENGTH else word


def _add_typo(word: str, rng: Random) -> str:
    """Apply one random typo. For legibility, the first letter is never deleted or replaced."""
    index = rng.randrange(1, len(word))
    match rng.randrange(4 if len(word) >= MIN_LENGTH_FOR_DELETION else 2):
        case 0:
            return swap_adjacent_graphemes(word, rng, first_index=int(rng.random() < 0.8))
        case 1:  # a letter before the word changes all of its tokens
            index = rng.randrange(len(word) + 1)
            return word[:index] + _choose_letter(word[max(index - 1, 0)], rng) + word[index:]
        case 2:
            return word[:index] + word[index + 1 :]
        case _:
            return word[:index] + _choose_letter(word[index], rng) + word[index + 1 :]


def _choose_letter(intended_letter: str, rng: Random) -> str:
    draw = rng.random()
    if intended_letter in VOWELS and draw < 0.4:
        return rng.choice(VOWELS)
    if intended_letter in ascii_lowercase and draw > 0.75:
        return rng.choice(ascii_lowercase)
    return rng.choice(get_adjacent_keys(intended_letter) or intended_letter)
