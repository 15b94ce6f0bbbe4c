"""The sample of the test split that is evaluated, and estimates of rates from it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from robustify.data.examples import Split
from robustify.evaluation.statistics import Interval, compute_weighted_lower_bound

RARE_CLASS_FRACTION = 0.5
"""A class is rare if its size is below this fraction of the mean class size."""


class Estimate(NamedTuple):
    """A rate and its confidence interval."""

    rate: float
    interval: Interval


@dataclass(frozen=True)
class Estimator:
    """Estimates a rate from one boolean outcome per sampled row. All arrays have shape `(N,)`.

    Attributes:
        row_weights: Each row's weight in the rate.
        distinct_weights: Each row's weight when every group of duplicates counts once.
        groups: The key that each row has in common with its duplicates.
    """

    row_weights: np.ndarray
    distinct_weights: np.ndarray
    groups: np.ndarray

    def compute_rate(self, successes: np.ndarray) -> float:
        """Return the weighted fraction of the rows in the mask `successes`."""
        return float(self.row_weights[successes].sum() / self.row_weights.sum())

    def estimate_rate(self, successes: np.ndarray) -> Estimate:
        """Return the rate of `successes` with an interval that duplicate rows cannot narrow."""
        bounds = (self._compute_lower_bound(successes), 1 - self._compute_lower_bound(~successes))
        return Estimate(self.compute_rate(successes), bounds)

    def select_rows(self, mask: np.ndarray) -> Self:
        """Return the estimator for the rows in `mask`."""
        return type(self)(self.row_weights[mask], self.distinct_weights[mask], self.groups[mask])

    def _compute_lower_bound(self, successes: np.ndarray) -> float:
        """Return the lower of the bounds by row and by group; a group needs all rows to succeed."""
        _, group_indices = np.unique(self.groups, return_inverse=True)
        group_successes = np.bincount(group_indices, ~successes) == 0
        group_weights = np.bincount(group_indices, self.distinct_weights)
        return min(
            compute_weighted_lower_bound(successes, self.row_weights),
            compute_weighted_lower_bound(group_successes, group_weights),
        )


@dataclass(frozen=True)
class Sample:
    """The evaluated rows of a test split.

    Attributes:
        split: The rows, in the source's order.
        overall: The estimator of a rate over the whole test split.
        balanced: The estimator of the mean of the classes' rates.
    """

    split: Split
    overall: Estimator
    balanced: Estimator


def draw_sample(split: Split, sample_size: int | None, seed: int) -> Sample:
    """Draw a stratified sample, and add rows of the rare classes.

    If any class is rare, each class gets at least `RARE_CLASS_FRACTION` of `sample_size` divided by
    the class count, capped at the class size. Otherwise the sample is
    `split.sample(sample_size, seed)`.

    Args:
        split: The test split.
        sample_size: The number of rows before oversampling; None selects all rows.
        seed: The seed of the shuffle.

    Returns:
        The sampled rows, with the estimators that correct for the oversampling.
    """
    _, class_indices, class_sizes = np.unique(split.labels, return_inverse=True, return_counts=True)
    order = split.compute_stratified_order(seed)
    stratified_size = min(sample_size or len(split), len(split))
    is_selected = np.arange(len(split)) < stratified_size
    if class_sizes.min() < RARE_CLASS_FRACTION * class_sizes.mean():
        min_row_count = math.ceil(RARE_CLASS_FRACTION * stratified_size / len(class_sizes))
        is_selected |= _compute_ranks_within_classes(class_indices[order]) < min_row_count
    indices = np.sort(order[is_selected])
    class_indices = class_indices[indices]
    sampled_counts = np.bincount(class_indices, minlength=len(class_sizes))

    if len(indices) > stratified_size:
        sampling_rates = sampled_counts / class_sizes
    else:
        sampling_rates = np.full(len(class_sizes), stratified_size / len(split))
    overall = _create_overall_estimator(split, indices, sampling_rates[class_indices])

    class_weights = np.ones(len(class_sizes))
    if not sampled_counts.all():
        # The sample is too small to include every class, so it is biased toward large classes.
        class_weights /= np.minimum(class_sizes * stratified_size / len(split), 1)
    balanced = replace(
        overall,
        row_weights=_balance_weights(overall.row_weights, class_indices, class_weights),
        distinct_weights=_balance_weights(overall.distinct_weights, class_indices, class_weights),
    )
    return Sample(split.select(indices), overall, balanced)


def _compute_ranks_within_classes(class_indices: np.ndarray) -> np.ndarray:
    """Return, for each row, the number of earlier rows of its class."""
    order = np.argsort(class_indices, kind="stable")
    sorted_classes = class_indices[order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(sorted_classes, sorted_classes)
    return ranks


def _create_overall_estimator(
    split: Split, indices: np.ndarray, sampling_rates: np.ndarray
) -> Estimator:
    """Weight each row, and each group, by the inverse of its probability of being sampled."""
    all_groups = np.arange(len(split)) if split.groups is None else split.groups
    groups = all_groups[indices]
    inclusion_probabilities = 1 - (1 - sampling_rates) ** _count_duplicates(all_groups)[indices]
    return Estimator(
        row_weights=sampling_rates.min() / sampling_rates,
        distinct_weights=1 / (inclusion_probabilities * _count_duplicates(groups)),
        groups=groups,
    )


def _count_duplicates(groups: np.ndarray) -> np.ndarray:
    """Return the size of each row's group."""
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return group_sizes[group_indices]


def _balance_weights(
    weights: np.ndarray, class_indices: np.ndarray, class_weights: np.ndarray
) -> np.ndarray:
    """Rescale `weights` so that those of each class sum to its entry in `class_weights`."""
    class_totals = np.bincount(class_indices, weights)
    return weights * class_weights[class_indices] / class_totals[class_indices]
