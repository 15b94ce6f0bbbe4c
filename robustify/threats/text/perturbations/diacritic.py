"""Accents and other marks are added or removed (`frée`, `f̶r̶e̶e̶`)."""

import unicodedata
from functools import cache
from random import Random

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import ALPHABETIC, substitute_characters

COMBINING_MARKS = tuple(map(chr, range(0x300, 0x339)))
ARABIC_VOWEL_MARKS = tuple(map(chr, range(0x64B, 0x653)))
# Unicode does not decompose these, so stripping combining marks leaves them in place.
STROKED_LETTERS = dict(zip("bdghilotzDHLOT", "ƀđǥħɨłøŧƶĐĦŁØŦ", strict=True))


class Diacritic(Respelling):
    """Change the marks of some or all of a word's letters."""

    name = "diacritic"
    mitigation = "strip combining marks and strokes"
    cost = 0.2
    word_pattern = ALPHABETIC

    def respell_word(self, word: str, rng: Random) -> str:
        return substitute_characters(word, _get_marked_forms, rng)


@cache
def _get_marked_forms(letter: str) -> list[str]:
    """Return the diacritic variants of `letter`, first the precomposed ones that keyboards type."""
    if not ALPHABETIC.match(letter):
        return []
    if unicodedata.bidirectional(letter) == "AL":
        return [letter + mark for mark in ARABIC_VOWEL_MARKS]
    base = unicodedata.normalize("NFD", letter)[0]
    marked_forms = [unicodedata.normalize("NFC", base + mark) for mark in COMBINING_MARKS]
    forms = [base, *STROKED_LETTERS.get(base, ""), *marked_forms]
    return sorted((form for form in forms if form != letter), key=lambda form: (len(form), form))
