"""Attacks: algorithms that search a threat model for adversarial examples."""

from typing import TYPE_CHECKING

from robustify.runtime.lazy_exports import create_lazy_getattr

if TYPE_CHECKING:
    from robustify.attacks.base import Attack as Attack
    from robustify.attacks.image.apgd import Apgd as Apgd
    from robustify.attacks.image.apgd import TargetedApgd as TargetedApgd
    from robustify.attacks.image.base import ImageAttack as ImageAttack
    from robustify.attacks.image.batch import Batch as Batch
    from robustify.attacks.image.bim import Bim as Bim
    from robustify.attacks.image.bim import Fgsm as Fgsm
    from robustify.attacks.image.bim import Pgd as Pgd
    from robustify.attacks.image.cw import CarliniWagner as CarliniWagner
    from robustify.attacks.image.pna_patchout import PnaPatchOut as PnaPatchOut
    from robustify.attacks.image.pna_patchout import PnaPlus as PnaPlus
    from robustify.attacks.image.square import Square as Square
    from robustify.attacks.image.zoo import Zoo as Zoo
    from robustify.attacks.replay import Replay as Replay
    from robustify.attacks.text.additive import Additive as Additive
    from robustify.attacks.text.base import TextAttack as TextAttack
    from robustify.attacks.text.charmer import Charmer as Charmer
    from robustify.attacks.text.cwordattacker import CWordAttacker as CWordAttacker
    from robustify.attacks.text.exhaustive import Exhaustive as Exhaustive
    from robustify.attacks.text.greedy import Greedy as Greedy
    from robustify.attacks.text.hotflip import HotFlip as HotFlip
    from robustify.attacks.text.isma import Isma as Isma
    from robustify.attacks.text.random_edits import RandomEdits as RandomEdits
    from robustify.attacks.text.taylor import Taylor as Taylor
    from robustify.attacks.text.textfooler import TextFooler as TextFooler
    from robustify.attacks.text.wordhandling import WordHandling as WordHandling

_MODULES = {
    "Attack": "base",
    "Apgd": "image.apgd",
    "TargetedApgd": "image.apgd",
    "ImageAttack": "image.base",
    "Batch": "image.batch",
    "Bim": "image.bim",
    "Fgsm": "image.bim",
    "Pgd": "image.bim",
    "CarliniWagner": "image.cw",
    "PnaPatchOut": "image.pna_patchout",
    "PnaPlus": "image.pna_patchout",
    "Square": "image.square",
    "Zoo": "image.zoo",
    "Replay": "replay",
    "Additive": "text.additive",
    "TextAttack": "text.base",
    "Charmer": "text.charmer",
    "CWordAttacker": "text.cwordattacker",
    "Exhaustive": "text.exhaustive",
    "Greedy": "text.greedy",
    "HotFlip": "text.hotflip",
    "Isma": "text.isma",
    "RandomEdits": "text.random_edits",
    "Taylor": "text.taylor",
    "TextFooler": "text.textfooler",
    "WordHandling": "text.wordhandling",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:
    __getattr__ = create_lazy_getattr(__name__, _MODULES)
