import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from robustify.reporting.console import print_report
from robustify.reporting.files import read_report

EXPECTED_TABLES = {
    "report": [],
    "evasion_report": ["Family alone Success", "letter_case 50.0%", "typo 25.0%"],
    "hardened_evasion_report": [
        "Family alone Success before Success after Trained",
        "letter_case - 50.0% no",
        "typo 75.0% 25.0% yes",
    ],
}


@pytest.fixture(params=EXPECTED_TABLES)
def report_and_table(request):
    """A report, and the rows of its family table with the cells joined by spaces."""
    return request.getfixturevalue(request.param), EXPECTED_TABLES[request.param]


def parse_family_table(html):
    tables = re.findall(r"<table>.*?</table>", html, re.DOTALL)
    return [
        " ".join("".join(cell.itertext()) for cell in row)
        for table in tables
        if "Family alone" in table
        for row in ElementTree.fromstring(table).iter("tr")
    ]


def test_console_lists_families_by_success_rate(report_and_table, tmp_path, capsys):
    report, expected_rows = report_and_table
    print_report(report, tmp_path)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    rows = [line for line in lines if line.startswith(("Family", "letter_case", "typo"))]
    assert rows == expected_rows


def test_summary_lists_families_by_success_rate(report_and_table, write_run):
    report, expected_rows = report_and_table
    summary = (write_run(report) / "summary.md").read_text("utf-8")
    html = MarkdownIt("commonmark").enable("table").render(summary)
    assert parse_family_table(html) == expected_rows


def test_html_lists_families_by_success_rate(report_and_table, write_run):
    report, expected_rows = report_and_table
    html = (write_run(report) / "report.html").read_text("utf-8")
    assert parse_family_table(html) == expected_rows


def test_json_stores_families_before_and_after_hardening(hardened_evasion_report, write_run):
    directory = write_run(hardened_evasion_report)
    fields = json.loads((directory / "report.json").read_text("utf-8"))
    assert fields["families"] == [
        {"name": "typo", "success_rate": 0.25, "attacked": 20, "trained": True},
        {"name": "letter_case", "success_rate": 0.5, "attacked": 20, "trained": False},
    ]
    assert fields["before"]["families"][0]["success_rate"] == 0.75
    assert read_report(directory) == hardened_evasion_report
