"""The effect of `training.max_clean_drop` on the verdict."""

from dataclasses import replace
from pathlib import Path

import pytest
from scipy.stats import binomtest

import robustify
from robustify.attacks.text.random_edits import RandomEdits
from robustify.evaluation.report import GateResult
from robustify.training import hardening
from robustify.training.clean_drop import AccuracyChange, enforce_max_clean_drop

UNCHANGED = AccuracyChange(1000, 900, 10, 10)
AT_LIMIT = AccuracyChange(1000, 900, 20, 0)
SIGNIFICANT_EXCESS = AccuracyChange(1000, 900, 41, 20)
INSIGNIFICANT_EXCESS = AccuracyChange(200, 150, 18, 12)


@pytest.fixture
def report():
    report = robustify.read_report(Path(__file__).parents[1] / "released/1dab880/baseline")
    return replace(report, before=report, findings=[], gate=GateResult())


@pytest.mark.parametrize(
    ("validation", "test", "verdict_without_gate", "verdict_with_gate"),
    [
        (AT_LIMIT, AT_LIMIT, "unset", "pass"),
        (UNCHANGED, SIGNIFICANT_EXCESS, "fail", "fail"),
        (SIGNIFICANT_EXCESS, UNCHANGED, "fail", "fail"),
        (INSIGNIFICANT_EXCESS, INSIGNIFICANT_EXCESS, "fail", "fail"),
        (UNCHANGED, INSIGNIFICANT_EXCESS, "inconclusive", "inconclusive"),
        (INSIGNIFICANT_EXCESS, UNCHANGED, "unset", "pass"),
    ],
)
def test_verdict_depends_on_accuracy_change_in_both_splits(
    report, validation, test, verdict_without_gate, verdict_with_gate
):
    expected_verdicts = {"unset": verdict_without_gate, "pass": verdict_with_gate, "fail": "fail"}
    for verdict, expected_verdict in expected_verdicts.items():
        gated_report = replace(report, gate=GateResult(verdict))
        result = enforce_max_clean_drop(gated_report, 0.02, validation, test)
        assert result.gate.verdict == expected_verdict
        messages = [*result.gate.reasons, *(finding.message for finding in result.findings)]
        assert any("max_clean_drop=0.02" in text for text in messages) == (test != AT_LIMIT)


def test_significance_matches_scipy_binomial_test():
    for regressed_count in range(1, 15):
        for improved_count in range(8):
            result = binomtest(
                regressed_count, regressed_count + improved_count, alternative="greater"
            )
            change = AccuracyChange(100, 50, regressed_count, improved_count)
            assert change.is_significant_drop == (result.pvalue < 0.05)


@pytest.mark.parametrize(
    ("attack", "max_clean_drop", "expected_accuracy", "expected_verdict"),
    [
        pytest.param(RandomEdits(), 0.02, 0.5, "fail", id="limited"),
        pytest.param(RandomEdits(), None, 0.5, "unset", id="unlimited"),
        pytest.param(None, 0.02, 1.0, "unset", id="control is not blended"),
    ],
)
def test_accuracy_lost_in_blending_counts_towards_limit(
    attack,
    max_clean_drop,
    expected_accuracy,
    expected_verdict,
    report,
    toy_bert,
    hardening_factory,
    monkeypatch,
):
    def zero_classifier(victim, *_):
        victim.model.classifier.weight.detach().zero_()

    monkeypatch.setattr(hardening, "blend_substitutes", zero_classifier)
    config = {"learning_rate": 0.0, "max_clean_drop": max_clean_drop, "queries": 1}
    hardening_result = hardening_factory(toy_bert, config, attack=attack).run_hardening()
    assert hardening_result.is_clean_drop_allowed == (expected_verdict != "fail")
    result = hardening_result.apply_to(report)
    assert result.gate.verdict == expected_verdict
    assert (result.before.split_clean_accuracy, result.before.split_samples) == (1.0, 48)
    assert (result.split_clean_accuracy, result.split_samples) == (expected_accuracy, 48)
