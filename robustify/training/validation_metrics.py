"""Clean and robust accuracy of a checkpoint on the validation split."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robustify.attacks.suite import create_auto_suite
from robustify.data.examples import Split
from robustify.evaluation.cascade import Cascade
from robustify.evaluation.chunks import iterate_chunks
from robustify.evaluation.plan import Plan
from robustify.runtime.distributed import DistributedContext
from robustify.threats.base import Threat
from robustify.training.clean_drop import AccuracyChange, compute_correct_mask
from robustify.training.config import TrainingConfig
from robustify.victims.base import Victim
from robustify.victims.oracle import Oracle, open_oracle

MAX_CLEAN_SAMPLE_COUNT = 2000
RARE_CLASS_RATIO = 0.5
"""A class is rare if it has fewer rows than this fraction of the largest class."""


@dataclass(frozen=True, kw_only=True)
class ValidationMetrics:
    """The validation results of one checkpoint.

    Attributes:
        step: The number of optimizer steps taken.
        clean_change: Clean predictions compared with those before hardening.
        rare_class_recall_loss: The largest relative loss of clean recall in any rare class.
        robust_accuracy: Accuracy under attack, with classes weighted by their frequency.
        balanced_robust_accuracy: Accuracy under attack, with classes weighted equally.
        attack_success_rate: The fraction of correctly classified rows attacked successfully.
    """

    step: int
    clean_change: AccuracyChange
    rare_class_recall_loss: float
    robust_accuracy: float
    balanced_robust_accuracy: float
    attack_success_rate: float


class Validator:
    """Measure checkpoints against the weights that `victim` has when this object is created.

    Every rank must make the same calls.

    Args:
        victim: The model, before hardening modifies it.
        split: The validation split.
        threats: The threats, whose robust accuracies are averaged.
        training_config: Provides `validation_samples` and `validation_queries`.
        precision: The precision of the attack's search.
        seed: The seed of the samples and the attack.
        distributed: The process group across which the rows are sharded.
    """

    def __init__(
        self,
        victim: Victim,
        split: Split,
        threats: Sequence[Threat],
        training_config: TrainingConfig,
        precision: str | int,
        seed: int,
        distributed: DistributedContext,
    ) -> None:
        self.victim = victim
        self.threats = threats
        self.query_budget = training_config.validation_queries
        self.precision = precision
        self.seed = seed
        self.distributed = distributed
        self.class_sizes = np.bincount(split.labels)
        self.clean_sample = split.sample(MAX_CLEAN_SAMPLE_COUNT, seed)
        self.attack_sample = _sample_classes_equally(
            split, training_config.validation_samples, seed
        )
        self.initial_correct_mask = compute_correct_mask(victim, self.clean_sample, distributed)

    def measure_checkpoint(self, step: int) -> ValidationMetrics:
        """Return the metrics of the victim's current weights."""
        self.distributed.broadcast_buffers(self.victim)
        correct_mask = compute_correct_mask(self.victim, self.clean_sample, self.distributed)
        with open_oracle(self.victim, self.precision) as oracle:
            shard_counts = sum(
                (self._count_statuses(oracle, threat) for threat in self.threats),
                Counter[tuple[int, str]](),
            )
        status_counts = sum(self.distributed.all_gather(shard_counts), Counter[tuple[int, str]]())
        labels, sample_sizes = np.unique(self.attack_sample.labels, return_counts=True)
        robust_rates, attacked_rates = (
            np.array([status_counts[label, status] for label in labels.tolist()])
            / (sample_sizes * len(self.threats))
            for status in ("survived", "broken")
        )
        class_weights = self.class_sizes[labels] / self.class_sizes[labels].sum()
        correct_rate = float(class_weights @ (robust_rates + attacked_rates))
        return ValidationMetrics(
            step=step,
            clean_change=AccuracyChange.from_masks(self.initial_correct_mask, correct_mask),
            rare_class_recall_loss=self._compute_rare_class_recall_loss(correct_mask),
            robust_accuracy=float(class_weights @ robust_rates),
            balanced_robust_accuracy=float(robust_rates.mean()),
            attack_success_rate=float(class_weights @ attacked_rates) / (correct_rate or 1),
        )

    def _count_statuses(self, oracle: Oracle, threat: Threat) -> Counter[tuple[int, str]]:
        """Attack this rank's rows, and count them by `(label, status)`."""
        attack = create_auto_suite(self.victim, threat).primary_attack
        plan = Plan([(attack, self.query_budget)], self.query_budget)
        cascade = Cascade(oracle, threat, plan, self.seed)
        shard = self.distributed.get_shard(self.attack_sample.map(self.victim.prepare_input))
        status_counts = Counter[tuple[int, str]]()
        for examples in iterate_chunks(shard):
            logits = oracle.predict_fast([example.input for example in examples])
            entries = cascade.evaluate_examples(examples, logits)
            status_counts.update((entry.result.label, entry.result.status) for entry in entries)
        return status_counts

    def _compute_rare_class_recall_loss(self, correct_mask: np.ndarray) -> float:
        initial_counts, current_counts = (
            np.bincount(self.clean_sample.labels[mask], minlength=len(self.class_sizes))
            for mask in (self.initial_correct_mask, correct_mask)
        )
        # One additional error per class is tolerated as sampling noise in very small classes.
        losses = (initial_counts - current_counts - 1) / np.maximum(initial_counts, 1)
        is_rare = self.class_sizes < RARE_CLASS_RATIO * self.class_sizes.max()
        return float(losses[is_rare].max(initial=0.0))


def _sample_classes_equally(split: Split, sample_size: int, seed: int) -> Split:
    """Return a seeded sample with an equal row count per class, capped at the class size."""
    order = split.compute_stratified_order(seed)
    labels = split.labels[order]
    index_in_class = np.empty(len(order), dtype=np.int64)
    for label in np.unique(labels):
        is_member = labels == label
        index_in_class[is_member] = np.arange(is_member.sum())
    return split.select(np.sort(order[np.argsort(index_in_class, kind="stable")[:sample_size]]))
