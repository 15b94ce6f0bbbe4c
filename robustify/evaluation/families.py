"""Attack with each perturbation family alone, to report its effect and weight its options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import torch

from robustify.attacks.base import Attack
from robustify.attacks.runner import find_adversarial_examples
from robustify.attacks.state import AttackState
from robustify.data.examples import Example, Split
from robustify.evaluation.plan import Plan
from robustify.evaluation.report import FamilyResult
from robustify.threats.base import Threat
from robustify.threats.text.evasion import EvasionThreat
from robustify.threats.text.perturbations.synonym import Synonym
from robustify.threats.text.space import Edits, Space
from robustify.victims.oracle import Oracle

SAMPLE_SIZE = 24
MAX_QUERIES_PER_FAMILY = 12
MIN_QUERIES_PER_FAMILY = 4
MIN_WEIGHT = 0.1
"""A family without effect on the sample may still succeed on other texts."""
FULL_WEIGHT_FRACTION = 0.5
"""A family with this fraction of the strongest family's effect keeps all of its options."""


@dataclass(kw_only=True)
class FamilyExamples(Attack):
    """Propose the adversarial examples that single families found, so that they are counted."""

    name = "families"
    modality = "text"

    edits_by_id: Mapping[int, Edits]

    def get_default_query_budget(self, threat: Threat) -> int:
        return 1

    def search(self, oracle: Oracle, threat: Threat, states: Sequence[AttackState]) -> None:
        for state in states:
            state.result.change = self.edits_by_id.get(state.example.id)


@dataclass(frozen=True)
class FamilyMeasurement:
    """The outcome of `measure_families`; empty for a threat without families.

    Attributes:
        results: One result for each family that can edit the sample.
        weights: The fraction of each family's options that the suite searches.
        edits_by_id: An adversarial change for each example on which some family succeeded.
    """

    results: list[FamilyResult] = field(default_factory=list)
    weights: dict[str, float] = field(default_factory=dict)
    edits_by_id: dict[int, Edits] = field(default_factory=dict)


def measure_families(
    oracle: Oracle, threat: Threat, plan: Plan, split: Split, seed: int
) -> FamilyMeasurement:
    """Run the suite's primary attack under each family of `threat` alone.

    Args:
        oracle: The oracle that returns the victim's logits.
        threat: The evaluated threat.
        plan: The evaluation's plan, whose query budget is divided equally among the families.
        split: The evaluated rows, of which at most `SAMPLE_SIZE` are attacked.
        seed: The seed of that subsample and of the attack.

    Returns:
        The measurement. It is empty if `threat` has no families, the suite does not run, or a
        family would get fewer than `MIN_QUERIES_PER_FAMILY` queries.
    """
    if not isinstance(threat, EvasionThreat) or plan.suite is None:
        return FamilyMeasurement()
    oracle = oracle.to_batched()  # `FamilyExamples` confirms each example that enters the verdict
    examples, clean_margins = _select_correct_examples(oracle, split.sample(SAMPLE_SIZE, seed))
    family_names = [
        name for name in threat.perturbations if _can_edit(threat.select_families([name]), examples)
    ]
    query_budget = min(plan.query_budget // max(len(family_names), 1), MAX_QUERIES_PER_FAMILY)
    if not family_names or query_budget < MIN_QUERIES_PER_FAMILY:
        return FamilyMeasurement()
    results, effects, edits_by_id = [], {}, {}
    for name in family_names:
        family_threat = threat.select_families([name])  # one at a time: each caches its spaces
        states = [AttackState(example, seed, query_limit=query_budget) for example in examples]
        attack = plan.suite.primary_attack
        successes = find_adversarial_examples(attack, oracle, family_threat, states)
        results.append(FamilyResult(name, len(successes) / len(examples), len(examples)))
        effects[name] = _compute_mean_effect(states, clean_margins)
        for state in successes:
            text, edits = state.example.input, state.result.confirmed_change
            edits_by_id[state.example.id] = _convert_edits(
                edits, family_threat.space(text), threat.space(text)
            )
    return FamilyMeasurement(results, _compute_weights(effects), edits_by_id)


def _select_correct_examples(oracle: Oracle, split: Split) -> tuple[list[Example], list[float]]:
    """Return the correctly classified examples of `split`, and their margins."""
    examples, rule = list(split), oracle.victim.decision_rule
    logits = oracle.predict_float32([example.input for example in examples])
    labels = torch.tensor([example.label for example in examples])
    indices = rule.is_correct(logits, labels).nonzero()[:, 0]
    margins = rule.compute_margins(logits[indices], labels[indices])
    return [examples[index] for index in indices.tolist()], margins.tolist()


def _can_edit(threat: EvasionThreat, examples: Sequence[Example]) -> bool:
    return any(threat.space(example.input).slots for example in examples)


def _compute_mean_effect(states: Sequence[AttackState], clean_margins: Sequence[float]) -> float:
    """Return the mean relative reduction of the margin, over the states with a `best_margin`."""
    effects = [
        min(max(1 - state.diagnostics["best_margin"] / margin, 0), 1)
        for state, margin in zip(states, clean_margins, strict=True)
        if margin and "best_margin" in state.diagnostics
    ]
    return fmean(effects or [0])


def _compute_weights(effects: dict[str, float]) -> dict[str, float]:
    full_effect = FULL_WEIGHT_FRACTION * max(effects.values())
    if not full_effect:
        return {}
    return {
        name: min(max(effect / full_effect, MIN_WEIGHT), 1)
        for name, effect in effects.items()
        if name != Synonym.name  # synonyms are not subsampled, because their effects differ
    }


def _convert_edits(edits: Edits, source_space: Space, target_space: Space) -> Edits:
    """Re-index `edits` from `source_space` to the slots with the same spans in `target_space`."""
    source_spans = source_space.get_edited_spans({})
    indices_by_span = {span: index for index, span in enumerate(target_space.get_edited_spans({}))}
    return {indices_by_span[source_spans[index]]: option for index, option in edits.items()}
