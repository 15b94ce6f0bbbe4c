"""Markdown output, for a pull request or a CI job's summary page."""

import re

from robustify.evaluation.report import Report
from robustify.reporting import formatting
from robustify.reporting.tables import (
    Table,
    create_attacks_table,
    create_families_table,
    create_metrics_table,
)

# Inline markup (including GitHub's mentions, math and emoji), and markup that starts a block.
MARKUP_PATTERN = re.compile(r"[\\`*_\[\]<>|~&#@$]|:(?=\S)|^[-+=]|(?<=\d)[.)](?=\s)")


def render_summary(report: Report) -> str:
    """Render summary.md: the verdict, the main tables and the findings of `report`."""
    blocks = [
        f"## {_escape_markdown(formatting.format_verdict(report))}",
        _render_list(report.gate.reasons),
        _escape_markdown(formatting.describe_weakest_class(report)),
        _escape_markdown(
            f"Model {report.model} on {report.data}. {formatting.describe_threat(report)}"
        ),
        render_table(create_metrics_table(report)),
    ]
    if report.before:
        blocks.append(formatting.describe_hardening(report.before, report))
    if report.attacks:
        blocks.append(render_table(create_attacks_table(report)))
    if report.families:
        blocks.append(render_table(create_families_table(report)))
    if findings := formatting.format_findings(report):
        blocks += ["### Findings", _render_list(findings)]
    return "\n\n".join(filter(None, [*blocks, formatting.PASS_DISCLAIMER])) + "\n"


def render_table(table: Table) -> str:
    """Render `table` with its first column aligned left and the others aligned right."""
    header, *rows = (list(map(_escape_markdown, row)) for row in [table.header, *table.rows])
    alignments = [":--"] + ["--:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, alignments, *rows])


def _render_list(items: list[str]) -> str:
    return "\n".join(f"- {_escape_markdown(item)}" for item in items)


def _escape_markdown(text: str) -> str:
    return MARKUP_PATTERN.sub(r"\\\g<0>", " ".join(formatting.escape_unprintable(text).split()))
