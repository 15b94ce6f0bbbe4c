"""The `LightningModule` that trains a victim."""

from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from robustify.runtime.batch_splitting import BatchSplitter
from robustify.training.config import TrainingConfig
from robustify.training.objectives import compute_consistency_loss, compute_embedding_noise_loss
from robustify.victims.base import Victim

LEARNING_RATE_WARMUP_FRACTION = 0.06
"""The fraction of the steps in the learning rate warm-up, before the linear decay to 0."""


class Classifier(LightningModule):
    """Train a victim with AdamW on the objective that `training_config` defines.

    Args:
        victim: The model.
        training_config: The hyperparameters.
        phase: The prefix of the logged metrics.
    """

    def __init__(
        self, victim: Victim, training_config: TrainingConfig, phase: str = "train"
    ) -> None:
        super().__init__()
        self.victim = victim
        self.training_config = training_config
        self.phase = phase
        self.batch_splitter = BatchSplitter()
        self._last_row_count = 0
        self.train()  # pretrained models load in eval mode, and Lightning does not change the mode

    def training_step(self, batch: dict[str, Any]) -> Tensor:
        config = self.training_config
        inputs, labels, source_indices = batch["inputs"], batch["labels"], batch.get("sources", [])
        logits = self._compute_logits(inputs).float()
        loss = functional.cross_entropy(logits, labels)
        if len(source_indices) and config.consistency:
            loss += config.consistency * compute_consistency_loss(
                logits[source_indices], logits[-len(source_indices) :]
            )
        if config.embedding_noise:
            noise_loss = compute_embedding_noise_loss(
                self.victim, inputs, labels, config.embedding_noise, config.embedding_steps
            )
            loss = (loss + config.embedding_steps * noise_loss) / (config.embedding_steps + 1)
        if not loss.isfinite():
            raise FloatingPointError(
                f"The loss is not finite at training.learning_rate={config.learning_rate:g}. "
                "Lower training.learning_rate."
            )
        self.log(f"{self.phase}/loss", loss, prog_bar=True, batch_size=len(labels))
        for name, value in self._compute_metrics(batch, logits).items():
            self.log(f"{self.phase}/{name}", value, batch_size=len(labels))
        return loss

    def _compute_metrics(self, batch: dict[str, Any], logits: Tensor) -> dict[str, Tensor]:
        is_correct = self.victim.decision_rule.is_correct(logits, batch["labels"]).float()
        if "sources" in batch and not self.training_config.keep_clean:
            return {"adversarial_accuracy": is_correct.mean()}
        source_indices = batch.get("sources", [])
        clean_row_count = len(is_correct) - len(source_indices)
        metrics = {"accuracy": is_correct[:clean_row_count].mean()}
        if len(source_indices):
            is_source_correct = is_correct[source_indices]
            is_adversarial_correct = is_correct[clean_row_count:]
            metrics["adversarial_accuracy"] = is_adversarial_correct.mean()
            if correct_source_count := is_source_correct.sum():
                success_count = (is_source_correct * (1 - is_adversarial_correct)).sum()
                metrics["attack_success"] = success_count / correct_source_count
        return metrics

    def _compute_logits(self, inputs: Any) -> Tensor:
        """Run a batch that does not fit in memory in slices, with activation checkpointing."""
        self._last_row_count = len(inputs)

        def forward_slice(rows: slice) -> Tensor:
            if rows.stop - rows.start == len(inputs):
                return self.victim(inputs)
            return checkpoint(self.victim, inputs[rows], use_reentrant=False)

        return torch.cat(self.batch_splitter.map(forward_slice, len(inputs)))

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        # A failed backward pass cannot be retried with gradient accumulation or several ranks.
        is_retryable = self.trainer.world_size == self.trainer.accumulate_grad_batches == 1
        while True:
            try:
                return super().optimizer_step(*args, **kwargs)
            except (RuntimeError, MemoryError) as error:
                if not is_retryable:
                    raise
                failed_row_count = min(self._last_row_count, self.batch_splitter.batch_size_limit)
                self.batch_splitter.reduce_limit(error, failed_row_count)

    def configure_optimizers(self) -> Any:
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        parameter_groups: list[dict[str, Any]] = [
            {"params": [weight for weight in weights if weight.ndim > 1]},
            {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0},
        ]
        # A fused optimizer unscales gradients inside its step, which runs after clipping.
        has_loss_scaling = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        optimizer = torch.optim.AdamW(
            parameter_groups,
            lr=self.training_config.learning_rate,
            weight_decay=self.training_config.weight_decay,
            fused=self.device.type in ("cpu", "cuda") and not has_loss_scaling,
        )
        total_steps = max(self.trainer.estimated_stepping_batches, 1)

        def compute_learning_rate_factor(step: int) -> float:
            warmup_factor = min((step + 1) / (LEARNING_RATE_WARMUP_FRACTION * total_steps), 1.0)
            return warmup_factor * max(1 - step / total_steps, 0)

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_learning_rate_factor)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        # Lightning rejects clipping for a fused optimizer even in bf16, which has no loss scaling.
        if gradient_clip_val and gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        elif gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)
