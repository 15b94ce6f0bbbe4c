"""Aggregation of the examples' results into a report's metrics."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, get_args

import numpy as np

from robustify.evaluation.distance import compute_distance_histogram
from robustify.evaluation.report import AttackResult, ClassResult, Status
from robustify.evaluation.result_store import Entry
from robustify.evaluation.sampling import Sample


def compute_metrics(
    entries: Sequence[Entry],
    sample: Sample,
    label_names: Sequence[str],
    attack_names: Sequence[str],
) -> dict[str, Any]:
    """Compute the fields of `Metrics` that depend only on the examples' results.

    Args:
        entries: One entry per row of `sample`, in the same order.
        sample: The evaluated rows and their weights.
        label_names: The model's class names.
        attack_names: The attacks in running order; a name may repeat.

    Returns:
        Keyword arguments for `Metrics`.
    """
    results = [entry.result for entry in entries]
    statuses = np.array([result.status for result in results])
    is_correct, is_robust = statuses != "misclassified", statuses == "survived"
    is_proven = np.array([result.proven for result in results])
    weights = sample.overall.row_weights
    correct_weight = float(weights[is_correct].sum()) or 1.0
    attacked_indices = np.flatnonzero(statuses == "broken")
    attacked_results = [results[index] for index in attacked_indices]
    sizes = [result.size for result in attacked_results if result.size is not None]
    distances = [result.wmd for result in attacked_results if result.wmd is not None]

    metrics: dict[str, Any] = {}
    for prefix, estimator in (("", sample.overall), ("balanced_", sample.balanced)):
        for name, successes in (("clean_accuracy", is_correct), ("robust_accuracy", is_robust)):
            rate, interval = estimator.estimate_rate(successes)
            metrics |= {f"{prefix}{name}": rate, f"{prefix}{name}_interval": interval}
    costs_by_curve: dict[str, list[float]] = {
        "size": [result.size or 0 for result in attacked_results],
        "queries": [result.queries_to_break or 0 for result in attacked_results],
    }
    return metrics | {
        "samples": len(results),
        "distinct_samples": len(np.unique(sample.overall.groups)),
        "success_rate": float(weights[attacked_indices].sum()) / correct_weight,
        "proven": int(is_proven.sum()),
        "proven_lower_bound": min(
            estimator.estimate_rate(is_proven).interval[0]
            for estimator in (sample.overall, sample.balanced)
        ),
        "attacks": [
            _compute_attack_result(name, entries, weights, correct_weight)
            for name in dict.fromkeys(attack_names)
        ],
        "attack_seconds": sum(entry.seconds for entry in entries),
        "classes": [
            _compute_class_result(label, label_names[label], sample, is_correct, is_robust)
            for label in np.unique(sample.split.labels).tolist()
        ],
        "curves": {
            name: _compute_curve(costs, attacked_indices, weights, is_robust)
            for name, costs in costs_by_curve.items()
        },
        "mean_size": fmean(sizes) if sizes else None,
        "wmd_histogram": compute_distance_histogram(distances) if distances else None,
        "outcomes": {
            status: [result.id for result in results if result.status == status]
            for status in get_args(Status.__value__)
        },
    }


def _compute_attack_result(
    name: str, entries: Sequence[Entry], weights: np.ndarray, correct_weight: float
) -> AttackResult:
    costs = [entry.attack_costs[name] for entry in entries if name in entry.attack_costs]
    is_successful = np.array([entry.result.attack == name for entry in entries])
    return AttackResult(
        name=name,
        attacked=len(costs),
        broken=int(is_successful.sum()),
        success_rate=float(weights[is_successful].sum()) / correct_weight,
        mean_queries=sum(query_count for query_count, _ in costs) / max(len(costs), 1),
        seconds=sum(seconds for _, seconds in costs),
    )


def _compute_class_result(
    label: int, name: str, sample: Sample, is_correct: np.ndarray, is_robust: np.ndarray
) -> ClassResult:
    is_member = sample.split.labels == label
    interval = sample.overall.select_rows(is_member).estimate_rate(is_robust[is_member]).interval
    return ClassResult(
        label=label,
        name=name,
        samples=int(is_member.sum()),
        clean_accuracy=float(is_correct[is_member].mean()),
        robust_accuracy=float(is_robust[is_member].mean()),
        robust_accuracy_interval=interval,
    )


def _compute_curve(
    costs: Sequence[float], indices: np.ndarray, weights: np.ndarray, is_robust: np.ndarray
) -> list[tuple[float, float]]:
    """Return the robust accuracy at each attacker budget; `costs` are those of rows `indices`."""
    weight_by_cost: defaultdict[float, float] = defaultdict(float)
    for cost, weight in zip(costs, weights[indices].tolist(), strict=True):
        weight_by_cost[cost] += weight
    # Summed from the largest cost down, so that the last point is exactly the robust accuracy.
    remaining_weight, total_weight = float(weights[is_robust].sum()), float(weights.sum())
    points = []
    for cost, weight in sorted(weight_by_cost.items(), reverse=True):
        points.append((float(cost), remaining_weight / total_weight))
        remaining_weight += weight
    return [(0.0, min(remaining_weight / total_weight, 1.0)), *reversed(points)]
