import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from robustify.attacks.text.random_edits import RandomEdits
from robustify.data.examples import Corpus, Split
from robustify.errors import UsageError
from robustify.evaluation.evaluator import Evaluator
from robustify.evaluation.gate import Gate
from robustify.evaluation.report import Finding
from robustify.evaluation.statistics import compute_interval, compute_required_sample_size
from robustify.threats.text.base import TextThreat
from robustify.threats.text.space import Slot
from robustify.threats.text.words import WordThreat
from tests import tiny


class PrefixThreat(TextThreat):
    """The only perturbation replaces the first word, `clean`, by `noisy`."""

    name, unit = "prefix", "words"

    def cut(self, text):
        return [Slot(0, 5, ("noisy",))], 1


def create_corpus(*class_counts, classes=tiny.CLASSES):
    """Create rows from each class's counts of robust, vulnerable and misclassified examples."""
    rows = [
        (outcome, label)
        for label, counts in enumerate(class_counts)
        for outcome, count in zip(("robust", "vulnerable", "misclassified"), counts, strict=True)
        for _ in range(count)
    ]
    texts = [f"clean {index} {label} {outcome}" for index, (outcome, label) in enumerate(rows)]
    split = Split.from_inputs(texts, [label for _, label in rows])
    return Corpus("scripted", "text", {"test": split}, classes, "en")


def evaluate_scripted_model(corpus, gate=None, *, failing_ids=(), **settings):
    """Evaluate a model with the outcome encoded in each text, misclassifying `failing_ids`."""

    def predict(texts):
        logits = torch.zeros(len(texts), len(corpus.classes))
        for row, text in zip(logits, texts, strict=True):
            prefix, index, label, outcome = text.rstrip("!").split()
            is_incorrect = (
                outcome == "misclassified"
                or int(index) in failing_ids
                or (prefix, outcome) == ("noisy", "vulnerable")
            )
            row[(int(label) + is_incorrect) % len(row)] = 1 + int(index) / 1000
        return logits

    evaluator = Evaluator(threat=PrefixThreat(max_edits=1), gate=gate or Gate(), **settings)
    return evaluator.run(tiny.FunctionVictim(predict, corpus.classes), corpus)


BALANCED_CORPUS = create_corpus((20, 8, 2), (20, 8, 2))


@pytest.fixture(scope="module")
def report():
    return evaluate_scripted_model(BALANCED_CORPUS)


def test_metrics_match_example_results(toy_bert, toy_threat):
    results = []
    report = Evaluator(threat=toy_threat).run(
        toy_bert, tiny.create_corpus(30), on_example=results.append
    )
    statuses = [result.status for result in results]
    attacked_results = [result for result in results if result.status == "broken"]
    assert 3 < len(attacked_results) < 28
    assert report.robust_accuracy == statuses.count("survived") / 30
    assert report.clean_accuracy == (30 - statuses.count("misclassified")) / 30
    assert sum(attack.success_rate for attack in report.attacks) == pytest.approx(
        len(attacked_results) / (30 * report.clean_accuracy)
    )
    assert all(
        toy_bert([result.adversarial]).argmax() != result.label for result in attacked_results
    )
    assert report.proven == statuses.count("survived")  # every search space fits the query budget
    assert report.curves["size"][-1][1] == report.curves["queries"][-1][1] == report.robust_accuracy
    assert max(result.queries for result in results) <= report.query_cap
    assert (report.gate.verdict, report.findings) == ("unset", [])


def test_threshold_is_compared_with_lower_bound(report):
    lower_bound = report.robust_accuracy_interval[0]
    assert lower_bound == pytest.approx(compute_interval(40, 60)[0])
    assert Gate(min_robust_accuracy=lower_bound).decide(report).verdict == "pass"
    assert Gate(min_robust_accuracy=0.1, min_clean_accuracy=1).decide(report).verdict == "fail"
    result = Gate(min_robust_accuracy=0.6).decide(report)
    assert result.verdict == "fail"
    assert f"about {compute_required_sample_size(2 / 3, 0.6)} examples" in result.reasons[0]


