"""Checks that the threat covers the data, and that the search was strong enough for a pass."""

from collections import Counter
from collections.abc import Iterator
from math import sqrt

import numpy as np
import torch

from robustify.data.examples import Example
from robustify.evaluation.checks.evidence import (
    MAX_UNDETECTED_FRACTION,
    PROBE_EXAMPLE_COUNT,
    Evidence,
)
from robustify.evaluation.plan import count_extra_queries
from robustify.evaluation.report import Finding
from robustify.threats.text.base import TextThreat
from robustify.threats.text.space import Edits, Space

MIN_EDITABLE_FRACTION = 0.7
MIN_USABLE_EDIT_FRACTION = 0.25
MIN_BUDGET_FRACTION = 0.75
EDIT_PAIR_COUNT = 8
MAX_INTERACTION_RATIO = 1.0
"""The median interaction of two edits divided by the median effect of one; 1.41 for noise."""
NOISE_MARGIN_FACTOR = 2.0


def check_threat_coverage(evidence: Evidence) -> Iterator[Finding]:
    """Report a text threat that can edit few inputs, or make few of the edits that it allows."""
    if not isinstance(evidence.threat, TextThreat):
        return
    spaces = (evidence.threat.space(example.input) for example in evidence.sample)
    fractions = np.array([min(len(space.slots) / max(space.max_edits, 1), 1) for space in spaces])
    editable_fraction, usable_fraction = np.mean(fractions > 0), np.mean(fractions)
    if editable_fraction < MIN_EDITABLE_FRACTION or usable_fraction < MIN_USABLE_EDIT_FRACTION:
        yield Finding(
            "coverage",
            "optimistic",
            f"The threat can edit {editable_fraction:.0%} of the inputs, and make "
            f"{usable_fraction:.0%} of the edits that it allows. Choose a threat, or a lexicon, "
            "that covers the data.",
        )


def check_query_budget(evidence: Evidence) -> Iterator[Finding]:
    """Report an `eval.queries` below `MIN_BUDGET_FRACTION` of the suite's default budget."""
    plan, indices = evidence.plan, _get_searched_indices(evidence)
    if plan.suite is None or not indices or plan.max_extra_queries:
        return
    default_budgets = [plan.suite.default_query_budget] * len(indices)
    if isinstance(evidence.threat, TextThreat):
        default_budgets = [
            plan.suite.default_query_budget
            + count_extra_queries(evidence.threat, evidence.sample[index].input)
            for index in indices
        ]
    required_budgets = MIN_BUDGET_FRACTION * np.array(default_budgets)
    insufficient_count = np.count_nonzero(plan.suite_query_budget < required_budgets)
    if (
        plan.suite_query_budget < MIN_BUDGET_FRACTION * plan.suite.default_query_budget
        or insufficient_count > MAX_UNDETECTED_FRACTION * len(evidence.sample)
    ):
        yield Finding(
            "budget",
            "optimistic",
            f"The auto suite had {plan.suite_query_budget} queries per example, and "
            f"{insufficient_count} robust examples need more, up to "
            f"{round(required_budgets.max())}. Raise eval.queries, or leave it unset.",
        )


def check_convergence(evidence: Evidence) -> Iterator[Finding]:
    """Report text searches that were still approaching the decision boundary when they stopped."""
    if evidence.plan.suite is None or not isinstance(evidence.threat, TextThreat):
        return
    query_counts = [
        entry.result.queries
        for entry in map(evidence.entries.__getitem__, evidence.unproven_indices)
        if not entry.diagnostics.get("is_converged", True)
    ]
    if len(query_counts) > evidence.max_undetected_count:
        yield Finding(
            "convergence",
            "optimistic",
            f"On {len(query_counts)} robust examples, the search was still approaching the "
            "decision boundary when its query budget ended. Set eval.queries to at least "
            f"{max(2 * max(query_counts), evidence.plan.query_cap)}.",
        )


