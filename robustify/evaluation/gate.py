"""The gate: a pure function from a report and thresholds to a verdict with reasons."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from robustify.errors import UsageError
from robustify.evaluation.comparisons import (
    Comparison,
    compare_accuracy,
    compare_class_accuracy,
    compare_with_baseline,
)
from robustify.evaluation.report import Finding, GateResult, Report, Verdict
from robustify.validation import UnitInterval, validate_fields

THRESHOLD_NAMES = ("min_robust_accuracy", "min_class_robust_accuracy", "min_clean_accuracy")
THREAT_BUDGET_KEYS = ("max_edits", "eps")
VERDICTS_WORST_FIRST = ("fail", "inconclusive", "pass", "unset")


@dataclass(frozen=True, kw_only=True)
class Gate:
    """The requirements for a pass. A threshold is compared with the lower 95% confidence bound.

    Args:
        min_robust_accuracy: The threshold for robust accuracy, both overall and class-balanced.
        min_class_robust_accuracy: The threshold for the robust accuracy of every class.
        min_clean_accuracy: The threshold for clean accuracy, both overall and class-balanced.
        baseline: An earlier report on the same examples, from `read_report`.
        tolerance: The largest allowed drop from any of the baseline's accuracies.

    Raises:
        UsageError: A threshold or `tolerance` is outside [0, 1], or `baseline` is not a report.

    Example:
        >>> gate = Gate(min_robust_accuracy=0.6, min_class_robust_accuracy=0.4)
        >>> robustify.evaluate(model, "test.csv", gate=gate).gate.verdict
        'pass'
    """

    min_robust_accuracy: UnitInterval | None = None
    min_class_robust_accuracy: UnitInterval | None = None
    min_clean_accuracy: UnitInterval | None = None
    baseline: Report | None = None
    tolerance: UnitInterval = 0.01

    def __post_init__(self) -> None:
        validate_fields(self, "gate")

    @property
    def has_robustness_requirement(self) -> bool:
        """Whether the verdict depends on robust accuracy, and so requires the auto suite."""
        requirements = (self.min_robust_accuracy, self.min_class_robust_accuracy, self.baseline)
        return any(requirement is not None for requirement in requirements)

    def validate_baseline(
        self,
        threat: dict[str, Any],
        data_hash: str,
        query_budgets: tuple[int, int],
        suite_name: str | None,
    ) -> None:
        """Check that the baseline, if any, is comparable with an evaluation.

        Args:
            threat: The evaluation's `Threat.describe()`.
            data_hash: The hash of its sample.
            query_budgets: Its smallest and its largest query budget per example.
            suite_name: The name of its auto suite, if that runs.

        Raises:
            UsageError: The baseline has an invalid finding, or a different threat, sample or
                suite, or a larger query budget.
        """
        baseline = self.baseline
        if baseline is None:
            return
        for finding in baseline.findings:
            if finding.severity == "invalid":
                raise UsageError(
                    f"gate.baseline failed the sanity check {finding.check}, so its metrics are "
                    "invalid. Create a new baseline."
                )
        if differing_keys := sorted(
            key for key in threat | baseline.threat if threat.get(key) != baseline.threat.get(key)
        ):
            raise UsageError(
                f"gate.baseline was evaluated under another threat, which differs in "
                f"{', '.join(differing_keys)}. Use the same threat, or create a new baseline."
            )
        if data_hash != baseline.hashes["data"]:
            message = (
                f"gate.baseline was evaluated on other examples ({baseline.samples} of "
                f"{baseline.data}, seed={baseline.seed}). Use the same data, eval.samples and "
                "seed, or create a new baseline."
            )
            if baseline.balanced_robust_accuracy is None:
                message += (
                    " This baseline predates the oversampling of rare classes: if the data has "
                    "one, evaluate the baseline's model again and use that report."
                )
            raise UsageError(message)
        if suite_name and baseline.suite not in (None, suite_name):
            raise UsageError(
                f"gate.baseline was evaluated with other attacks ({baseline.suite}; this run uses "
                f"{suite_name}). Create a new baseline from a model of the same format as this one."
            )
        for budget, baseline_budget in zip(
            query_budgets, _get_query_budgets(baseline), strict=True
        ):
            if budget < baseline_budget:
                raise UsageError(
                    f"The query budget of {budget} per example is below the baseline's "
                    f"{baseline_budget}. Set eval.queries to at least the baseline's "
                    f"query_cap={baseline.query_cap}, or create a new baseline."
                )

    def decide(self, report: Report) -> GateResult:
        """Return the verdict on `report`, with its reasons.

        Raises:
            UsageError: The baseline is not comparable with `report`.
        """
        self.validate_baseline(
            report.threat, report.hashes["data"], _get_query_budgets(report), report.suite
        )
        thresholds: dict[str, Any] = {
            name: value for name in THRESHOLD_NAMES if (value := getattr(self, name)) is not None
        }
        if self.baseline:
            thresholds |= {"baseline": self.baseline.robust_accuracy, "tolerance": self.tolerance}
        if not thresholds:
            return GateResult("unset")
        comparisons = list(self._compare_metrics(report))
        invalid_findings = [finding for finding in report.findings if finding.severity == "invalid"]
        reasons_by_precedence: list[tuple[Verdict, list[str]]] = [
            ("inconclusive", [finding.message for finding in invalid_findings]),
            # A metric below its threshold is a failure even if the metric is optimistic.
            ("fail", [reason for is_met, reason in comparisons if not is_met]),
            (
                "inconclusive",
                [*self._list_data_limitations(report), *self._list_search_limitations(report)],
            ),
            ("pass", [reason for _, reason in comparisons]),
        ]
        verdict, reasons = next(item for item in reasons_by_precedence if item[1])
        return GateResult(verdict, reasons, thresholds)

    def _compare_metrics(self, report: Report) -> Iterator[Comparison]:
        if self.min_robust_accuracy is not None:
            yield from compare_accuracy(report, "robust", self.min_robust_accuracy)
        if self.min_class_robust_accuracy is not None:
            yield from compare_class_accuracy(report, self.min_class_robust_accuracy)
        if self.min_clean_accuracy is not None:
            yield from compare_accuracy(report, "clean", self.min_clean_accuracy)
        if self.baseline is not None:
            yield from compare_with_baseline(report, self.baseline, "robust", self.tolerance)
            yield from compare_with_baseline(report, self.baseline, "clean", self.tolerance)

    def _list_data_limitations(self, report: Report) -> Iterator[str]:
        """Yield the reasons why the evaluated examples cannot support a pass."""
        if report.balanced_robust_accuracy is None:
            yield "The report has no class-balanced metrics. Evaluate the model again."
        if len(report.classes) == 1:
            yield (
                f"All evaluated examples belong to the class {report.classes[0].name}, on which a "
                "constant model would score 100%. Evaluate examples of at least two classes."
            )
        elif self.min_class_robust_accuracy is not None and (
            absent_count := len(report.label_names) - len(report.classes)
        ):
            yield (
                f"gate.min_class_robust_accuracy applies to all {len(report.label_names)} classes "
                f"of the model, but no example was evaluated for {absent_count} of them. Add "
                "examples of every class, raise eval.samples, or use gate.min_robust_accuracy."
            )

    def _list_search_limitations(self, report: Report) -> Iterator[str]:
        """Yield the reasons why the attacks cannot support a pass."""
        if not self.has_robustness_requirement:
            return
        # No query budget could find an adversarial example for a proven example.
        is_threshold_proven = (
            self.baseline is None
            and self.min_class_robust_accuracy is None
            and (report.proven_lower_bound or 0) >= (self.min_robust_accuracy or 0)
        )
        for finding in report.findings:
            is_waived = finding.check == "budget" and is_threshold_proven
            if finding.severity == "optimistic" and not is_waived:
                yield finding.message
        if report.suite is None:
            yield "The auto suite did not run, and a pass requires it. Use attack=auto."


def _get_query_budgets(report: Report) -> tuple[int, int]:
    """Return the smallest and the largest query budget per example."""
    return report.min_query_budget or report.query_cap, report.query_cap


def merge_verdicts(report: Report, other_reports: dict[str, Report]) -> Report:
    """Select the worst of the verdicts under the primary threat and under further threats.

    Args:
        report: The report under the primary threat.
        other_reports: The reports under the further threats, by threat name. Each adds its
            reasons and one note.

    Returns:
        A copy of `report` with the merged verdict, reasons and findings.
    """
    notes, verdicts, reasons = [], [report.gate.verdict], list(report.gate.reasons)
    for name, other_report in other_reports.items():
        threat = other_report.threat
        budget = "".join(f" {key}={threat[key]:g}" for key in THREAT_BUDGET_KEYS if key in threat)
        prefix = f"Under threat={name}{budget}"
        summary = f"{prefix}, robust accuracy is {other_report.robust_accuracy:.1%}"
        if other_report.before:
            summary += f" ({other_report.before.robust_accuracy:.1%} before hardening)"
        warnings = [
            finding.message for finding in other_report.findings if finding.severity != "note"
        ]
        notes.append(Finding("other_threat", "note", " ".join([f"{summary}.", *warnings])))
        verdicts.append(other_report.gate.verdict)
        reasons += [f"{prefix}: {reason}" for reason in other_report.gate.reasons]
    worst_verdict = min(verdicts, key=VERDICTS_WORST_FIRST.index)
    gate_result = replace(report.gate, verdict=worst_verdict, reasons=reasons)
    return replace(report, gate=gate_result, findings=report.findings + notes)
