"""The attacks of `attack=auto` on images."""

from math import prod
from typing import cast

from robustify.attacks.base import Attack
from robustify.attacks.image.apgd import Apgd, TargetedApgd
from robustify.attacks.image.finite_difference import (
    MAX_GRADIENT_COUNT,
    FiniteDifference,
    count_gradient_queries,
)
from robustify.attacks.image.square import Square
from robustify.threats.base import Threat
from robustify.victims.base import Victim
from robustify.victims.image.base import ImageVictim

MAX_DEFAULT_DIFFERENCE_QUERIES = 60_000
MIN_GRADIENT_COUNT = 2


def create_image_suite(victim: Victim, threat: Threat) -> list[Attack]:
    """Return the attacks for `victim`, by ascending cost; each runs on the remaining examples."""
    if victim.differentiable:
        return [Apgd(), TargetedApgd(restarts=2), Square(give_up=True)]
    gradient_queries = count_gradient_queries(3 * prod(cast(ImageVictim, victim).size))
    gradient_count = min(MAX_DEFAULT_DIFFERENCE_QUERIES // gradient_queries, MAX_GRADIENT_COUNT)
    if gradient_count < MIN_GRADIENT_COUNT:
        # On large images, the second attack runs only on queries that `eval.queries` adds.
        return [Square(steps=10_000), FiniteDifference(query_budget=0)]
    return [Square(steps=2500), FiniteDifference(query_budget=gradient_count * gradient_queries)]
