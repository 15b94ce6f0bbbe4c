"""Traditional, simplified and Japanese forms of a Chinese character (`难` to `難`)."""

from functools import cache
from random import Random

from robustify.threats.text.chinese.conversion import load_converter
from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import substitute_characters
from robustify.threats.text.segmentation import HAN


class ScriptVariant(Respelling):
    """Convert some or all of a word's characters with OpenCC."""

    name = "script_variant"
    mitigation = "convert traditional and Japanese forms to one script"
    cost = 0.1
    sample_count = 4
    word_pattern = HAN

    def respell_word(self, word: str, rng: Random) -> str:
        return substitute_characters(word, _list_forms, rng)


@cache
def _list_forms(character: str) -> list[str]:
    if not HAN.match(character):
        return []
    traditional = [load_converter(name).convert(character) for name in ("s2t", "jp2t")]
    forms = traditional + [
        load_converter(name).convert(form)
        for name in ("t2jp", "t2s", "t2tw", "t2hk")
        for form in traditional
    ]
    return [form for form in dict.fromkeys(forms) if form != character]
