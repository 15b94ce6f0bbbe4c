"""Training batches that depend only on the seed, the rank and the batch index."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from robustify.data.examples import Example, Split
from robustify.runtime.distributed import DistributedContext
from robustify.training.augmentation import augment_images
from robustify.training.config import TrainingConfig
from robustify.victims.base import Victim

MAX_CACHED_PIXEL_VALUES = 2**26
"""The size of the decoded-image cache: 256 MB of float32."""


class BatchLoader:
    """An infinite stream of batches, reshuffled after each pass over `split`.

    Each iteration yields the next `len(self)` batches, as dictionaries of `inputs` and `labels`.
    Setting `next_batch_index` resumes the stream in the middle of an epoch.

    Args:
        split: The training rows.
        victim: The model, which prepares and collates the inputs.
        training_config: Provides `batch_size` (per rank) and `augment`.
        seed: The seed of shuffling and augmentation.
        distributed: The process group; each rank gets a disjoint part of every global batch.
    """

    def __init__(
        self,
        split: Split,
        victim: Victim,
        training_config: TrainingConfig,
        seed: int = 0,
        distributed: DistributedContext | None = None,
    ) -> None:
        self.split = split.map(victim.prepare_input)
        self.victim = victim
        self.training_config = training_config
        self.seed = seed
        self.distributed = distributed or DistributedContext()
        self.global_batch_size = training_config.batch_size * self.distributed.world_size
        self.next_batch_index = 0
        self._image_cache: dict[int, Example] = {}
        self._get_permutation = lru_cache(1)(self._create_permutation)

    def __len__(self) -> int:
        full_batch_count, remainder = divmod(len(self.split), self.global_batch_size)
        # BatchNorm needs two rows per rank, so a smaller final batch is dropped.
        return max(full_batch_count + (remainder >= 2 * self.distributed.world_size), 1)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for _ in range(len(self)):
            self.next_batch_index += 1
            yield self._create_batch(self.next_batch_index - 1)

    def compute_batch_seed(self, batch_index: int) -> int:
        """Return this rank's seed for the batch at `batch_index` of the stream."""
        return hash((self.seed, self.distributed.rank, batch_index)) % 2**63

    def _create_permutation(self, epoch: int) -> np.ndarray:
        permutation = np.random.default_rng([self.seed, epoch]).permutation(len(self.split))
        return np.resize(permutation, max(len(permutation), self.distributed.world_size))

    def _load_example(self, row_index: int) -> Example:
        example = self._image_cache.get(row_index) or self.split[row_index]
        if (
            self.victim.modality == "image"
            and len(self._image_cache) * example.input.numel() < MAX_CACHED_PIXEL_VALUES
        ):
            self._image_cache[row_index] = example
        return example

    def _create_batch(self, batch_index: int) -> dict[str, Any]:
        epoch, step = divmod(batch_index, len(self))
        start = step * self.global_batch_size
        global_indices = self._get_permutation(epoch)[start : start + self.global_batch_size]
        row_indices = global_indices[self.distributed.rank :: self.distributed.world_size]
        examples = [self._load_example(row_index) for row_index in row_indices.tolist()]
        inputs = self.victim.collate([example.input for example in examples])
        if self.training_config.augment and self.victim.modality == "image":
            generator = torch.Generator().manual_seed(self.compute_batch_seed(batch_index))
            inputs = augment_images(inputs, **self.training_config.augment, generator=generator)
        return {"inputs": inputs, "labels": torch.tensor([example.label for example in examples])}
