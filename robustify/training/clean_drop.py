"""Measurement of the clean accuracy lost in hardening, and the `training.max_clean_drop` check."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from robustify.data.examples import Split
from robustify.evaluation.chunks import iterate_chunks
from robustify.evaluation.report import Finding, Report
from robustify.evaluation.statistics import compute_binomial_tail
from robustify.runtime.distributed import DistributedContext
from robustify.victims.base import Victim
from robustify.victims.oracle import open_oracle

SIGNIFICANCE_LEVEL = 0.05


def compute_correct_mask(
    victim: Victim, split: Split, distributed: DistributedContext
) -> np.ndarray:
    """Classify `split` in float32. Every rank must call this.

    Args:
        victim: The model.
        split: N rows whose inputs are not yet prepared.
        distributed: The process group that divides the rows.

    Returns:
        A mask of shape `(N,)` of the correctly classified rows.
    """
    shard_mask: list[bool] = []
    with open_oracle(victim, 32) as oracle:
        for examples in iterate_chunks(distributed.get_shard(split.map(victim.prepare_input))):
            logits = oracle.predict_float32([example.input for example in examples])
            labels = torch.tensor([example.label for example in examples])
            shard_mask += victim.decision_rule.is_correct(logits, labels).tolist()
    mask = np.empty(len(split), dtype=bool)
    for rank, rank_mask in enumerate(distributed.all_gather(shard_mask)):
        mask[rank :: distributed.world_size] = rank_mask
    return mask


@dataclass(frozen=True)
class AccuracyChange:
    """A paired comparison of clean predictions on the same rows, before and after hardening.

    Attributes:
        row_count: The number of rows.
        initial_correct_count: Rows that were correct before.
        regressed_count: Rows that were correct before and are incorrect after.
        improved_count: Rows that were incorrect before and are correct after.
    """

    row_count: int
    initial_correct_count: int
    regressed_count: int
    improved_count: int

    @classmethod
    def from_masks(cls, initial_mask: np.ndarray, final_mask: np.ndarray) -> Self:
        """Compare two masks of correctly classified rows, each of shape `(N,)`."""
        regressed_count, improved_count = (
            (initial_mask & ~final_mask).sum(),
            (~initial_mask & final_mask).sum(),
        )
        return cls(
            len(initial_mask), int(initial_mask.sum()), int(regressed_count), int(improved_count)
        )

    @property
    def initial_accuracy(self) -> float:
        return self.initial_correct_count / self.row_count

    @property
    def final_accuracy(self) -> float:
        correct_count = self.initial_correct_count - self.regressed_count + self.improved_count
        return correct_count / self.row_count

    @property
    def drop(self) -> float:
        """The decrease in accuracy; negative if accuracy increased."""
        return (self.regressed_count - self.improved_count) / self.row_count

    @property
    def is_significant_drop(self) -> bool:
        """Whether the one-sided exact McNemar test rejects that accuracy is unchanged."""
        changed_count = self.regressed_count + self.improved_count
        return compute_binomial_tail(self.regressed_count, changed_count) < SIGNIFICANCE_LEVEL


def is_limit_exceeded(
    max_clean_drop: float, validation_change: AccuracyChange, test_change: AccuracyChange
) -> bool:
    """Return whether the drop exceeds the limit on both splits, or on one with significance."""
    excessive_drops = [
        change for change in (validation_change, test_change) if change.drop > max_clean_drop
    ]
    return len(excessive_drops) == 2 or any(
        change.is_significant_drop for change in excessive_drops
    )


def enforce_max_clean_drop(
    report: Report,
    max_clean_drop: float,
    validation_change: AccuracyChange,
    test_change: AccuracyChange,
) -> Report:
    """Return `report` with a verdict that accounts for the clean accuracy lost in hardening.

    The verdict becomes `fail`, with or without a gate, if `is_limit_exceeded` holds. Any other
    excess may be sampling noise and is reported as a finding; on the test split it also makes the
    verdict `inconclusive`, so that the run cannot exit with status 0.

    Args:
        report: The evaluation of the hardened model.
        max_clean_drop: The allowed loss of accuracy, from 0 to 1.
        validation_change: The change on the validation rows that selected the checkpoint.
        test_change: The change on the whole test split.

    Returns:
        A new report, or `report` itself if both splits are within the limit.
    """
    changes = {"validation": validation_change, "test": test_change}
    excessive_drops = {
        name: change for name, change in changes.items() if change.drop > max_clean_drop
    }
    if not excessive_drops:
        return report
    descriptions = [
        f"from {change.initial_accuracy:.1%} to {change.final_accuracy:.1%} on "
        f"{change.row_count} {name} rows"
        for name, change in excessive_drops.items()
    ]
    message = (
        f"Clean accuracy decreased {' and '.join(descriptions)}, by more than "
        f"training.max_clean_drop={max_clean_drop:g}."
    )
    gate = report.gate
    thresholds = gate.thresholds | {"max_clean_drop": max_clean_drop}
    if is_limit_exceeded(max_clean_drop, validation_change, test_change):
        message += (
            " Lower training.learning_rate, training.blend or training.adversarial_share, "
            "or increase the limit."
        )
        previous_reasons = [] if gate.verdict == "pass" else gate.reasons
        reasons = [message, *previous_reasons]
        gate = replace(gate, verdict="fail", reasons=reasons, thresholds=thresholds)
        return replace(report, gate=gate)
    message += (
        " The drop is not statistically significant, and the other split is within the limit. "
        "Use more rows to distinguish it from sampling noise."
    )
    if gate.verdict in ("pass", "unset") and "test" in excessive_drops:
        gate = replace(gate, verdict="inconclusive", reasons=[message], thresholds=thresholds)
    findings = [*report.findings, Finding("clean_drop", "note", message)]
    return replace(report, gate=gate, findings=findings)
