"""`attack=auto`: a fixed sequence of attacks for each kind of threat."""

from dataclasses import dataclass
from itertools import accumulate

from robustify.attacks.base import Attack
from robustify.attacks.text.additive import Additive
from robustify.attacks.text.charmer import Charmer
from robustify.attacks.text.coordinate_descent import CoordinateDescent
from robustify.attacks.text.exhaustive import Exhaustive
from robustify.attacks.text.greedy import Greedy
from robustify.attacks.text.isma import Isma
from robustify.attacks.text.shrink import Shrink
from robustify.threats.base import Threat
from robustify.threats.text.base import TextThreat
from robustify.victims.base import Victim

SUITE_VERSION = 3
"""Part of a suite's name. A baseline is comparable only with a run of the same suite name."""
BLACK_BOX_IMAGE_VERSION = 4


@dataclass(frozen=True)
class Stage:
    """One attack of a suite.

    Attributes:
        attack: The attack.
        cumulative_budget_fraction: The fraction of an example's query budget that may be used by
            the end of this stage.
        min_query_budget: The stage is skipped if the suite's query budget is smaller.
    """

    attack: Attack
    cumulative_budget_fraction: float
    min_query_budget: int = 0


@dataclass(frozen=True)
class Suite:
    """A sequence of attacks that share one query budget per example.

    Attributes:
        name: The name and version in reports.
        stages: The attacks, in the order in which they run.
        default_query_budget: The default query budget for an image or a short text.
        primary_attack: The attack that is strongest under a small query budget.
        shrink_attack: The attack that reduces the size of adversarial examples.
        long_text_attack: The attack that runs last, on the additional queries of a long text.
    """

    name: str
    stages: list[Stage]
    default_query_budget: int
    primary_attack: Attack
    shrink_attack: Attack | None = None
    long_text_attack: Attack | None = None

    def allocate_queries(self, query_budget: int) -> list[tuple[Attack, int]]:
        """Return each attack that runs under `query_budget`, with its cumulative query limit."""
        *earlier_stages, last_stage = (
            stage for stage in self.stages if query_budget >= stage.min_query_budget
        )
        allocations = [
            (stage.attack, round(stage.cumulative_budget_fraction * query_budget))
            for stage in earlier_stages
        ]
        return [*allocations, (last_stage.attack, query_budget)]


def create_auto_suite(victim: Victim, threat: Threat) -> Suite:
    """Return the suite of `attack=auto` for `victim` under `threat`."""
    if isinstance(threat, TextThreat):
        return _create_text_suite(threat)
    return _create_image_suite(victim, threat)


def _create_text_suite(threat: TextThreat) -> Suite:
    # Exhaustive search makes no query unless the whole space fits the budget.
    stages = [Stage(Exhaustive(), 1.0)]
    if threat.edits_characters:
        stages += [Stage(Charmer(), 0.8, min_query_budget=250), Stage(Additive(), 1.0)]
    else:
        stages += [
            Stage(Additive(), 0.55),
            Stage(Greedy(), 0.8, min_query_budget=100),
            Stage(Isma(), 1.0, min_query_budget=100),
        ]
    return Suite(
        name=f"auto-{threat.unit}-{SUITE_VERSION}",
        stages=stages,
        default_query_budget=threat.base_query_budget,
        primary_attack=Additive(),
        shrink_attack=Shrink(),
        long_text_attack=CoordinateDescent(),
    )


def _create_image_suite(victim: Victim, threat: Threat) -> Suite:
    from robustify.attacks.image.suite import create_image_suite

    suffix = SUITE_VERSION if victim.differentiable else f"black-box-{BLACK_BOX_IMAGE_VERSION}"
    attacks = create_image_suite(victim, threat)
    cumulative_limits = list(
        accumulate(attack.get_default_query_budget(threat) for attack in attacks)
    )
    stages = [
        Stage(attack, query_limit / cumulative_limits[-1])
        for attack, query_limit in zip(attacks, cumulative_limits, strict=True)
    ]
    return Suite(f"auto-{threat.name}-{suffix}", stages, cumulative_limits[-1], attacks[0])
