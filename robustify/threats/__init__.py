"""Threat models: the sets of perturbations that an attacker may apply to an input."""

from typing import TYPE_CHECKING

from robustify.runtime.lazy_exports import create_lazy_getattr

if TYPE_CHECKING:
    from robustify.threats.base import Threat as Threat
    from robustify.threats.image.ball import L2 as L2
    from robustify.threats.image.ball import Linf as Linf
    from robustify.threats.text.base import TextThreat as TextThreat
    from robustify.threats.text.characters import CharacterThreat as CharacterThreat
    from robustify.threats.text.chinese.paper_edits import (
        CWordAttackerThreat as CWordAttackerThreat,
    )
    from robustify.threats.text.chinese.paper_edits import HomophoneThreat as HomophoneThreat
    from robustify.threats.text.evasion import EvasionThreat as EvasionThreat
    from robustify.threats.text.space import Slot as Slot
    from robustify.threats.text.vocabulary import VocabularyThreat as VocabularyThreat
    from robustify.threats.text.words import WordThreat as WordThreat

_MODULES = {
    "Threat": "base",
    "L2": "image.ball",
    "Linf": "image.ball",
    "TextThreat": "text.base",
    "CharacterThreat": "text.characters",
    "CWordAttackerThreat": "text.chinese.paper_edits",
    "HomophoneThreat": "text.chinese.paper_edits",
    "EvasionThreat": "text.evasion",
    "Slot": "text.space",
    "VocabularyThreat": "text.vocabulary",
    "WordThreat": "text.words",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:
    __getattr__ = create_lazy_getattr(__name__, _MODULES)
