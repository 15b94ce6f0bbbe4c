"""Load the table of visually similar Chinese characters. NOTICE lists its sources."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from robustify.threats.text.chinese.wordlists import PROTECTED_CHARACTERS


class CharacterVariants(NamedTuple):
    """The characters that can replace one character."""

    forms: str
    """Its Japanese, traditional or simplified forms."""
    lookalikes: str
    """Other characters of similar shape, the most similar first."""


@cache
def load_lookalike_table() -> dict[str, CharacterVariants]:
    """Map each character to its variants, excluding `PROTECTED_CHARACTERS`."""
    text = Path(__file__).with_suffix(".tsv").read_text(encoding="utf-8")
    rows = (line.split("\t") for line in text.splitlines() if not line.startswith("#"))
    return {
        character: CharacterVariants(
            forms, "".join(other for other in lookalikes if other not in PROTECTED_CHARACTERS)
        )
        for character, forms, lookalikes in rows
        if character not in PROTECTED_CHARACTERS
    }
