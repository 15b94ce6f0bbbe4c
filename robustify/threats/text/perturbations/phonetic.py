"""Spellings that sound the same (`fone`, `stoopid`, `u`)."""

import re
from functools import lru_cache
from random import Random

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import ALPHABETIC
from robustify.threats.text.segmentation import WORD_CACHE_SIZE

# A pattern, and the spellings of the same sound.
RULES = {
    "ph": "f", "f+": "ph", "ck": "k cc kk q c x", "c(?![eihky])": "k", "c(?=[eiy])": "s",
    "k(?![eiy])": "c q", "(?<=.)s(?!h)": "z", "ss": "zz", "z": "s", "x": "ks cks", "c?ks": "x",
    "qu": "kw", "oo": "u ew ou", "ew": "oo u", "ee": "ea i ie", "ea": "ee e", "ie": "ei ee y",
    "ei": "ie", "y$": "ie i ee ey eh", "(?<=.)y(?=.)": "i", "(?<=.)i": "y ee e",
    "ers?$": "a az ah", "er": "ur r ir ar", "[aiou]r$": "er", "ing$": "in in' eng",
    "ight": "ite yte", "tion": "shun sion", "^th(?=[aeio])": "d", "th$": "f", "ou": "ow u o",
    "ow": "ou o", "(?<=.)u": "oo uh o", "(?<=.)o(?!o)": "oh aw u", "(?<=.)a": "ah e",
    "(?<=.)e(?=.)": "eh i", "^wh": "w", "^wh(?=o)": "h", "^kn": "n", "^wr": "r", "ous$": "us",
    "(?<=..)ed$": "d t id", "(?<=..)le$": "el ul", "ai": "ay", "ay": "ai ey", "en(?=ce?|t)": "an",
    "an(?=ce?|t)": "en", "able$": "ible", "ible$": "able", "tch": "ch tsh sh", "(?<!t)ch": "tch",
    "sh": "sch", "g(?=[ei])": "j", "ough$": "o uff", "mb$": "m", "(?<=..[^aeiou])e$": "",
    r"([b-df-hj-np-tv-z])(?=\1)": "", "^h(?=[aeiou])": "'", "о": "а", "е": "и э", "и": "е ы",
    "в$": "ф фф", "т[ьс]?ся$": "цца", "чт": "шт", "я": "йа",
}  # fmt: skip
ENGLISH_ABBREVIATIONS = {
    "you": "u ya yu", "your": "ur yer", "are": "r", "to": "2", "too": "2", "for": "4", "be": "b",
    "see": "c", "why": "y", "and": "n &", "the": "da tha teh", "please": "pls plz", "people": "ppl",
    "because": "cuz coz bc", "thanks": "thx", "love": "luv", "great": "gr8", "hate": "h8",
    "before": "b4", "with": "wit w/", "what": "wat wut", "was": "wuz", "really": "rly",
}  # fmt: skip


class Phonetic(Respelling):
    """Apply one or two spelling rules that preserve the pronunciation."""

    name = "phonetic"
    mitigation = "correct spelling"
    cost = 0.5
    sample_count = 8
    word_pattern = ALPHABETIC
    is_lossless = False

    def respell_word(self, word: str, rng: Random) -> str:
        abbreviations = ENGLISH_ABBREVIATIONS.get(word.lower()) if self.language == "en" else None
        if abbreviations and rng.random() < 0.5:
            return rng.choice(abbreviations.split())
        for _ in range(2 if len(word) > 4 and rng.random() < 0.3 else 1):
            word = rng.choice(_list_respellings(word) or [word])
        return word


@lru_cache(WORD_CACHE_SIZE)
def _list_respellings(word: str) -> list[str]:
    return [
        word[: match.start()]
        + (spelling.upper() if match[0].isupper() else spelling)
        + word[match.end() :]
        for pattern, spellings in RULES.items()
        for match in re.finditer(pattern, word, re.IGNORECASE)
        for spelling in spellings.split(" ")
        if len(word) > 2
    ]
