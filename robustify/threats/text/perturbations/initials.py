"""Chinese characters reduced to the first letter of their pinyin (`垃圾` to `lj` or `垃j`)."""

from random import Random

from robustify.threats.text.chinese.wordlists import PROTECTED_CHARACTERS
from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.pinyin import transcribe_word
from robustify.threats.text.perturbations.sampling import RARE_FORM_PROBABILITY, choose_indices
from robustify.threats.text.segmentation import HAN


class Initials(Respelling):
    """Abbreviate some or all of a word's characters, except negators and numerals."""

    name = "initials"
    cost = 0.9
    sample_count = 2
    word_pattern = HAN

    def respell_word(self, word: str, rng: Random) -> str:
        # A single initial is ambiguous, so a one-character `word` is rarely abbreviated.
        if len(word) == 1 and rng.random() > RARE_FORM_PROBABILITY:
            return word
        characters, syllables = list(word), transcribe_word(word)
        indices = [
            index
            for index, syllable in enumerate(syllables)
            if syllable and word[index] not in PROTECTED_CHARACTERS
        ]
        convert_case = str.upper if rng.random() < 0.25 else str.lower
        for index in choose_indices(indices, rng):
            characters[index] = convert_case(syllables[index][0])
        return "".join(characters)
