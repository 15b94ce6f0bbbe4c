"""Batching of encoded texts: grouping by length, padding and masks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from robustify.runtime.precision import autocast

type EncodedText = tuple[Any, ...]
"""A tokenized text, with one item for each position."""

MAX_BATCH_POSITIONS = {"cpu": 2048, "cuda": 32768}
"""By device type, the maximum of rows times padded length in an inference batch."""


class BatchClassifier(ABC):
    """A forward pass at one precision, with the rules for which rows may share a batch.

    By default, rows are padded on the right and any rows may share a batch.
    """

    device: torch.device

    @abstractmethod
    def __call__(self, batch: Sequence[EncodedText]) -> Tensor:
        """Return logits of shape `(N, C)` for `N` rows from one group of `group_rows`."""

    def create_mask(self, batch: Sequence[EncodedText]) -> Tensor:
        """Return the mask, shape `(N, L)`, of the positions of `batch` that are not padding."""
        return create_length_mask(batch, self.device)

    def group_rows(self, encoded: Sequence[EncodedText]) -> list[list[int]]:
        """Partition the indices of `encoded` into groups that may share a forward pass."""
        groups: dict[Hashable, list[int]] = {}
        for index, row in enumerate(encoded):
            groups.setdefault(self._get_group_key(index, row), []).append(index)
        return list(groups.values())

    def create_batches(
        self, encoded: Sequence[EncodedText], size_factor: int = 1
    ) -> list[list[int]]:
        """Partition the indices of `encoded` into batches of similar length and bounded size.

        Args:
            encoded: The encoded texts.
            size_factor: A multiplier for `MAX_BATCH_POSITIONS`.

        Returns:
            For each batch, its indices into `encoded`.
        """
        max_positions = size_factor * get_max_batch_positions(self.device)
        batches: list[list[int]] = []
        for group in self.group_rows(encoded):
            batch: list[int] = []
            for index in sorted(group, key=lambda index: len(encoded[index])):
                if batch and (len(batch) + 1) * len(encoded[index]) > max_positions:
                    batches.append(batch)
                    batch = []
                batch.append(index)
            batches.append(batch)
        return batches

    def _get_group_key(self, index: int, row: EncodedText) -> Hashable:
        return None


@dataclass
class AutocastClassifier(BatchClassifier):
    """Run `classify`, whose logits do not depend on padding, in bfloat16 or float32."""

    classify: Callable[[Sequence[EncodedText]], Tensor]
    device: torch.device
    low_precision: bool

    def __call__(self, batch: Sequence[EncodedText]) -> Tensor:
        with autocast(self.device, self.low_precision):
            return self.classify(batch)


def get_max_batch_positions(device: torch.device) -> int:
    """Return the entry of `MAX_BATCH_POSITIONS` for `device`; the CPU's is the default."""
    return MAX_BATCH_POSITIONS.get(device.type, MAX_BATCH_POSITIONS["cpu"])


def create_length_mask(batch: Sequence[EncodedText], device: torch.device) -> Tensor:
    """Return the mask, shape `(N, L)`, of the non-padding positions of a right-padded `batch`."""
    lengths = list(map(len, batch))
    return torch.arange(max(lengths), device=device) < torch.tensor(lengths, device=device)[:, None]


def pad_rows(values: Tensor, mask: Tensor, fill_value: float = 0) -> Tensor:
    """Scatter concatenated `values`, shape `(P, ...)`, into padded rows of shape `(N, L, ...)`."""
    rows = values.new_full((*mask.shape, *values.shape[1:]), fill_value)
    rows[mask] = values
    return rows


def classify_batches(
    classify: Callable[[Sequence[EncodedText]], Tensor],
    encoded: Sequence[EncodedText],
    batches: Sequence[Sequence[int]],
) -> Tensor:
    """Apply `classify` to each of `batches`, and return the logits in the order of `encoded`."""
    logits = torch.cat([classify([encoded[index] for index in batch]) for batch in batches])
    return logits[torch.tensor([index for batch in batches for index in batch]).argsort()]
