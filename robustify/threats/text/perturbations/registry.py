"""The perturbation families by name, and the defaults for each language."""

from functools import cache

from robustify.threats.text.perturbations.base import Perturbation
from robustify.threats.text.perturbations.contextual import Contextual
from robustify.threats.text.perturbations.decomposition import Decomposition
from robustify.threats.text.perturbations.diacritic import Diacritic
from robustify.threats.text.perturbations.filler import Filler
from robustify.threats.text.perturbations.homoglyph import Homoglyph
from robustify.threats.text.perturbations.homophone import Homophone
from robustify.threats.text.perturbations.initials import Initials
from robustify.threats.text.perturbations.invisible import Invisible
from robustify.threats.text.perturbations.leetspeak import Leetspeak
from robustify.threats.text.perturbations.letter_case import LetterCase
from robustify.threats.text.perturbations.lookalike import Lookalike
from robustify.threats.text.perturbations.masking import Masking
from robustify.threats.text.perturbations.merging import Merging
from robustify.threats.text.perturbations.phonetic import Phonetic
from robustify.threats.text.perturbations.pinyin import Pinyin
from robustify.threats.text.perturbations.repetition import Repetition
from robustify.threats.text.perturbations.script_variant import ScriptVariant
from robustify.threats.text.perturbations.separator import Separator
from robustify.threats.text.perturbations.styled import Styled
from robustify.threats.text.perturbations.symbol import Symbol
from robustify.threats.text.perturbations.synonym import Synonym
from robustify.threats.text.perturbations.transposition import Transposition
from robustify.threats.text.perturbations.typo import Typo

# In stacking order: the word, its spelling, its letter forms, and last the insertions.
_CLASSES: tuple[type[Perturbation], ...] = (
    *(Synonym, Contextual, Phonetic, Typo, Masking, Transposition),
    *(Homophone, Lookalike, Pinyin, Initials, Decomposition, ScriptVariant),
    *(Leetspeak, Repetition, LetterCase, Homoglyph, Diacritic, Styled),
    *(Separator, Symbol, Invisible, Merging, Filler),
)
FAMILIES = {family.name: family for family in _CLASSES}
OPTIONAL_FAMILIES = frozenset({Contextual.name})
"""Families that download a model, and so run only if `threat.families` lists them."""
_REQUIRED_LANGUAGES = {Synonym.name: ("en", "zh")} | dict.fromkeys(
    (Homophone.name, Pinyin.name, Initials.name), ("zh",)
)


@cache  # training rebuilds the threat at every step, and a lexicon is slow to load
def create_family(name: str, language: str) -> Perturbation:
    """Return the family `name` for `language`. Families hold no mutable state."""
    return FAMILIES[name](language)


def list_families(language: str) -> list[str]:
    """Return the names of the families that support `language`, in stacking order.

    Most families choose their words by script, so they apply to mixed text in any language.
    """
    return [name for name in FAMILIES if language in _REQUIRED_LANGUAGES.get(name, (language,))]
