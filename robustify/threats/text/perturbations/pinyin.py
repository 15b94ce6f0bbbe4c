"""Chinese characters written in pinyin (`垃圾` to `laji` or `la圾`)."""

from functools import lru_cache
from random import Random

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import choose_indices, choose_ranked_item
from robustify.threats.text.segmentation import HAN, WORD_CACHE_SIZE

FORMATS = (str.lower, "{} ".format, str.capitalize, str.upper)


class Pinyin(Respelling):
    """Transcribe some or all of a word's characters, without tones."""

    name = "pinyin"
    cost = 0.6
    sample_count = 6
    word_pattern = HAN

    def respell_word(self, word: str, rng: Random) -> str:
        characters, syllables = list(word), transcribe_word(word)
        format_syllable = choose_ranked_item(FORMATS, rng)
        for index in choose_indices(
            [index for index, syllable in enumerate(syllables) if syllable], rng
        ):
            characters[index] = format_syllable(syllables[index])
        return "".join(characters) if rng.random() < 0.3 else "".join(characters).rstrip()


@lru_cache(WORD_CACHE_SIZE)
def transcribe_word(word: str) -> list[str]:
    """Return each character's toneless syllable as read in `word`; empty for other scripts."""
    from pypinyin import lazy_pinyin

    return lazy_pinyin(word, errors=lambda characters: [""] * len(characters))
