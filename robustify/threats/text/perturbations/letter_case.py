"""Changed letter case (`FREE`, `fReE`)."""

from random import Random

import regex

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import substitute_characters


class LetterCase(Respelling):
    """Change the case of a whole word, or of some of its letters."""

    name = "letter_case"
    mitigation = "convert the text to lower case"
    cost = 0.1
    sample_count = 4
    word_pattern = regex.compile(r"[\p{Lu}\p{Ll}]")

    def respell_word(self, word: str, rng: Random) -> str:
        if rng.random() < 0.3:
            return rng.choice((word.upper(), word.lower(), word.capitalize()))
        return substitute_characters(word, lambda letter: [letter.swapcase()], rng)
