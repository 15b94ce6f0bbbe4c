"""Console output of a report and of a multirun's summary."""

from pathlib import Path

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from robustify.evaluation.report import Report
from robustify.reporting import formatting
from robustify.reporting.charts import render_sweep_chart
from robustify.reporting.files import HTML_FILENAME
from robustify.reporting.markdown import render_table
from robustify.reporting.tables import (
    SweepRows,
    Table,
    create_attacks_table,
    create_families_table,
    create_metrics_table,
    create_sweep_table,
)
from robustify.runtime.atomic_files import write_atomically

VERDICT_STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "inconclusive": "bold yellow",
    "unset": "bold",
}


def print_report(report: Report, directory: Path) -> None:
    """Print `report`, whose files are in `directory`. The verdict is last, at the end of a log."""
    _print_line(f"\n{report.model} on {report.data}", "bold")
    _print_line(formatting.describe_threat(report))
    _print_table(create_metrics_table(report))
    if report.before:
        _print_line(formatting.describe_hardening(report.before, report), "bold")
    if report.attacks:
        _print_table(create_attacks_table(report))
    if report.families:
        _print_table(create_families_table(report))
    _print_line(formatting.describe_weakest_class(report))
    for finding in formatting.format_findings(report):
        _print_line(f"Finding: {finding}", "yellow")
    _print_line(f"Report: {directory / HTML_FILENAME}")
    _print_line(formatting.format_verdict(report), VERDICT_STYLES[report.gate.verdict])
    for reason in report.gate.reasons:
        _print_line(f"  - {reason}")


def print_sweep(rows: SweepRows, directory: Path) -> None:
    """Print a multirun's table, and write it with its chart to sweep.md and sweep.svg."""
    table = create_sweep_table(rows)
    image_link = "![Clean against robust accuracy](sweep.svg)"
    write_atomically(directory / "sweep.svg", render_sweep_chart(rows))
    write_atomically(directory / "sweep.md", f"{render_table(table)}\n\n{image_link}\n")
    _print_table(table)
    _print_line(f"Table and plot: {directory / 'sweep.md'}")


def _create_text(text: str, style: str = "") -> Text:
    """Return `text` without markup parsing, and with escapes for what stdout cannot encode."""
    encoding = Console().encoding
    encoded_text = formatting.escape_unprintable(text).encode(encoding, "backslashreplace")
    return Text(encoded_text.decode(encoding), style)


def _print_line(line: str, style: str = "") -> None:
    Console().print(_create_text(line, style), soft_wrap=True)


def _print_table(table: Table) -> None:
    rich_table = rich.table.Table(box=rich.box.SIMPLE_HEAD)
    rich_table.add_column(table.header[0], overflow="fold")
    for title in table.header[1:]:
        rich_table.add_column(title, justify="right", no_wrap=True)
    for row in table.rows:
        rich_table.add_row(*map(_create_text, row))
    Console().print(rich_table)
