"""Detection of models whose scores for an input depend on the other inputs in its batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

type ScoreFunction = Callable[[Any], Tensor]
"""Maps a sliceable batch of `N` inputs to logits of shape `(N, C)`."""

RELATIVE_TOLERANCE = 1e-4
"""The largest difference, as a fraction of a row's largest logit, attributed to rounding."""
ABSOLUTE_TOLERANCE = 1e-6
SPOT_CHECK_INTERVAL = 16
"""The number of calls between single-row comparisons, after the initial rows."""


class BatchProbe:
    """Score inputs in batches while sampled rows match their scores at batch size 1.

    Args:
        initial_row_count: The number of rows to compare before changing to spot checks.
    """

    def __init__(self, initial_row_count: int) -> None:
        self.is_batch_dependent = False
        self._is_random = False
        self._pending_row_count = initial_row_count
        self._call_count = 0

    def predict(self, score_function: ScoreFunction, inputs: Any) -> Tensor:
        """Return `score_function(inputs)`, or logits at batch size 1 after a mismatch."""
        if len(inputs) > 1 and self.is_batch_dependent:
            return score_individually(score_function, inputs)
        logits = score_function(inputs)
        for index in self._select_rows(inputs):
            single_input = inputs[index : index + 1]
            single_logits = score_function(single_input)
            if is_close(logits[index : index + 1], single_logits):
                continue
            # Batch size 1 would not make a stochastic model reproducible; the gate rejects it.
            self._is_random = not is_close(score_function(single_input), single_logits)
            self.is_batch_dependent = not self._is_random
            return logits if self._is_random else score_individually(score_function, inputs)
        return logits

    def _select_rows(self, inputs: Any) -> list[int]:
        if len(inputs) < 2 or self._is_random:
            return []
        self._call_count += 1
        if self._pending_row_count:
            row_count = min(self._pending_row_count, len(inputs))
            self._pending_row_count -= row_count
            return [index * len(inputs) // row_count for index in range(row_count)]
        if self._call_count % SPOT_CHECK_INTERVAL:
            return []
        if isinstance(inputs[0], str | tuple):  # the shortest text receives the most padding
            return [min(range(len(inputs)), key=lambda index: len("".join(inputs[index])))]
        return [self._call_count // SPOT_CHECK_INTERVAL % len(inputs)]


def score_individually(score_function: ScoreFunction, inputs: Any) -> Tensor:
    """Return the logits, shape `(N, C)`, from one call of `score_function` for each input."""
    return torch.cat([score_function(inputs[index : index + 1]) for index in range(len(inputs))])


def compute_rounding_tolerances(logits: Tensor) -> Tensor:
    """Return the bound on each row's float32 rounding error, shape `(N,)`."""
    return ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * logits.nan_to_num(0, 0, 0).abs().amax(1)


def is_close(logits: Tensor, expected_logits: Tensor) -> bool:
    """Return whether two tensors of shape `(N, C)` differ only by float32 rounding."""
    differences = (logits.nan_to_num() - expected_logits.nan_to_num()).abs().amax(1)
    return bool((differences <= compute_rounding_tolerances(expected_logits)).all())
