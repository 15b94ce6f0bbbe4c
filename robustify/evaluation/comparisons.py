"""Comparisons of a report's metrics with a threshold or a baseline."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Literal, NamedTuple

from robustify.evaluation.report import Report
from robustify.evaluation.statistics import CONFIDENCE_LEVEL, compute_required_sample_size

type AccuracyKind = Literal["robust", "clean"]

SUCCESS_STATUSES = {"robust": ("survived",), "clean": ("survived", "broken")}
ROUNDING_ERROR = 1e-9


class Comparison(NamedTuple):
    """Whether a requirement is met, and the sentence that explains it."""

    is_met: bool
    reason: str


def compare_accuracy(report: Report, kind: AccuracyKind, threshold: float) -> Iterator[Comparison]:
    """Compare the lower bounds of the overall and the class-balanced accuracy with `threshold`."""
    rate = getattr(report, f"{kind}_accuracy")
    lower_bound, _ = getattr(report, f"{kind}_accuracy_interval")
    overall = _compare_bound(f"{kind.capitalize()} accuracy", rate, lower_bound, threshold, report)
    yield overall
    balanced_rate = getattr(report, f"balanced_{kind}_accuracy")
    if balanced_rate is None:
        return
    balanced_bound, _ = getattr(report, f"balanced_{kind}_accuracy_interval")
    if abs(balanced_rate - rate) + abs(balanced_bound - lower_bound) > ROUNDING_ERROR:
        subject = f"Class-balanced {kind} accuracy"
        yield _compare_bound(subject, balanced_rate, balanced_bound, threshold, report)


def compare_class_accuracy(report: Report, threshold: float) -> Iterator[Comparison]:
    """Compare the lowest of the classes' robust accuracy bounds with `threshold`.

    Every class must meet the threshold, so the bounds need no multiple-comparison correction.
    """
    bounds = [
        (result.robust_accuracy_interval[0], result.robust_accuracy, result.name)
        for result in report.classes
        if result.robust_accuracy_interval is not None
    ]
    if not bounds:
        return
    lower_bound, rate, name = min(bounds)
    subject = f"Robust accuracy of the class with the lowest bound, {name},"
    is_met, reason = _compare_bound(subject, rate, lower_bound, threshold, report)
    if (failed_count := sum(bound < threshold for bound, _, _ in bounds)) > 1:
        reason += f" {failed_count} of {len(bounds)} classes are below the threshold."
    yield Comparison(is_met, reason)


def compare_with_baseline(
    report: Report, baseline: Report, kind: AccuracyKind, tolerance: float
) -> Iterator[Comparison]:
    """Compare the overall and the class-balanced accuracy with `baseline`'s on the same sample."""
    field_name = f"{kind}_accuracy"
    ids, baseline_ids = (
        {example_id for status in SUCCESS_STATUSES[kind] for example_id in source.outcomes[status]}
        for source in (report, baseline)
    )
    rate, baseline_rate = getattr(report, field_name), getattr(baseline, field_name)
    change_summary = f" ({len(baseline_ids - ids)} examples lost, {len(ids - baseline_ids)} gained)"
    yield _compare_rates(
        f"{kind.capitalize()} accuracy", rate, baseline_rate, tolerance, change_summary
    )
    # From `classes`, because a stored baseline may lack the class-balanced fields.
    balanced_rate, balanced_baseline_rate = (
        fmean(getattr(result, field_name) for result in source.classes)
        for source in (report, baseline)
    )
    if abs(balanced_rate - rate) + abs(balanced_baseline_rate - baseline_rate) > ROUNDING_ERROR:
        subject = f"Class-balanced {kind} accuracy"
        yield _compare_rates(subject, balanced_rate, balanced_baseline_rate, tolerance)


def _compare_bound(
    subject: str, rate: float, lower_bound: float, threshold: float, report: Report
) -> Comparison:
    is_met = lower_bound >= threshold
    reason = (
        f"{subject} is {rate:.1%}, and its {CONFIDENCE_LEVEL:.0%} interval starts at "
        f"{lower_bound:.1%}: {'not below' if is_met else 'below'} the required {threshold:.1%}."
    )
    if is_met or rate < threshold:
        return Comparison(is_met, reason)
    # Weights and duplicates widen the interval; its width gives the effective sample size.
    required_size = compute_required_sample_size(rate, threshold)
    effective_size = compute_required_sample_size(rate, lower_bound - ROUNDING_ERROR)
    if required_size and effective_size:
        distinct_count = report.distinct_samples or report.samples
        example_count = math.ceil(distinct_count * max(required_size / effective_size, 1))
        reason += (
            f" At this rate, about {example_count} examples would reach it (eval.samples); "
            f"{distinct_count} distinct examples were evaluated."
        )
    return Comparison(is_met, reason)


def _compare_rates(
    subject: str, rate: float, baseline_rate: float, tolerance: float, detail: str = ""
) -> Comparison:
    is_met = baseline_rate - rate <= tolerance + ROUNDING_ERROR
    return Comparison(
        is_met,
        f"{subject} is {rate:.1%} against the baseline's {baseline_rate:.1%}{detail}: "
        f"{'within' if is_met else 'outside'} the tolerance of {100 * tolerance:g} points.",
    )