def test_vulnerable_rare_class_fails_robust_accuracy_threshold():
    corpus = create_corpus((950, 0, 0), (0, 50, 0))
    report = evaluate_scripted_model(corpus, Gate(min_robust_accuracy=0.7), samples=100)
    assert [result.samples for result in report.classes] == [95, 25]
    assert (report.robust_accuracy, report.balanced_robust_accuracy) == pytest.approx((0.95, 0.5))
    assert report.success_rate == report.attacks[0].success_rate == pytest.approx(0.05)
    assert np.array(report.curves["size"]) == pytest.approx(np.array([(0, 1), (1, 0.95)]))
    assert report.gate.verdict == "fail"
    assert report.gate.reasons[0].startswith("Class-balanced robust accuracy is 50.0%")


def test_robust_rare_class_passes():
    corpus = create_corpus((900, 50, 0), (48, 2, 0))
    gate = Gate(min_robust_accuracy=0.75, min_class_robust_accuracy=0.7, min_clean_accuracy=0.85)
    assert evaluate_scripted_model(corpus, gate, samples=100).gate.verdict == "pass"


def test_misclassified_rare_class_fails_clean_accuracy_threshold():
    corpus = create_corpus((80, 0, 0), (10, 0, 10))
    report = evaluate_scripted_model(corpus, Gate(min_clean_accuracy=0.8), attack=None)
    assert report.clean_accuracy_interval[0] > 0.8 and report.gate.verdict == "fail"


def test_class_threshold_is_compared_with_lowest_class_bound():
    corpus = create_corpus((20, 0, 0), (10, 10, 0), (20, 0, 0), classes=("a", "b", "c"))
    report = evaluate_scripted_model(corpus, Gate(min_class_robust_accuracy=0.4), attack=None)
    assert report.gate.verdict == "fail" and ", b, is 50.0%" in report.gate.reasons[0]
    assert report.classes[1].robust_accuracy_interval == pytest.approx(compute_interval(10, 20))
    gate = Gate(min_robust_accuracy=0.7, min_class_robust_accuracy=0.27)
    assert gate.decide(report).verdict == "pass"


def test_absent_class_is_reported_and_prevents_only_class_threshold_pass():
    report = evaluate_scripted_model(create_corpus((20, 0, 0), (20, 0, 0), classes=("a", "b", "c")))
    assert [finding.check for finding in report.findings] == ["absent_classes"]
    assert Gate(min_robust_accuracy=0.5).decide(report).verdict == "pass"
    assert Gate(min_class_robust_accuracy=0.5).decide(report).verdict == "inconclusive"


def test_one_class_data_cannot_pass():
    report = evaluate_scripted_model(create_corpus((38, 1, 1)))
    for name in ("min_robust_accuracy", "min_class_robust_accuracy", "min_clean_accuracy"):
        assert Gate(**{name: 0.5}).decide(report).verdict == "inconclusive"
    assert Gate(baseline=report).decide(report).verdict == "inconclusive"


def test_near_duplicate_rows_do_not_narrow_intervals():
    corpus = create_corpus((4, 2, 0), (4, 2, 0))
    rows = [
        (example.input + "!" * copy_index, example.label)
        for example in corpus.splits["test"]
        for copy_index in range(10)
    ]
    duplicated_corpus = replace(
        corpus, splits={"test": Split.from_inputs(*zip(*rows, strict=True))}
    )
    report = evaluate_scripted_model(duplicated_corpus, Gate(min_robust_accuracy=0.5))
    assert (report.samples, report.distinct_samples, report.gate.verdict) == (120, 12, "fail")
    for interval in (report.robust_accuracy_interval, report.balanced_robust_accuracy_interval):
        assert interval == pytest.approx(compute_interval(8, 12))
    assert report.clean_accuracy_interval == pytest.approx(compute_interval(12, 12))
    assert report.classes[0].robust_accuracy_interval == pytest.approx(compute_interval(4, 6))
    assert report.proven_lower_bound == pytest.approx(compute_interval(8, 12)[0])


