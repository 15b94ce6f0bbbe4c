"""Validation metrics and the selection of the exported checkpoint."""

from dataclasses import replace

import pytest
import torch

from robustify.data.examples import Split
from robustify.runtime.distributed import DistributedContext
from robustify.training.clean_drop import AccuracyChange
from robustify.training.selection import select_checkpoint
from robustify.training.validation_metrics import ValidationMetrics, Validator
from tests import tiny


def create_metrics(step, regressed_count, robust_accuracy):
    return ValidationMetrics(
        step=step,
        clean_change=AccuracyChange(100, 100, regressed_count, 0),
        rare_class_recall_loss=0.0,
        robust_accuracy=robust_accuracy,
        balanced_robust_accuracy=robust_accuracy,
        attack_success_rate=0.0,
    )


@pytest.mark.parametrize(
    ("checkpoints", "expected_step"),
    [
        pytest.param([(2, 0.3), (3, 0.9)], 0, id="within limit"),
        pytest.param([(9, 0.9), (3, 0.3), (5, 0.9)], 1, id="smallest excess"),
        pytest.param([(0, 0.6), (0, 0.56), (0, 0.52)], 1, id="last within tolerance"),
    ],
)
def test_selection_ranks_clean_drop_before_robustness(checkpoints, expected_step):
    history = [create_metrics(step, *values) for step, values in enumerate(checkpoints)]
    assert select_checkpoint(history, max_clean_drop=0.02, tolerance=0.05).step == expected_step


def test_hardening_loads_weights_of_selected_checkpoint(toy_bert, hardening_factory, monkeypatch):
    scripted_values, weight_hashes = iter([(0, 0.1), (0, 0.6), (50, 0.9), (0, 0.2)]), {}

    def measure_checkpoint(validator, step):
        weight_hashes[step] = validator.victim.compute_weights_hash()
        return create_metrics(step, *next(scripted_values))

    monkeypatch.setattr(Validator, "measure_checkpoint", measure_checkpoint)
    hardening = hardening_factory(toy_bert, {"validations": 4}, {"max_steps": 8})
    (finding,) = hardening.run_hardening().findings
    assert list(weight_hashes) == [2, 4, 6, 8]
    assert "step 4 of 8" in finding.message
    assert toy_bert.compute_weights_hash() == weight_hashes[4] != weight_hashes[8]


def test_selection_avoids_checkpoint_that_ignores_rare_class(toy_threat, training_config):
    keywords = {"good"}

    def score_keywords(texts):
        return torch.tensor([[0.5, float(bool(keywords & set(text.split())))] for text in texts])

    # 2% of the rows are positive, so a constant model is within max_clean_drop.
    split = Split.from_inputs(["the film"] * 196 + ["the good"] * 4, [0] * 196 + [1] * 4)
    config = replace(training_config, validation_samples=10)
    victim = tiny.FunctionVictim(score_keywords)
    validator = Validator(victim, split, [toy_threat], config, 32, 0, DistributedContext())
    keywords.add("movie")  # a substitute of "film", which makes every negative row attackable
    vulnerable_metrics = validator.measure_checkpoint(1)
    keywords.clear()
    constant_metrics = validator.measure_checkpoint(2)
    assert (validator.attack_sample.labels == 1).sum() == 4
    assert vulnerable_metrics.robust_accuracy == 0
    assert (constant_metrics.robust_accuracy, constant_metrics.balanced_robust_accuracy) == (
        0.98,
        0.5,
    )
    assert (
        select_checkpoint([vulnerable_metrics, constant_metrics], 0.02, tolerance=0.05)
        is vulnerable_metrics
    )
