"""Fullwidth, mathematical, circled or small letters, and the other kana (`𝐟𝐫𝐞𝐞`)."""

import re
import unicodedata
from functools import cache
from random import Random

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import choose_ranked_item, substitute_characters

MATHEMATICAL_FONTS = (
    *("BOLD", "ITALIC", "SANS-SERIF BOLD", "BOLD SCRIPT", "MONOSPACE", "DOUBLE-STRUCK"),
    *("BOLD ITALIC", "SANS-SERIF", "SANS-SERIF ITALIC", "SANS-SERIF BOLD ITALIC", "SCRIPT"),
    *("FRAKTUR", "BOLD FRAKTUR"),
)
# A style rewrites a character's Unicode name: a pattern and its replacement.
STYLES = (
    (r"^(?=LATIN|DIGIT)", "FULLWIDTH "),
    *(
        (r"^(?:(?:LATIN|GREEK) (\w+ )LETTER |(?=DIGIT))", rf"MATHEMATICAL {font} \1")
        for font in MATHEMATICAL_FONTS
    ),
    (r"^(?=LATIN|DIGIT|KATAKANA)", "CIRCLED "),
    (r"^LATIN SMALL LETTER", "LATIN LETTER SMALL CAPITAL"),
    (r"^LATIN \w+", "NEGATIVE CIRCLED LATIN CAPITAL"),
    (r"^LATIN \w+", "SQUARED LATIN CAPITAL"),
    (r"^LATIN \w+", "NEGATIVE SQUARED LATIN CAPITAL"),
    (r"^(?=LATIN|DIGIT)", "PARENTHESIZED "),
    (r"^LATIN (\w+) LETTER", r"MODIFIER LETTER \1"),
    (r"^CYRILLIC SMALL LETTER", "MODIFIER LETTER CYRILLIC SMALL"),
    (r"^HIRAGANA", "KATAKANA"),
    (r"^KATAKANA", "HIRAGANA"),
    (r"^(?:HIRAGANA|KATAKANA)", "HALFWIDTH KATAKANA"),
    (r"^(ARABIC LETTER .*)", r"\1 ISOLATED FORM"),
)


class Styled(Respelling):
    """Write some or all of a word's characters in one style."""

    name = "styled"
    mitigation = "apply NFKC, and map small capitals and enclosed letters to plain ones"
    cost = 0.1

    def respell_word(self, word: str, rng: Random) -> str:
        if not (styles := list(_get_styled_forms(rng.choice(word)))):
            return word
        style = choose_ranked_item(styles, rng)
        return substitute_characters(
            word, lambda letter: _get_styled_forms(letter).get(style, ""), rng
        )


@cache
def _get_styled_forms(character: str) -> dict[int, str]:
    """Return the character in each style that has it, by the style's index."""
    name, forms = unicodedata.name(character, ""), {}
    for index, (pattern, replacement) in enumerate(STYLES):
        try:
            form = unicodedata.lookup(re.sub(pattern, replacement, name))
        except KeyError:
            continue
        if form != character:
            forms[index] = form
    return forms
