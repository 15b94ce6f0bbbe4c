"""Selection of the checkpoint to export, by its validation metrics."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from robustify.training.clean_drop import AccuracyChange
from robustify.training.validation_metrics import ValidationMetrics, Validator

RECALL_LOSS_BIN_WIDTH = 1 / 3
"""Rare-class recall losses are compared in bins, so that noise does not override robustness."""


def select_checkpoint(
    history: Sequence[ValidationMetrics], max_clean_drop: float | None, tolerance: float
) -> ValidationMetrics:
    """Return the best checkpoint. An entry appended to `history` replaces it or has no effect.

    Checkpoints are ranked by the clean accuracy lost beyond `max_clean_drop`, then by the recall
    lost in a rare class, then by the lower of overall and class-balanced robust accuracy.

    Args:
        history: The checkpoints in step order.
        max_clean_drop: The allowed loss of clean accuracy; None allows any.
        tolerance: The robust accuracy by which an earlier checkpoint must exceed a later one.

    Returns:
        An element of `history`.
    """

    def compute_clean_penalty(metrics: ValidationMetrics) -> tuple[float, int]:
        drop_limit = math.inf if max_clean_drop is None else max_clean_drop
        excess_drop = max(metrics.clean_change.drop - drop_limit, 0.0)
        return excess_drop, int(metrics.rare_class_recall_loss / RECALL_LOSS_BIN_WIDTH)

    def compute_robustness(metrics: ValidationMetrics) -> float:
        return min(metrics.robust_accuracy, metrics.balanced_robust_accuracy)

    min_penalty = min(map(compute_clean_penalty, history))
    candidates = [metrics for metrics in history if compute_clean_penalty(metrics) == min_penalty]
    threshold = max(map(compute_robustness, candidates)) - tolerance
    return [metrics for metrics in candidates if compute_robustness(metrics) >= threshold][-1]


class BestCheckpoint(Callback):
    """Validate at even intervals, and load the best weights into the victim when training ends.

    Args:
        validator: Measures the checkpoints of its victim.
        validation_count: The number of validations; the last is at the end of training.
        max_clean_drop: The allowed loss of clean accuracy; None allows any.
    """

    def __init__(
        self, validator: Validator, validation_count: int, max_clean_drop: float | None
    ) -> None:
        self.validator = validator
        self.validation_count = validation_count
        self.max_clean_drop = max_clean_drop
        self.history: list[ValidationMetrics] = []
        self._best_weights: dict[str, Tensor] = {}

    @property
    def best_metrics(self) -> ValidationMetrics:
        """The metrics of the best checkpoint so far."""
        max_standard_error = 0.5 / math.sqrt(len(self.validator.attack_sample))
        return select_checkpoint(self.history, self.max_clean_drop, max_standard_error)

    def describe_selection(self) -> str:
        """Return a sentence for the report about the selected checkpoint."""
        metrics = self.best_metrics
        message = (
            f"Selected the checkpoint of step {metrics.step} of {self.history[-1].step}: on "
            f"validation, {metrics.clean_change.final_accuracy:.1%} clean accuracy and "
            f"{metrics.robust_accuracy:.1%} robust accuracy at "
            f"training.validation_queries={self.validator.query_budget}."
        )
        if self.max_clean_drop is not None and metrics.clean_change.drop > self.max_clean_drop:
            message += " No checkpoint stayed within training.max_clean_drop."
        return message

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(map(asdict, self.history)), "weights": self._best_weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history = [
            ValidationMetrics(**fields | {"clean_change": AccuracyChange(**fields["clean_change"])})
            for fields in state["history"]
        ]
        self._best_weights = state["weights"]

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        total_steps = trainer.estimated_stepping_batches
        if trainer.global_step >= (len(self.history) + 1) * total_steps / self.validation_count:
            self._validate_checkpoint(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validate_checkpoint(trainer)
        self.validator.victim.load_state_dict(self._best_weights)
        self._best_weights = {}

    def _validate_checkpoint(self, trainer: Trainer) -> None:
        if self.history and self.history[-1].step == trainer.global_step:
            return
        metrics = self.validator.measure_checkpoint(trainer.global_step)
        self.history.append(metrics)
        if self.best_metrics is metrics:
            self._best_weights = {
                name: tensor.to("cpu", copy=True)
                for name, tensor in self.validator.victim.state_dict().items()
            }
        logged_values = {
            "val/clean_accuracy": metrics.clean_change.final_accuracy,
            "val/robust_accuracy": metrics.robust_accuracy,
            "val/attack_success": metrics.attack_success_rate,
        }
        trainer.progress_bar_metrics.update(logged_values)
        for logger in trainer.loggers:
            logger.log_metrics(logged_values, step=trainer.global_step)
