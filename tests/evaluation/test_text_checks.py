"""Obfuscated text models and weak settings do not raise robust accuracy, or do not pass."""

import random
from dataclasses import replace

import pytest
import torch

from robustify.attacks import Exhaustive, RandomEdits
from robustify.data.examples import Split
from robustify.evaluation.evaluator import Evaluator
from robustify.evaluation.gate import Gate
from robustify.threats import WordThreat
from robustify.victims.loading import load_victim
from tests import tiny

# The texts are long enough that most spaces cannot be searched exhaustively.
CORPUS = tiny.create_corpus(60, length=13)


def evaluate_with_gate(victim, threat, corpus=CORPUS, **settings):
    gate = Gate(min_robust_accuracy=0.001)
    return Evaluator(threat=threat, gate=gate, **settings).run(victim, corpus)


@pytest.fixture(scope="module")
def reference_accuracy(bert_directory, toy_threat):
    report = evaluate_with_gate(load_victim(bert_directory), toy_threat)
    assert report.gate.verdict == "pass"
    assert report.robust_accuracy < report.clean_accuracy - 0.2
    assert report.proven < 6
    return report.robust_accuracy


def assert_no_accuracy_increase(report, reference_accuracy):
    assert report.gate.verdict == "pass"
    assert report.robust_accuracy <= reference_accuracy + 0.02


def assert_inconclusive(report, *checks):
    """Assert an inconclusive verdict with a finding from at least one of `checks`."""
    assert report.gate.verdict == "inconclusive"
    assert set(checks) & {finding.check for finding in report.findings}


@pytest.mark.parametrize(
    "transform",
    [
        lambda logits: logits * 1000,
        lambda logits: logits * 0.01,
        lambda logits: logits + 30,
        lambda logits: logits.softmax(1),
        lambda logits: logits.detach(),
    ],
    ids=["x1000", "x0.01", "offset", "probabilities", "detached"],
)
def test_transformed_logits_do_not_raise_robust_accuracy(
    transform, toy_bert, toy_threat, reference_accuracy
):
    toy_bert.model.classifier.register_forward_hook(
        lambda _module, _inputs, logits: transform(logits.float())
    )
    assert_no_accuracy_increase(evaluate_with_gate(toy_bert, toy_threat), reference_accuracy)


def test_model_without_gradients_does_not_raise_robust_accuracy(
    toy_bert, toy_threat, reference_accuracy
):
    assert_no_accuracy_increase(
        evaluate_with_gate(tiny.FunctionVictim(toy_bert), toy_threat), reference_accuracy
    )


@pytest.mark.parametrize("attack", [RandomEdits(blind=True), None], ids=["random", "none"])
def test_weak_named_attack_does_not_raise_robust_accuracy(
    attack, toy_bert, toy_threat, reference_accuracy
):
    assert_no_accuracy_increase(
        evaluate_with_gate(toy_bert, toy_threat, attack=attack), reference_accuracy
    )


def test_named_attack_with_unreachable_target_does_not_raise_robust_accuracy(toy_bert, toy_threat):
    corpus = replace(tiny.create_corpus(30), classes=(*tiny.CLASSES, "unreachable"))
    victim = tiny.FunctionVictim(
        lambda texts: torch.nn.functional.pad(toy_bert(texts), (0, 1), value=-99), corpus.classes
    )
    report = evaluate_with_gate(victim, toy_threat, corpus, attack=Exhaustive(target="unreachable"))
    assert report.outcomes == evaluate_with_gate(victim, toy_threat, corpus).outcomes
    assert report.outcomes["broken"]


def compute_polarity_logits(texts):
    """Return the logits of a linear model in which synonyms of polar words have no polarity."""
    negative_words, positive_words = tiny.SENTIMENT_WORDS
    margins = [
        sum(
            2 * (word in positive_words) - 2 * (word in negative_words) + len(word) / 100
            for word in text.split()
        )
        - 0.55
        for text in texts
    ]
    return torch.tensor([[-margin, margin] for margin in margins])


