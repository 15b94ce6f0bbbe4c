"""Letters of the same shape, from Unicode's confusables (Cyrillic `а` for Latin `a`)."""

import unicodedata
from functools import cache
from random import Random

from robustify.threats.text.chinese.wordlists import PROTECTED_CHARACTERS
from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import substitute_characters

FREQUENT_SCRIPTS = ("CYRILLIC", "GREEK", "LATIN", "ARABIC", "ARMENIAN", "KATAKANA", "CJK")
"""In descending order of frequency. Common fonts lack the other scripts."""


class Homoglyph(Respelling):
    """Replace letters by confusable ones that NFKC does not restore."""

    name = "homoglyph"
    mitigation = "map Unicode confusables to the expected script"
    cost = 0.2
    sample_count = 6

    def respell_word(self, word: str, rng: Random) -> str:
        return substitute_characters(word, _get_homoglyphs, rng)


@cache
def _get_homoglyphs(character: str) -> list[str]:
    """Return the confusable letters that NFKC does not restore, in the frequent scripts first."""
    confusables = _get_confusables(character)
    # The data links each character to its class's prototype, and the prototype to all members.
    members = confusables.union(*map(_get_confusables, confusables))
    homoglyphs = [
        other
        for other in sorted(members - {character})
        if character.isalpha()
        and PROTECTED_CHARACTERS.isdisjoint((character, other))
        and other.isalpha()
        and _get_script(other) in FREQUENT_SCRIPTS
        and unicodedata.is_normalized("NFKC", other)
        and unicodedata.bidirectional(other) == unicodedata.bidirectional(character)
    ]
    return sorted(homoglyphs, key=lambda other: FREQUENT_SCRIPTS.index(_get_script(other)))


def _get_confusables(character: str) -> set[str]:
    from confusable_homoglyphs.confusables import confusables_data

    # The data wraps right-to-left letters in direction marks.
    marked_character = f"\u200e{character}\u200e"
    entries = confusables_data.get(character) or confusables_data.get(marked_character, ())
    return {other for entry in entries if len(other := entry["c"].strip("\u200e")) == 1}


def _get_script(character: str) -> str:
    return unicodedata.name(character, "").partition(" ")[0]
