"""The tables that all output formats have in common, with plain-text cells."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from robustify.evaluation.report import Metrics, Report
from robustify.reporting.formatting import format_interval, format_percent, format_points

type SweepRows = list[tuple[str, Report | None]]
"""Each job's name and report; a job that raised an error has None."""

MISSING_CELL = "-"


@dataclass
class Table:
    """A table whose first column holds the row titles. An indented title marks a detail row."""

    header: list[str]
    rows: list[list[str]]


def create_metrics_table(report: Report) -> Table:
    """Tabulate the main metrics; after training, their values before and after, and the change."""
    columns: list[Metrics] = [report.before, report] if report.before else [report]

    def create_row(title: str, field_name: str, format_value: Callable[[Any], str]) -> list[str]:
        values = [getattr(metrics, field_name) for metrics in columns]
        cells = [MISSING_CELL if value is None else format_value(value) for value in values]
        return [title, *cells, ""] if report.before else [title, *cells]

    def create_rate_row(title: str, field_name: str) -> list[str]:
        row = create_row(title, field_name, format_percent)
        if report.before and MISSING_CELL not in row:
            rate_before, rate_after = (getattr(metrics, field_name) for metrics in columns)
            row[-1] = format_points(rate_after - rate_before)
        return row

    format_count = "{:,}".format
    rows = [
        create_rate_row("Robust accuracy", "robust_accuracy"),
        create_row("  confidence interval", "robust_accuracy_interval", format_interval),
    ]
    if report.balanced_robust_accuracy is not None:
        rows.append(create_rate_row("  class-balanced", "balanced_robust_accuracy"))
    rows.append(create_rate_row("Clean accuracy", "clean_accuracy"))
    rows.append(create_row("  confidence interval", "clean_accuracy_interval", format_interval))
    if report.balanced_clean_accuracy is not None:
        rows.append(create_rate_row("  class-balanced", "balanced_clean_accuracy"))
    if report.split_samples:
        title = f"  whole split ({report.split_samples:,})"
        rows.append(create_rate_row(title, "split_clean_accuracy"))
    rows.append(create_rate_row("Attack success", "success_rate"))
    rows.append(create_row("Examples evaluated", "samples", format_count))
    if report.distinct_samples not in (None, report.samples):
        rows.append(create_row("  distinct", "distinct_samples", format_count))
    if any(metrics.proven for metrics in columns):
        rows.append(create_row("  proven robust", "proven", format_count))
    if any(metrics.mean_size for metrics in columns):
        title = f"Mean perturbation ({report.size_unit})"
        rows.append(create_row(title, "mean_size", "{:.3g}".format))
    return Table(["", "Before", "After", "Points"] if report.before else ["", "Measured"], rows)


def create_attacks_table(metrics: Metrics) -> Table:
    """Tabulate each attack's results in running order."""
    return Table(
        ["Attack", "Attacked", "Adversarial", "Success", "Mean queries", "Seconds"],
        [
            [
                attack.name,
                f"{attack.attacked:,}",
                f"{attack.broken:,}",
                format_percent(attack.success_rate),
                f"{attack.mean_queries:,.1f}",
                f"{attack.seconds:,.1f}",
            ]
            for attack in metrics.attacks
        ],
    )


def create_families_table(report: Report) -> Table:
    """Tabulate attack success under each perturbation family alone, the highest first."""
    families = sorted(report.families, key=lambda family: -family.success_rate)
    if not report.before:
        rows = [[family.name, format_percent(family.success_rate)] for family in families]
        return Table(["Family alone", "Success"], rows)
    rates_before = {
        family.name: format_percent(family.success_rate) for family in report.before.families
    }
    rows = [
        [
            family.name,
            rates_before.get(family.name, MISSING_CELL),
            format_percent(family.success_rate),
            "yes" if family.trained else "no",
        ]
        for family in families
    ]
    return Table(["Family alone", "Success before", "Success after", "Trained"], rows)


def create_sweep_table(rows: SweepRows) -> Table:
    """Tabulate a multirun's jobs, numbered as in its chart."""
    table = Table(["Job", "Clean", "Robust", "Interval", "Verdict"], [])
    for job_index, (name, report) in enumerate(rows):
        cells = [MISSING_CELL, MISSING_CELL, MISSING_CELL, "error"]
        if report:
            cells = [
                format_percent(report.clean_accuracy),
                format_percent(report.robust_accuracy),
                format_interval(report.robust_accuracy_interval),
                report.gate.verdict,
            ]
        table.rows.append([f"{job_index}: {name}", *cells])
    return table
