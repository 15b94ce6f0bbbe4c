"""The attack plan: which attacks run, in which order, and with how many queries per example."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from robustify.attacks.base import Attack
from robustify.attacks.suite import Suite, create_auto_suite
from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.budget import compute_extra_queries
from robustify.errors import UsageError
from robustify.threats.base import Threat
from robustify.threats.text.base import TextThreat
from robustify.validation import PositiveInt, validate_value
from robustify.victims.base import Victim

type AttackChoice = Attack | Literal["auto"] | None
type Step = tuple[Attack, int]
"""An attack, and the cumulative query limit per example at the end of that attack."""

NAMED_ATTACK_BUDGET_FRACTION = 0.2
"""The fraction of a small query budget that may be allocated to a named attack."""
MIN_SHRINK_QUERY_BUDGET = 100
"""Under a smaller query budget, shrinking would double the duration of an evaluation."""


@dataclass(frozen=True)
class Plan:
    """The attacks of an evaluation and their query limits.

    Attributes:
        steps: The attacks in order, with their limits for an image or a short text. The suite's
            attack for long texts has the limit 0.
        query_budget: The total number of queries for an image or a short text.
        suite: The auto suite, if it runs.
        suite_query_budget: The part of `query_budget` that is guaranteed to the suite.
        max_extra_queries: The maximum number of queries per example beyond `query_budget`.
            It is 0 under an explicit `eval.queries`, which is a hard limit.
    """

    steps: list[Step]
    query_budget: int
    suite: Suite | None = None
    suite_query_budget: int = 0
    max_extra_queries: int = 0

    @property
    def query_cap(self) -> int:
        """The largest query budget of any example."""
        return self.query_budget + self.max_extra_queries

    @property
    def shrink_attack(self) -> Attack | None:
        """The attack that reduces the size of adversarial examples, if one runs."""
        if self.suite is None:
            return self.steps[0][0].minimizer if self.steps else None
        return self.suite.shrink_attack if self.query_budget >= MIN_SHRINK_QUERY_BUDGET else None

    @property
    def suite_name(self) -> str | None:
        """The name and version of the suite, if it runs."""
        return self.suite.name if self.suite else None

    def compute_query_limits(self, threat: Threat, model_input: Any) -> list[int]:
        """Return the cumulative query limit of each step for `model_input`; 0 skips the step."""
        query_limits = [query_limit for _, query_limit in self.steps]
        suite = self.suite
        has_long_text_step = suite is not None and self.steps[-1][0] is suite.long_text_attack
        if not has_long_text_step and not self.max_extra_queries:
            return query_limits
        extra_queries = count_extra_queries(threat, model_input)
        if not extra_queries:
            return query_limits
        if suite is not None and not self.max_extra_queries:
            # Under a hard limit, the long-text step is allocated queries beyond the default budget.
            reserved_queries = max(extra_queries, self.suite_query_budget // 2)
            stages = suite.allocate_queries(
                max(self.suite_query_budget - reserved_queries, suite.default_query_budget)
            )
            query_offset = self.query_budget - self.suite_query_budget
            query_limits[-1 - len(stages) : -1] = [
                query_offset + query_limit for _, query_limit in stages
            ]
        query_limits[-1] = self.query_budget + min(extra_queries, self.max_extra_queries)
        return query_limits


def count_extra_queries(threat: Threat, model_input: Any) -> int:
    """Return the default number of additional queries for `model_input`; 0 unless a long text."""
    if not isinstance(threat, TextThreat):
        return 0
    return compute_extra_queries(threat, threat.space(model_input))


def create_plan(
    attack: AttackChoice,
    victim: Victim,
    threat: Threat,
    queries: int | None,
    requires_suite: bool,
    inputs: Iterable[Any] = (),
) -> Plan:
    """Create the plan of an evaluation.

    Args:
        attack: An attack, `auto` for the suite, or None.
        victim: The model to evaluate.
        threat: The threat to evaluate it under.
        queries: The hard limit on queries per example. None scales the default with each text.
        requires_suite: Whether a gate depends on robust accuracy. The suite then always runs,
            so that a weak attack cannot produce a pass.
        inputs: The inputs to evaluate. They are read only under a text threat.

    Returns:
        The attacks in running order, with their query limits.

    Raises:
        UsageError: `attack` or `queries` is invalid, or the components are incompatible.
    """
    if threat.modality != victim.modality:
        raise UsageError(
            f"threat={threat.name} is not for a {victim.modality} model. "
            f"Choose a threat for {victim.modality} inputs."
        )
    queries = validate_value("eval.queries", queries, PositiveInt | None)
    if not isinstance(attack, Attack) and attack not in ("auto", None):
        raise UsageError(
            f'attack must be "auto", None or an Attack such as Isma(); got {attack!r}.'
        )
    named_attack = attack if isinstance(attack, Attack) else None
    if named_attack is not None:
        named_attack.validate_compatibility(victim, threat)
    if requires_suite or attack == "auto":
        plan = _create_suite_plan(create_auto_suite(victim, threat), named_attack, threat, queries)
    elif named_attack is not None:
        query_budget = queries or named_attack.get_default_query_budget(threat)
        plan = Plan([(named_attack, query_budget)], query_budget)
    else:
        return Plan([], 0)
    return _extend_for_long_texts(plan, threat, queries, inputs)


def _create_suite_plan(
    suite: Suite, named_attack: Attack | None, threat: Threat, queries: int | None
) -> Plan:
    if named_attack is None:
        query_budget = queries or suite.default_query_budget
        return Plan(suite.allocate_queries(query_budget), query_budget, suite, query_budget)
    named_queries = named_attack.get_default_query_budget(threat)
    if queries is not None:
        available_queries = max(
            queries - suite.default_query_budget, int(NAMED_ATTACK_BUDGET_FRACTION * queries)
        )
        named_queries = min(named_queries, available_queries)
    suite_query_budget = suite.default_query_budget if queries is None else queries - named_queries
    query_budget = named_queries + suite_query_budget
    stages = suite.allocate_queries(suite_query_budget)
    if threat.modality == "image" and not named_attack.needs_gradients:
        # Masked gradients are detected by gradient-free successes after the gradient attacks.
        steps = [*stages, (named_attack, query_budget)]
    else:
        steps = [(named_attack, named_queries)]
        steps += [(attack, named_queries + query_limit) for attack, query_limit in stages]
    return Plan(steps, query_budget, suite, suite_query_budget)


def _extend_for_long_texts(
    plan: Plan, threat: Threat, queries: int | None, inputs: Iterable[Any]
) -> Plan:
    """Add the extra queries and the suite's last step, if any of `inputs` is a long text."""
    if not isinstance(plan.steps[-1][0], TextAttack):
        return plan
    max_extra_queries = max((count_extra_queries(threat, text) for text in inputs), default=0)
    if not max_extra_queries:
        return plan
    if queries is None:
        plan = replace(plan, max_extra_queries=max_extra_queries)
    suite = plan.suite
    if (
        suite
        and suite.long_text_attack
        and (queries is None or plan.suite_query_budget > suite.default_query_budget)
    ):
        plan = replace(plan, steps=[*plan.steps, (suite.long_text_attack, 0)])
    return plan
