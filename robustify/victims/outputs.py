"""Extraction and validation of the class scores in a model's output."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from robustify.errors import UsageError

UNIT_INTERVAL_TOLERANCE = 1e-6
PROBABILITY_SUM_TOLERANCE = 0.05
ROUNDING_STEPS = (0.001, 0.01, 0.1)
"""Services round probabilities to these steps, which changes their sum."""
SIGMOID_OUTPUT_REASON = "The model's scores lie in [0, 1] and do not sum to 1, like sigmoid outputs"


def select_scores(output: Any, row_count: int, class_count: int | None) -> Any:
    """Return the scores in a tuple, list, mapping or `ModelOutput`; any other `output` unchanged.

    Args:
        output: The return value of a model.
        row_count: The number of inputs in the batch.
        class_count: The number of classes, if known. It distinguishes scores from features.

    Raises:
        UsageError: A mapping has no `logits` key, and no single value that could be the scores.
    """
    if (logits := getattr(output, "logits", None)) is not None:
        return logits
    if isinstance(output, Mapping):
        if "logits" in output or len(output) == 1:
            return output["logits"] if "logits" in output else next(iter(output.values()))
        candidates = _find_score_arrays(list(output.values()), row_count, class_count)
        if len(candidates) != 1:
            raise UsageError(
                f"The model returned a mapping with the keys {list(output)}. Return the scores "
                'alone, or under the key "logits".'
            )
        return candidates[0]
    if isinstance(output, tuple | list):
        return next(iter(_find_score_arrays(output, row_count, class_count)), output)
    return output


def reshape_scores[Array: (Tensor, np.ndarray)](scores: Array, row_count: int) -> Array:
    """Reshape `scores` to `(row_count, C)` by adding or removing dimensions of size one.

    Raises:
        UsageError: `scores` does not have one vector of scores for each input.
    """
    shape: tuple[int, ...] = tuple(scores.shape)
    # `squeeze()` in a model removes the batch dimension of a single input.
    batched_shape = (1, *shape) if row_count == 1 and len(shape) < 2 else shape
    class_dimension_count = sum(length != 1 for length in batched_shape[1:])
    if batched_shape[:1] != (row_count,) or class_dimension_count > 1 or 0 in shape:
        raise UsageError(
            f"The model returned shape {shape} for {row_count} inputs. Return scores of shape "
            f"({row_count}, class_count)."
        )
    return scores.reshape(row_count, -1)


def is_in_unit_interval(scores: np.ndarray) -> bool:
    """Return whether every finite value of `scores` is in [0, 1]."""
    values = scores[np.isfinite(scores)]
    return bool((np.abs(values.astype(float) - 0.5) <= 0.5 + UNIT_INTERVAL_TOLERANCE).all())


def is_normalized(scores: np.ndarray, tolerance: float = PROBABILITY_SUM_TOLERANCE) -> bool:
    """Return whether each finite row of `scores`, shape `(N, C)`, sums to 1 up to rounding."""
    rows = scores[np.isfinite(scores).all(1)].astype(float)
    rounding_steps = np.zeros(len(rows))
    for step in ROUNDING_STEPS:
        rounding_steps[(np.abs(rows - np.round(rows / step) * step) < 1e-7).all(1)] = step
    rounding_steps[(np.abs(rows - rows.round()) < 1e-7).all(1)] = 0  # 0/1 decisions are exact
    tolerances = np.maximum(tolerance, rounding_steps * rows.shape[1] / 2)
    return bool((np.abs(rows.sum(1) - 1) <= tolerances + UNIT_INTERVAL_TOLERANCE).all())


def check_problem_type(problem_type: str | None) -> None:
    """Raise `UsageError` unless the `problem_type` of a model's config is single-label."""
    if problem_type not in (None, "single_label_classification"):
        raise create_multi_label_error(f"The model's config has problem_type={problem_type}")


def create_multi_label_error(reason: str, remedy: str = "") -> UsageError:
    """Return the error for a model whose highest score is not its decision."""
    return UsageError(
        f"{reason}, so it is a multi-label or regression model, whose decision is not its "
        "highest score. robustify needs a model that predicts exactly one of two or more classes. "
        + (remedy or "To evaluate one label, pass a function that returns that label's logit.")
    )


def create_label_count_error(name_count: int, class_count: int) -> UsageError:
    """Return the error for `label_names` whose length is not the model's `class_count`."""
    return UsageError(
        f"label_names has {name_count} names for {class_count} classes. "
        "List every class in the model's order."
    )


def _find_score_arrays(values: Any, row_count: int, class_count: int | None) -> list[Any]:
    """Return the arrays with one vector for each input, preferring those of `class_count`."""
    arrays = [
        value
        for value in values
        if isinstance(value, Tensor | np.ndarray)
        and value.ndim >= 2
        and len(value) == row_count
        and sum(length != 1 for length in value.shape[1:]) <= 1
    ]
    return [array for array in arrays if max(array.shape[1:]) == class_count] or arrays