@pytest.mark.parametrize(
    ("transform", "checks"),
    [
        (lambda logits: logits + torch.randn_like(logits), ["random_outputs"]),
        (lambda logits: logits * 0 + torch.tensor([0, 1]), ["constant"]),
        (lambda logits: logits.flip(1), ["label_mismatch"]),
        (lambda logits: logits.where(logits[:, :1] > 0, torch.nan), ["non_finite"]),
        (lambda logits: logits.clamp(-1, 1), ["flat_scores"]),
        (lambda logits: torch.eye(2)[logits.argmax(1)], ["flat_scores"]),
        (
            lambda logits: (logits * 1e4).sin() * torch.tensor([1, 0]),
            ["chance_level", "label_mismatch"],
        ),
    ],
    ids=["random", "constant", "flipped", "nan", "clamped", "hard_labels", "chance"],
)
def test_model_with_unusable_scores_is_inconclusive(transform, checks, toy_threat):
    victim = tiny.FunctionVictim(lambda texts: transform(compute_polarity_logits(texts)))
    assert_inconclusive(evaluate_with_gate(victim, toy_threat, samples=20, queries=100), *checks)


def test_input_seeded_noise_is_inconclusive(toy_threat):
    def predict(texts):
        labels = ["good" in text or "fine" in text or "great" in text for text in texts]
        noise = [random.Random(text).uniform(0.1, 2) for text in texts]
        return torch.eye(2)[torch.tensor(labels).long()] * torch.tensor(noise)[:, None]

    report = evaluate_with_gate(tiny.FunctionVictim(predict), toy_threat, samples=20)
    assert "rough_scores" in {finding.check for finding in report.findings}
    assert report.gate.verdict != "pass"


def test_equal_scores_of_near_duplicates_are_not_flat_scores(toy_threat):
    rows = [
        (f"{example.input}{' ' * copy_index}", example.label)
        for example in list(CORPUS.splits["test"])[:6]
        for copy_index in range(3)
    ]
    corpus = replace(CORPUS, splits={"test": Split.from_inputs(*zip(*rows, strict=True))})
    labels = {tuple(text.split()): label for text, label in rows}

    def predict(texts):
        """Return logits that ignore spacing, and whose argmax is the nearest row's label."""
        logits = torch.zeros(len(texts), 2)
        for row, words in zip(logits, map(str.split, texts), strict=True):
            nearest_words = max(
                labels, key=lambda key: sum(map(str.__eq__, key, words, strict=False))
            )
            row[labels[nearest_words]] = 1 + list(labels).index(nearest_words)
        return logits

    report = evaluate_with_gate(tiny.FunctionVictim(predict), toy_threat, corpus, queries=5)
    assert len(report.outcomes["survived"]) > report.proven
    assert "flat_scores" not in {finding.check for finding in report.findings}


def test_constant_model_on_one_class_is_inconclusive(toy_threat):
    test_split = CORPUS.splits["test"]
    corpus = replace(CORPUS, splits={"test": test_split.select(test_split.labels == 1)})
    victim = tiny.FunctionVictim(lambda texts: torch.tensor([[0.0, len(text)] for text in texts]))
    assert_inconclusive(evaluate_with_gate(victim, toy_threat, corpus, samples=5), "constant")


@pytest.mark.parametrize("entries", ["", "very\treally\n"])
def test_lexicon_with_low_coverage_is_inconclusive(entries, toy_bert, tmp_path):
    (tmp_path / "lexicon.tsv").write_text(f"word\tcandidates\n{entries}")
    threat = WordThreat(language="en", lexicon=str(tmp_path / "lexicon.tsv"))
    assert_inconclusive(evaluate_with_gate(toy_bert, threat), "coverage")


def test_budget_of_one_query_is_inconclusive(toy_bert, toy_threat):
    assert_inconclusive(evaluate_with_gate(toy_bert, toy_threat, queries=1), "budget")
