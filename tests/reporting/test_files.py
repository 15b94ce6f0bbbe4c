import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from robustify.errors import UsageError
from robustify.evaluation.report import Finding, GateResult
from robustify.reporting import files
from robustify.reporting.files import read_report, write_report

SPECIAL_TEXT = "<b>&]]> | *a* [x](y) `c` \x00\x1b[31m\ud800\uffff\u2028\u202e"
# For each element that robustify writes, attributes that Jenkins' junit-10.xsd allows.
JUNIT_10_ATTRIBUTES = {
    "testsuites": {"name", "tests", "failures", "errors", "time"},
    "testsuite": {"name", "tests", "failures", "errors", "time", "skipped", "timestamp"},
    "properties": set(),
    "property": {"name", "value"},
    "testcase": {"name", "classname", "time"},
    "failure": {"message", "type"},
    "skipped": {"message", "type"},
    "system-out": set(),
}


def insert_special_text(report):
    return replace(
        report,
        model=SPECIAL_TEXT,
        attacks=[replace(report.attacks[0], name=SPECIAL_TEXT)],
        findings=[Finding("labels", "invalid", SPECIAL_TEXT)],
        gate=GateResult("inconclusive", [SPECIAL_TEXT, "# one\n\n    two", "1. three", "- four"]),
    )


def test_report_round_trips(hardened_report, write_run):
    directory = write_run(insert_special_text(hardened_report))
    assert (
        read_report(directory)
        == read_report(str(directory / "report.json"))
        == insert_special_text(hardened_report)
    )
    expected_names = {"examples.jsonl", "report.json", "report.html", "junit.xml", "summary.md"}
    assert {path.name for path in directory.iterdir()} == expected_names


def test_json_is_flat_and_strict(hardened_report, write_run):
    directory = write_run(replace(hardened_report, mean_size=float("nan")))
    fields = json.loads((directory / "report.json").read_text("utf-8"), parse_constant=pytest.fail)
    assert fields["schema"] == 1 and fields["mean_size"] is None
    assert fields["robust_accuracy_interval"] == [0.48, 0.62]
    assert fields["before"]["robust_accuracy"] == 0.3
    assert fields["gate"]["verdict"] == "unset"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"<html>\xff", "not JSON"),
        (b"[1]", "no schema"),
        (b'{"schema": 1}', "samples is missing"),
        (b'{"schema": 99}', "newer robustify"),
    ],
)
def test_read_report_rejects_invalid_files(tmp_path, content, message):
    if content:
        (tmp_path / "report.json").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_report(tmp_path)


def test_rendering_error_leaves_no_files(report, tmp_path):
    with pytest.raises(UsageError, match=r"examples\.jsonl"):
        write_report(report, tmp_path)
    assert not list(tmp_path.iterdir())


def test_report_json_is_written_last(report, write_run, monkeypatch):
    written_names = []
    monkeypatch.setattr(
        files, "write_atomically", lambda path, text: written_names.append(path.name)
    )
    write_run(report)
    assert len(written_names) == 4 and written_names[-1] == "report.json"


@pytest.mark.parametrize(
    ("verdict", "failure_count", "skipped_count"),
    [("pass", 0, 0), ("fail", 1, 0), ("inconclusive", 1, 0), ("unset", 0, 1)],
)
def test_junit_maps_verdicts_to_test_outcomes(
    report, write_run, verdict, failure_count, skipped_count
):
    directory = write_run(
        replace(insert_special_text(report), gate=GateResult(verdict, [SPECIAL_TEXT]))
    )
    suite = ElementTree.parse(directory / "junit.xml").find("testsuite")
    assert len(suite.findall("testcase/failure")) == int(suite.get("failures")) == failure_count
    assert len(suite.findall("testcase/skipped")) == int(suite.get("skipped")) == skipped_count
    assert "<b>&]]>" in suite.findtext("testcase/system-out")


@pytest.mark.parametrize("verdict", ["pass", "fail", "inconclusive", "unset"])
def test_junit_uses_only_attributes_that_jenkins_allows(report, write_run, verdict):
    directory = write_run(replace(report, gate=GateResult(verdict, ["reason"])))
    for element in ElementTree.parse(directory / "junit.xml").iter():
        assert element.attrib.keys() <= JUNIT_10_ATTRIBUTES[element.tag]


def test_markdown_escapes_user_text(hardened_report, write_run):
    summary = (write_run(insert_special_text(hardened_report)) / "summary.md").read_text("utf-8")
    html = MarkdownIt("commonmark").enable("table").render(summary)
    page = ElementTree.fromstring(f"<div>{html}</div>")
    assert not {"b", "em", "a", "code", "h1", "ol"} & {element.tag for element in page.iter()}
    assert [item.text for item in page.find("ul")][1:] == ["# one two", "1. three", "- four"]
    assert page.findall("table")[1].findtext("tbody/tr/td").startswith("<b>&]]> | *a* [x](y) `c`")
    assert "inconclusive" in page.findtext("h2")


def test_documented_example_runs(report, write_run, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "reports.md").read_text("utf-8")
    write_run(report, directory=tmp_path / "my-run")
    monkeypatch.chdir(tmp_path)
    exec(page.split("```python")[1].split("```")[0], {})
    assert capsys.readouterr().out == "unset 0.3 1\n"