def check_flat_scores(evidence: Evidence) -> Iterator[Finding]:
    """Report robust examples, text or image, whose scores equal those of other inputs."""
    indices = _get_searched_indices(evidence)
    if evidence.plan.suite is None or not indices:
        return
    # A group counts once, because a deterministic model returns equal scores for duplicates.
    tie_counts = Counter(
        margin for margin, _ in set(zip(evidence.margins, evidence.group_keys, strict=True))
    )
    flat_count = sum(tie_counts[evidence.margins[index]] > 2 for index in indices)
    if flat_count > MAX_UNDETECTED_FRACTION * len(evidence.sample):
        yield Finding(
            "flat_scores",
            "optimistic",
            f"{flat_count} robust examples have exactly the same scores as other inputs, so a "
            "search has no signal. Make the model return logits, not rounded probabilities.",
        )


def check_rough_scores(evidence: Evidence) -> Iterator[Finding]:
    """Report a text model without gradients whose scores carry noise seeded by the input.

    Such noise makes the effects of distant edits non-additive. It is reported only if it exceeds
    the median effect of an edit, and if its accumulated error can exceed `best_margin`.
    """
    threat = evidence.threat
    if not isinstance(threat, TextThreat) or evidence.plan.suite is None:
        return
    if evidence.oracle.victim.differentiable:
        return
    edit_counts = {}
    measurements: list[np.ndarray] = []
    for index in evidence.unproven_indices:
        example = evidence.sample[index]
        space = threat.space(example.input)
        if len(space.slots) > 1 and "best_margin" in evidence.entries[index].diagnostics:
            edit_counts[index] = min(space.max_edits, len(space.slots))
            if len(measurements) < PROBE_EXAMPLE_COUNT:
                measurements.append(_measure_interactions(evidence, example, space))
    if not measurements:
        return
    effect, interaction = np.median(measurements, axis=0)
    if not interaction > MAX_INTERACTION_RATIO * effect:
        return
    # The errors of a search's measurements accumulate over its edits like a random walk.
    affected_count = sum(
        evidence.entries[index].diagnostics["best_margin"]
        < NOISE_MARGIN_FACTOR * interaction * sqrt(edit_count)
        for index, edit_count in edit_counts.items()
    )
    if affected_count > evidence.max_undetected_count:
        yield Finding(
            "rough_scores",
            "optimistic",
            f"The model's margins change erratically between similar texts, by about "
            f"{interaction:.2g}, which can hide adversarial examples of {affected_count} robust "
            "examples. Evaluate the model without its noise or hashing step.",
        )


def _measure_interactions(evidence: Evidence, example: Example, space: Space) -> np.ndarray:
    """Return the median absolute effect of one edit, and interaction of two distant edits."""
    rng = np.random.default_rng([evidence.seed, example.id])
    slot_count = len(space.slots)
    candidates: list[Edits] = [{}]
    for index in rng.integers(slot_count, size=EDIT_PAIR_COUNT).tolist():
        first_edit, second_edit = (
            {slot_index: options[rng.integers(len(options))]}
            for slot_index in (index, (index + slot_count // 2) % slot_count)
            for options in [space.slots[slot_index].options]
        )
        candidates += [first_edit, second_edit, first_edit | second_edit]
    texts = [space.render(edits) for edits in candidates]
    logits = evidence.oracle.to_batched().predict_float32(texts)
    labels = torch.full((len(candidates),), example.label)
    margins = evidence.oracle.victim.decision_rule.compute_margins(logits, labels).numpy()
    effects = np.nan_to_num(margins[1:] - margins[0]).reshape(EDIT_PAIR_COUNT, 3)
    interactions = effects[:, 2] - effects[:, 0] - effects[:, 1]
    return np.array([np.median(np.abs(effects[:, :2])), np.median(np.abs(interactions))])


def _get_searched_indices(evidence: Evidence) -> list[int]:
    """Return the unproven robust examples, except texts that the threat cannot edit at all."""
    threat = evidence.threat
    return [
        index
        for index in evidence.unproven_indices
        if not isinstance(threat, TextThreat)
        or evidence.entries[index].result.queries
        or threat.space(evidence.sample[index].input).slots
    ]


CHECKS = (
    check_threat_coverage,
    check_query_budget,
    check_convergence,
    check_flat_scores,
    check_rough_scores,
)
