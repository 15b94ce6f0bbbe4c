"""On-the-fly generation of adversarial training batches, independent of any training framework."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from robustify.attacks.base import Attack
from robustify.attacks.runner import run_attack
from robustify.attacks.state import AttackState
from robustify.attacks.text.edit_history import EditHistory
from robustify.data.examples import Example
from robustify.errors import UsageError
from robustify.runtime.distributed import DistributedContext
from robustify.threats.base import Threat
from robustify.training.catastrophic_overfitting import OverfittingGuard, Proposals
from robustify.validation import (
    NonNegativeFloat,
    PositiveFraction,
    PositiveInt,
    validate_instances,
    validate_value,
)
from robustify.victims.base import Victim
from robustify.victims.oracle import Oracle, open_oracle

SAMPLE_DENSITY = 0.25
"""A training search makes few queries, so it needs only part of a sampled threat's options."""


@dataclass(frozen=True)
class AdversarialBatch:
    """A batch of N rows to which K adversarial examples were appended.

    Attributes:
        inputs: A list of N + K texts, or pixels of shape `(N + K, C, H, W)`.
        labels: Class indices of shape `(N + K,)`.
        source_indices: The row that each appended row was generated from, shape `(K,)`. K is 0
            if `keep_clean` is false.
        mean_query_count: The mean number of queries per attacked row.
    """

    inputs: Any
    labels: Tensor
    source_indices: Tensor
    mean_query_count: float


