"""The Lightning adapter of `AdversarialGenerator`."""

import math
import time
from collections.abc import MutableMapping, Sequence
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from robustify.attacks.base import Attack
from robustify.errors import UsageError
from robustify.runtime.distributed import DistributedContext
from robustify.threats.base import Threat
from robustify.training.generator import AdversarialGenerator
from robustify.victims.base import Victim

STORED_STATE_KEYS = ("attacked_row_count", "perturbed_row_count", "is_overfitted", "edit_histories")
"""The generator state that a checkpoint stores for each rank, as a tuple in this order."""


class AdversarialExamples(Callback):
    """Add adversarial examples, generated with the current weights, to each training batch.

    A batch is a list `[inputs, labels]` or a dictionary. Inputs are N raw texts, or [0, 1] pixels
    of shape `(N, C, H, W)`; labels are class indices of shape `(N,)`. A dictionary gains `sources`,
    the index of the row that each appended row was generated from. If it has `input_ids`, the
    texts are tokenized again.

    Args:
        attack: The search method.
        threat: The allowed perturbations. Several threats are assigned to the rows round-robin.
        victim: The model being trained, from `robustify.as_victim`. None uses the first `Victim`
            submodule of the `LightningModule`.
        keys: The keys of the inputs and the labels in a dictionary batch.
        queries: The query budget per attacked row; None uses the attack's default.
        share: The fraction of each batch that is attacked.
        keep_clean: Whether adversarial examples are appended, or replace their source rows.
        ramp: The fraction of the steps over which each threat's budget grows to its full value.
        precision: `"auto"` searches in bfloat16 where the hardware supports it; `32` never does.
        seed: The seed of the searches.

    Raises:
        UsageError: A parameter is invalid. During `fit`: the victim shares no parameter with the
            module, or a batch is malformed.
    """

    def __init__(
        self,
        attack: Attack,
        threat: Threat | Sequence[Threat],
        *,
        victim: Victim | None = None,
        keys: tuple[str, str] = ("inputs", "labels"),
        queries: int | None = None,
        share: float = 1.0,
        keep_clean: bool = True,
        ramp: float = 0.0,
        precision: str | int = "auto",
        seed: int = 0,
    ) -> None:
        self.generator = AdversarialGenerator(
            attack,
            threat,
            victim=victim,
            queries=queries,
            share=share,
            keep_clean=keep_clean,
            ramp=ramp,
            precision=precision,
            seed=seed,
        )
        self.victim = victim
        self.keys = keys

    @property
    def attack(self) -> Attack:
        """The search method."""
        return self.generator.attack

    def state_dict(self) -> dict[str, Any]:
        """Gather the generator state of all ranks. Every rank must call this."""
        state = self.generator.state_dict()
        rank_state = tuple(state[key] for key in STORED_STATE_KEYS)
        return {"processes": DistributedContext.get_current().all_gather(rank_state)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore this rank's generator state. Additional ranks reuse the stored states."""
        rank_states = state["processes"]
        rank_state = rank_states[DistributedContext.get_current().rank % len(rank_states)]
        stored_state = dict(zip(STORED_STATE_KEYS, rank_state, strict=True))
        self.generator.load_state_dict(self.generator.state_dict() | stored_state)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        victims = (module for module in pl_module.modules() if isinstance(module, Victim))
        victim = self.victim or next(victims, None)
        if victim is None or set(victim.parameters()).isdisjoint(pl_module.parameters()):
            raise UsageError(
                f"victim must share its parameters with {type(pl_module).__name__}. "
                "Pass victim=robustify.as_victim(module.model, ...) to AdversarialExamples."
            )
        self.generator.set_victim(victim.to(pl_module.device))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.generator.ramp:
            total_steps = trainer.estimated_stepping_batches
            # A run of unknown length has no schedule, so it uses the full budget from the start.
            self.generator.total_steps = int(total_steps) if 0 < total_steps < math.inf else 0

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._batch_start_time = time.perf_counter()
        input_key, label_key = self._get_batch_keys(batch)
        result = self.generator.attack_batch(
            batch[input_key],
            batch[label_key],
            step=trainer.global_step,
            batch_id=(trainer.current_epoch, batch_idx),
        )
        # Lightning ignores this hook's return value, so the batch is modified in place.
        batch[input_key], batch[label_key] = result.inputs, result.labels
        if isinstance(batch, MutableMapping):
            batch["sources"] = result.source_indices
            if "input_ids" in batch:
                batch.update(self.generator.victim.create_model_inputs(result.inputs))  # type: ignore[operator, union-attr]
        self._mean_query_count = result.mean_query_count
        self._attack_seconds = time.perf_counter() - self._batch_start_time

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        step_seconds = time.perf_counter() - self._batch_start_time
        metrics = {
            "attack/queries": self._mean_query_count,
            "attack/seconds": self._attack_seconds,
            "attack/time_share": self._attack_seconds / step_seconds,
        }
        pl_module.log_dict(metrics, batch_size=1)

    def _get_batch_keys(self, batch: Any) -> tuple[Any, Any]:
        if isinstance(batch, MutableMapping) and set(self.keys) <= batch.keys():
            return self.keys
        if isinstance(batch, list) and len(batch) == 2:
            return 0, 1
        description = (
            f"keys {list(batch)}" if isinstance(batch, MutableMapping) else type(batch).__name__
        )
        raise UsageError(
            "AdversarialExamples requires a list [inputs, labels] or a dictionary with "
            f"keys={self.keys}; got {description}. Change the collate function or `keys`."
        )
