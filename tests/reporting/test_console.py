import io
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from robustify.evaluation.report import Finding, GateResult
from robustify.reporting.console import print_report, print_sweep


def test_verdict_is_last_line(report, tmp_path, capsys):
    print_report(report, tmp_path)
    assert capsys.readouterr().out.splitlines()[-1].startswith("Verdict: unset")


def test_run_without_attacks_is_labeled(report, tmp_path, capsys):
    print_report(replace(report, attacks=[]), tmp_path)
    assert "No attack ran" in capsys.readouterr().out


def test_table_compares_metrics_before_and_after_hardening(hardened_report, tmp_path, capsys):
    print_report(hardened_report, tmp_path)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Robust accuracy 30.0% 55.0% +25.0" in lines
    assert "whole split (1,500) 91.2% 90.3% -0.9" in lines
    assert any(
        "clean accuracy on the whole test split from 91.2% to 90.3%" in line for line in lines
    )


def test_console_summary_and_html_name_weakest_class(report, write_run, capsys):
    directory = write_run(report)
    print_report(report, directory)
    html_verdict_section = (directory / "report.html").read_text("utf-8").split("</section>")[0]
    summary = (directory / "summary.md").read_text("utf-8")
    for text in (capsys.readouterr().out, summary, html_verdict_section):
        assert "Weakest class: 好评, with a robust accuracy of 20.0%" in text


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({}, "Hardening helped"),
        ({"robust_accuracy": 0.3}, "Hardening did not help"),
        ({"robust_accuracy": 0.32, "robust_accuracy_interval": (0.26, 0.39)}, "sampling error"),
        ({"findings": [Finding("constant", "invalid", "One class.")]}, "hardening is unknown"),
        ({"findings": [Finding("masking", "optimistic", "Flat.")]}, "hardening is unknown"),
    ],
)
def test_effect_of_hardening_is_stated(hardened_report, tmp_path, capsys, changes, expected_text):
    print_report(replace(hardened_report, **changes), tmp_path)
    assert expected_text in capsys.readouterr().out


def test_markup_and_control_codes_in_user_text_are_not_interpreted(report, tmp_path, capsys):
    text = "[/red]:smile:\x1b[2J\x9b\r"
    report = replace(report, model=text, size_unit=text, gate=GateResult("fail", [text]))
    print_report(report, tmp_path / text)
    output = capsys.readouterr().out
    assert output.count(r"[/red]:smile:\x1b[2J\x9b\r") == 5 and "\x1b" not in output


def test_non_ascii_text_is_escaped_on_ascii_console(report, tmp_path, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr("sys.stdout", stream)
    print_report(replace(report, data="评论.csv"), tmp_path)
    assert rb"\u8bc4\u8bba.csv" in stream.buffer.getvalue()


def test_sweep_lists_all_jobs_and_plots_finished_jobs(report, hardened_report, tmp_path, capsys):
    print_sweep([("a=<1>|\x00", report), ("a=2", None), ("a=3", hardened_report)], tmp_path)
    assert "error" in capsys.readouterr().out
    assert "| 2: a=3 | 90.0% | 55.0% |" in (tmp_path / "sweep.md").read_text("utf-8")
    lower_point, upper_point = ElementTree.parse(tmp_path / "sweep.svg").findall(".//{*}circle")
    assert lower_point.get("cx") == upper_point.get("cx")
    assert float(lower_point.get("cy")) > float(upper_point.get("cy"))


def test_sweep_without_finished_jobs_has_empty_chart(tmp_path):
    print_sweep([("a=1", None)], tmp_path)
    assert not ElementTree.parse(tmp_path / "sweep.svg").findall(".//{*}circle")