class AdversarialGenerator:
    """Attack training batches with the model's current weights, in any training loop.

    Each attacked row yields its lowest-margin perturbation, whether or not it is misclassified.
    The model's training mode, its gradients and the global random state are left unchanged.

    Args:
        attack: The search method.
        threat: The allowed perturbations. Several threats are assigned to the rows round-robin.
        victim: The model being trained, from `robustify.as_victim`. If None, call `set_victim`
            before the first batch.
        queries: The query budget per attacked row; None uses the attack's default.
        share: The fraction of each batch that is attacked, starting at its first row.
        keep_clean: Whether adversarial examples are appended, or replace their source rows.
        ramp: The fraction of `total_steps` over which each threat's budget grows to its full value.
        total_steps: The number of batches in the whole run. Required if `ramp` is above 0.
        precision: `"auto"` searches in bfloat16 where the hardware supports it; `32` never does.
        seed: The seed of the searches.

    Raises:
        UsageError: A parameter is invalid, or `attack` does not support `victim` or `threat`.

    Example:
        >>> generator = AdversarialGenerator(Isma(), EvasionThreat(language="en"), victim=victim)
        >>> for texts, labels in loader:
        ...     texts, labels = generator.generate_batch(texts, labels)
    """

    def __init__(
        self,
        attack: Attack,
        threat: Threat | Sequence[Threat],
        *,
        victim: Victim | None = None,
        queries: int | None = None,
        share: float = 1.0,
        keep_clean: bool = True,
        ramp: float = 0.0,
        total_steps: int | None = None,
        precision: str | int = "auto",
        seed: int = 0,
    ) -> None:
        if not isinstance(attack, Attack):
            raise UsageError(f"attack must be an Attack instance such as Isma(); got {attack!r}.")
        self.attack = attack
        self.threats: list[Threat] = validate_instances("threat", threat, Threat)
        self.queries = validate_value("queries", queries, PositiveInt | None)
        self.share = validate_value("share", share, PositiveFraction)
        self.keep_clean = validate_value("keep_clean", keep_clean, bool)
        self.ramp = validate_value("ramp", ramp, NonNegativeFloat)
        self.total_steps = validate_value("total_steps", total_steps, PositiveInt | None)
        self.precision = precision
        self.seed = validate_value("seed", seed, int)
        self.victim: Victim | None = None
        self.batch_count = self.attacked_row_count = self.perturbed_row_count = 0
        self.edit_histories = [EditHistory() for _ in self.threats]
        self.overfitting_guard = OverfittingGuard(attack)
        if victim is not None:
            self.set_victim(victim)

    def set_victim(self, victim: Victim) -> None:
        """Set the model to attack.

        Args:
            victim: The model being trained, from `robustify.as_victim`.

        Raises:
            UsageError: `victim` is not a `Victim`, or the attack does not support it or a threat.
        """
        if not isinstance(victim, Victim):
            raise UsageError(
                f"victim must be a Victim; got {type(victim).__name__}. "
                "Pass victim=robustify.as_victim(model, ...)."
            )
        for threat in self.threats:
            self.attack.validate_compatibility(victim, threat)
        self.victim = victim

    def generate_batch(self, inputs: Any, labels: Tensor | Sequence[int]) -> tuple[Any, Tensor]:
        """Return the batch together with its adversarial examples. The arguments are not modified.

        Args:
            inputs: N texts (a tuple for each text pair), or [0, 1] pixels of shape `(N, C, H, W)`.
            labels: Class indices of shape `(N,)`.

        Returns:
            `(inputs, labels)` with N + K rows: the N original rows, then K adversarial examples.
            If `keep_clean` is false, the adversarial examples replace their source rows.

        Raises:
            UsageError: The batch is malformed, `victim` is not set, or `ramp` lacks `total_steps`.
        """
        batch = self.attack_batch(inputs, labels)
        return batch.inputs, batch.labels

    def attack_batch(
        self,
        inputs: Any,
        labels: Tensor | Sequence[int],
        *,
        step: int | None = None,
        batch_id: tuple[int, ...] | None = None,
    ) -> AdversarialBatch:
        """Generate a batch as `generate_batch` does, for a framework that tracks its own position.

        Args:
            inputs: As for `generate_batch`.
            labels: As for `generate_batch`.
            step: The position in the `ramp` schedule; None uses the number of previous batches.
            batch_id: Integers that identify the batch and seed its search, such as the epoch and
                the batch index; None uses the number of previous batches.

        Returns:
            The batch, with the source row of each adversarial example and the query count.

        Raises:
            UsageError: As for `generate_batch`.
        """
        if (victim := self.victim) is None:
            raise UsageError("victim is not set. Pass victim=robustify.as_victim(model, ...).")
        labels = _validate_labels(labels, len(victim.label_names))
        _validate_inputs(inputs, len(labels), victim)
        step = self.batch_count if step is None else step
        rank = DistributedContext.get_current().rank
        # Hashes of integers, unlike those of strings, are equal in every process.
        seed = hash((self.seed, rank, *(batch_id or (self.batch_count,)))) % 2**32
        rows = list(victim.collate(inputs))
        attacked_labels = labels[: math.ceil(self.share * len(rows))].long().tolist()
        examples = [
            Example(index, rows[index], label) for index, label in enumerate(attacked_labels)
        ]
        with open_oracle(victim, self.precision) as oracle:
            search = partial(self._search_threats, oracle, examples, step, seed)
            proposals = self.overfitting_guard.run_search(search, oracle, step)
        perturbed_rows = {
            state.example.id: proposal
            for state, proposal in proposals.items()
            if proposal is not None
        }
        self.batch_count += 1
        self.attacked_row_count += len(examples)
        self.perturbed_row_count += len(perturbed_rows)
        if self.keep_clean:
            rows += perturbed_rows.values()
        else:
            rows = [perturbed_rows.get(index, row) for index, row in enumerate(rows)]
        source_indices = labels.new_tensor(
            list(perturbed_rows) if self.keep_clean else [], dtype=torch.long
        )
        return AdversarialBatch(
            inputs=victim.collate(rows),
            labels=torch.cat([labels, labels[source_indices]]),
            source_indices=source_indices,
            mean_query_count=sum(state.budget.used for state in proposals) / len(examples),
        )

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of this rank's state, which `torch.load(weights_only=True)` can read."""
        return {
            "batch_count": self.batch_count,
            "attacked_row_count": self.attacked_row_count,
            "perturbed_row_count": self.perturbed_row_count,
            "is_overfitted": self.overfitting_guard.is_overfitted,
            "edit_histories": [_copy_values(vars(history)) for history in self.edit_histories],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the generator's position and warm-start state.

        Args:
            state: The result of `state_dict`.

        Raises:
            UsageError: `state` was saved with a different number of threats.
        """
        if (threat_count := len(state["edit_histories"])) != len(self.threats):
            raise UsageError(
                f"The saved state is for {threat_count} threat(s), but threat has "
                f"{len(self.threats)}. Resume with the same threats."
            )
        self.batch_count = state["batch_count"]
        self.attacked_row_count = state["attacked_row_count"]
        self.perturbed_row_count = state["perturbed_row_count"]
        self.overfitting_guard.is_overfitted = state["is_overfitted"]
        self.edit_histories = [
            EditHistory(**_copy_values(history)) for history in state["edit_histories"]
        ]

    def _compute_budget_scale(self, step: int) -> float:
        if not self.ramp:
            return 1.0
        if self.total_steps is None:
            raise UsageError(
                f"ramp={self.ramp:g} is a fraction of total_steps, which is not set. "
                "Pass total_steps, or set ramp=0."
            )
        ramp_steps = self.ramp * self.total_steps
        return (step + 1) / ramp_steps if step + 1 < ramp_steps else 1.0

    def _search_threats(
        self, oracle: Oracle, examples: list[Example], step: int, seed: int, attack: Attack
    ) -> Proposals:
        threat_count, budget_scale = len(self.threats), self._compute_budget_scale(step)
        proposals: Proposals = {}
        for index, threat in enumerate(self.threats):
            if budget_scale < 1:
                threat = threat.scale_budget(budget_scale)
            threat = threat.resample(seed, SAMPLE_DENSITY)
            query_budget = self.queries or attack.get_default_query_budget(threat)
            history = self.edit_histories[index]
            states = [
                AttackState(
                    example, seed, training=True, query_limit=query_budget, edit_history=history
                )
                for example in examples[(index + step) % threat_count :: threat_count]
            ]
            proposals.update(zip(states, run_attack(attack, oracle, threat, states), strict=True))
        return proposals


def _copy_values(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: copy(value) for key, value in mapping.items()}


def _validate_labels(labels: Any, class_count: int) -> Tensor:
    """Return `labels` as a tensor. Its dtype is kept, because the caller's loss depends on it."""
    expectation = f"labels must be one or more class indices from 0 to {class_count - 1}"
    try:
        tensor = torch.as_tensor(labels)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{expectation}; got {labels!r:.80}.") from error
    indices = tensor.long()
    is_class_index = (indices == tensor) & (indices >= 0) & (indices < class_count)
    if tensor.ndim != 1 or not len(tensor) or not is_class_index.all():
        raise UsageError(f"{expectation}; got {tensor.tolist()!r:.80}.")
    return tensor


def _validate_inputs(inputs: Any, label_count: int, victim: Victim) -> None:
    if victim.modality == "text":
        is_sequence = isinstance(inputs, list | tuple)
        if not is_sequence or not all(isinstance(text, str | tuple) for text in inputs):
            raise UsageError(
                f"inputs must be a list of raw texts or text-pair tuples; got {inputs!r:.80}. "
                "Keep the untokenized texts in the batch."
            )
    elif not isinstance(inputs, Tensor) or inputs.ndim != 4:
        description = tuple(inputs.shape) if isinstance(inputs, Tensor) else type(inputs).__name__
        raise UsageError(f"inputs must be a tensor of shape (N, C, H, W); got {description}.")
    elif not ((inputs >= 0) & (inputs <= 1)).all():
        raise UsageError(
            f"inputs must be pixels in [0, 1]; got values from {inputs.min():g} to "
            f"{inputs.max():g}. Move normalization into the model."
        )
    if len(inputs) != label_count:
        raise UsageError(
            f"The batch has {len(inputs)} inputs and {label_count} labels. "
            "Collate text pairs as a list with a tuple for each row."
        )
