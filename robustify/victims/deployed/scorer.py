"""Conversion of a deployed model's return values to logits."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from robustify.errors import UsageError
from robustify.validation import PositiveInt, validate_value
from robustify.victims.batch_probe import BatchProbe
from robustify.victims.hub import summarize_error
from robustify.victims.outputs import (
    PROBABILITY_SUM_TOLERANCE,
    SIGMOID_OUTPUT_REASON,
    create_multi_label_error,
    is_in_unit_interval,
    is_normalized,
    reshape_scores,
    select_scores,
)

type ScoreType = Literal["auto", "logits", "probabilities"]

PROBE_ROW_COUNT = 32


class Scorer:
    """Call a function on batches of bounded size, validate its scores and convert them to logits.

    Args:
        function: Maps a list of texts, or a float32 array of images, to scores.
        score_type: The type of the scores. The first call resolves `"auto"` permanently, so that
            all margins have one scale.
        batch_size: The maximum number of inputs in one call.

    Raises:
        UsageError: `score_type` or `batch_size` is invalid.
    """

    def __init__(self, function: Callable[[Any], Any], score_type: str, batch_size: int) -> None:
        self.function = function
        self.score_type = validate_value("victim.scores", score_type, ScoreType)
        self.batch_size = validate_value("victim.batch_size", batch_size, PositiveInt)
        self.batch_probe = BatchProbe(PROBE_ROW_COUNT)
        self._is_score_type_inferred = score_type == "auto"

    def count_classes(self, batch: Any) -> int:
        """Return the number of classes that the function scores for `batch`."""
        return max(self._call_function(batch, None).shape[1], 2)

    def compute_logits(self, inputs: Any, class_count: int) -> Tensor:
        """Return logits `(N, class_count)`, in batches unless they depend on the batch.

        Raises:
            UsageError: The function raises, or its return value is not single-label scores.
        """
        if self.batch_probe.is_batch_dependent or self.batch_size == 1:
            return self.compute_individual_logits(inputs, class_count)
        score_function = partial(
            self._score_batches, class_count=class_count, batch_size=self.batch_size
        )
        return self.batch_probe.predict(score_function, inputs)

    def compute_individual_logits(self, inputs: Any, class_count: int) -> Tensor:
        """Return logits `(N, class_count)` from one call for each input."""
        return self._score_batches(inputs, class_count, batch_size=1)

    def _score_batches(self, inputs: Any, class_count: int, batch_size: int) -> Tensor:
        batches = [
            self._call_function(inputs[start : start + batch_size], class_count)
            for start in range(0, len(inputs), batch_size)
        ]
        if not batches:
            return torch.empty(0, class_count)
        column_counts = sorted({batch.shape[1] for batch in batches})
        if len(column_counts) > 1 or max(column_counts[0], 2) != class_count:
            raise UsageError(
                f"The model has {class_count} classes, but returned "
                f"{' or '.join(map(str, column_counts))} scores for an input. "
                "Check victim.label_names, and return a score for every class."
            )
        scores = np.concatenate(batches)
        if self.score_type == "auto":
            self.score_type = _infer_score_type(scores)
        if self.score_type == "probabilities":
            self._check_probabilities(scores)
            scores = _compute_log_probabilities(scores)
        elif scores.shape[1] == 1:
            scores = np.hstack([np.zeros_like(scores), scores])
        return torch.from_numpy(scores.astype(np.float32))

    def _call_function(self, batch: Any, class_count: int | None) -> np.ndarray:
        row_count = len(batch)
        # The function receives a copy, because it may normalize its batch in place.
        if isinstance(batch, Tensor):
            batch = np.array(batch.numpy(force=True), np.float32, order="C")
        else:
            batch = list(batch)
        try:
            output = self.function(batch)
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"The model failed on a batch of {row_count} inputs: {summarize_error(error)}"
            ) from error
        scores = select_scores(output, row_count, class_count)
        return reshape_scores(_convert_to_array(scores, row_count), row_count)

    def _check_probabilities(self, scores: np.ndarray) -> None:
        if not is_in_unit_interval(scores):
            raise UsageError(
                "The model's scores were read as probabilities, but some lie outside [0, 1]. "
                "If they are logits, set victim.scores=logits."
            )
        if not self._is_score_type_inferred:  # declared probabilities may be truncated to the top k
            scores = scores[scores.sum(1) > 1 + PROBABILITY_SUM_TOLERANCE]
        if scores.shape[1] > 1 and not is_normalized(scores):
            raise create_multi_label_error(
                SIGMOID_OUTPUT_REASON,
                "If the highest score is the decision, return the scores' logarithms or set "
                "victim.scores=logits. To evaluate one label, return only its score.",
            )


def _convert_to_array(scores: Any, row_count: int) -> np.ndarray:
    """Copy `scores` to a float array; a function may reuse its output buffer."""
    shape_hint = f"Return shape ({row_count}, class_count), or ({row_count},) for two classes."
    try:
        is_list = isinstance(scores, list | tuple)
        array = np.array(list(map(_detach_tensor, scores)) if is_list else _detach_tensor(scores))
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"The model's return value is not an array of scores. {shape_hint}"
        ) from error
    if array.dtype.kind not in "fiub":
        raise UsageError(
            f"The model returned values of type {array.dtype}, not numbers. {shape_hint}"
        )
    return array if array.dtype.kind == "f" else array.astype(float)


def _detach_tensor(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    has_numpy_dtype = value.dtype != torch.bfloat16 and not value.is_quantized
    return (value if has_numpy_dtype else value.dequantize().float()).numpy(force=True)


def _infer_score_type(scores: np.ndarray) -> ScoreType:
    if is_in_unit_interval(scores):
        return "probabilities"
    values = scores[np.isfinite(scores)]
    if scores.shape[1] == 1 and values.min() >= 0:
        raise UsageError(
            f"The model returns one number for each input, from {values.min():g} to "
            f"{values.max():g}, which looks like a class index or a rating. Return a score for "
            "each class or, if 0 separates two classes, set victim.scores=logits."
        )
    return "logits"


def _compute_log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return log-probabilities, whose margins still vary where `probabilities` saturate."""
    log_of_zero = float(np.log(np.finfo(probabilities.dtype).smallest_subnormal)) - 1
    values = probabilities.astype(float)
    values = np.where(np.isfinite(values), values.clip(0, 1), np.nan)
    if values.shape[1] == 1:
        values = np.hstack([1 - values, values])
    with np.errstate(divide="ignore"):
        return np.log(values).clip(min=log_of_zero)
