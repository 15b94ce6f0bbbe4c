"""Non-rendering characters, such as the zero-width space, inside a word."""

from random import Random

from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.sampling import (
    choose_ranked_item,
    insert_between_graphemes,
)

# Unicode's default-ignorable characters, except those that reorder text, the most frequent first.
RANGES = (
    (0x200B, 0x200D),  # zero-width space, non-joiner and joiner
    (0xAD, 0xAD),  # soft hyphen
    (0xFEFF, 0xFEFF),  # zero-width no-break space
    (0x2060, 0x2064),  # word joiner and invisible operators
    (0xFE00, 0xFE0F),  # variation selectors
    (0xE0020, 0xE007F),  # emoji tags
    (0x34F, 0x34F),  # combining grapheme joiner
    (0x180B, 0x180F),  # Mongolian selectors
    (0x17B4, 0x17B5),  # Khmer inherent vowels
    (0x206A, 0x206F),  # deprecated format characters
    (0xE0100, 0xE01EF),  # more variation selectors
)
CHARACTERS = tuple(
    tuple(map(chr, range(first_code_point, last_code_point + 1)))
    for first_code_point, last_code_point in RANGES
)


class Invisible(Respelling):
    """Insert one invisible character into some or all gaps of a word."""

    name = "invisible"
    mitigation = "remove default-ignorable characters"
    cost = 0.05

    def respell_word(self, word: str, rng: Random) -> str:
        return insert_between_graphemes(word, rng.choice(choose_ranked_item(CHARACTERS, rng)), rng)