@pytest.mark.parametrize(
    ("severity", "threshold", "verdict"),
    [
        ("invalid", 0.01, "inconclusive"),
        ("invalid", 0.99, "inconclusive"),
        ("optimistic", 0.01, "inconclusive"),
        ("optimistic", 0.99, "fail"),
        ("note", 0.01, "pass"),
        ("invalid", None, "unset"),
    ],
)
def test_finding_severity_determines_verdict(report, severity, threshold, verdict):
    report = replace(report, findings=[Finding("check", severity, "message")])
    assert Gate(min_robust_accuracy=threshold).decide(report).verdict == verdict


def test_budget_finding_is_waived_only_if_proven_examples_meet_threshold(report):
    assert report.proven_lower_bound == pytest.approx(report.robust_accuracy_interval[0])
    findings = [Finding("budget", "optimistic", "message")]
    report = replace(report, findings=findings, proven_lower_bound=0.3)
    assert Gate(min_robust_accuracy=0.3).decide(report).verdict == "pass"
    assert Gate(min_robust_accuracy=0.4).decide(report).verdict == "inconclusive"
    assert Gate(min_class_robust_accuracy=0.1).decide(report).verdict == "inconclusive"


def test_report_without_suite_cannot_pass():
    report = evaluate_scripted_model(BALANCED_CORPUS, attack=RandomEdits(blind=True))
    assert Gate(min_robust_accuracy=0.01).decide(report).verdict == "inconclusive"


def test_report_without_balanced_metrics_is_valid_baseline_but_cannot_pass(report):
    stored_report = replace(report, balanced_robust_accuracy=None)
    assert Gate(baseline=stored_report).decide(report).verdict == "pass"
    assert Gate(min_robust_accuracy=0.01).decide(stored_report).verdict == "inconclusive"
    with pytest.raises(UsageError, match="evaluate the baseline's model again"):
        evaluate_scripted_model(BALANCED_CORPUS, Gate(baseline=stored_report), samples=30)


def test_baseline_is_compared_on_same_examples(report):
    gate = Gate(baseline=report)
    assert gate.decide(report).verdict == "pass"
    result = evaluate_scripted_model(BALANCED_CORPUS, gate, failing_ids={0, 1}).gate
    assert result.verdict == "fail" and "2 examples lost, 0 gained" in result.reasons[0]


def test_majority_class_gain_does_not_offset_rare_class_loss_against_baseline():
    corpus = create_corpus((90, 0, 0), (10, 0, 0))
    baseline = evaluate_scripted_model(corpus, failing_ids=range(5))
    report = evaluate_scripted_model(corpus, Gate(baseline=baseline), failing_ids=range(90, 95))
    assert report.robust_accuracy == baseline.robust_accuracy and report.gate.verdict == "fail"


def test_incomparable_baseline_is_rejected_before_any_query(report, lexicon_file):
    victim, threat = tiny.FunctionVictim(None), PrefixThreat(max_edits=1)
    invalid_report = replace(report, findings=[Finding("constant", "invalid", "message")])
    for baseline, settings, message in [
        (report, {"threat": WordThreat(language="en", lexicon=str(lexicon_file))}, "max_edits"),
        (report, {"threat": threat, "samples": 30}, "other examples"),
        (report, {"threat": threat, "queries": 150}, "budget of 150 per example"),
        (replace(report, query_cap=900), {"threat": threat}, "query_cap=900"),
        (replace(report, suite="auto-words-0"), {"threat": threat}, "other attacks"),
        (invalid_report, {"threat": threat}, "sanity check constant"),
    ]:
        with pytest.raises(UsageError, match=re.escape(message)):
            Evaluator(gate=Gate(baseline=baseline), **settings).run(victim, BALANCED_CORPUS)
    assert victim.queried_inputs == []


@pytest.mark.parametrize("name", ["min_robust_accuracy", "min_class_robust_accuracy", "baseline"])
@pytest.mark.parametrize("value", [60, -0.1, "high", True, float("nan")])
def test_gate_rejects_invalid_parameters(name, value):
    with pytest.raises(UsageError, match=f"gate.{name}="):
        Gate(**{name: value})
