"""Confidence intervals for rates, and the sample size that a threshold requires."""

import numpy as np
from scipy.special import bdtrc, betaincinv

type Interval = tuple[float, float]
type Moments = tuple[np.ndarray, np.ndarray]
"""A mean and a variance, or arrays of them."""

CONFIDENCE_LEVEL = 0.95
TAIL_PROBABILITY = (1 - CONFIDENCE_LEVEL) / 2
MAX_SAMPLE_SIZE = 1_000_000


def compute_interval(success_count: float, sample_size: int) -> Interval:
    """Return the exact (Clopper-Pearson) confidence interval of a binomial rate."""
    failure_count = sample_size - success_count
    return (
        _compute_lower_bound(success_count, failure_count),
        1 - _compute_lower_bound(failure_count, success_count),
    )


def compute_weighted_lower_bound(successes: np.ndarray, weights: np.ndarray) -> float:
    """Return the lower confidence bound of a weighted mean of independent binary outcomes.

    The Clopper-Pearson bound is a quantile of S / (S + F), where S and F are gamma variables for
    the successes and for the failures plus one. As in the gamma interval of Fay and Feuer (1997),
    each variable here matches the mean and variance of its weighted count, and the extra failure
    has the largest weight. Equal weights give the Clopper-Pearson bound. An effective sample size
    alone would undercover when a few heavily weighted rows all succeed.

    Rows with large weights, such as the only row of a class, are counted as known failures if
    that lowers the bound less than their variance would.

    Args:
        successes: Boolean outcomes, shape `(N,)`.
        weights: Positive weights that do not depend on the outcomes, shape `(N,)`.

    Returns:
        A bound in [0, 1] that exceeds the true mean with a probability of at most about
        `TAIL_PROBABILITY`.
    """
    included_indices = _select_informative_rows(weights)
    included_fraction = weights[included_indices].sum() / weights.sum()
    successes, weights = successes[included_indices], weights[included_indices]
    if not successes.any():
        return 0.0
    weights = weights / weights.max()
    success_weights, failure_weights = weights[successes], np.append(weights[~successes], 1.0)
    quantile = _compute_ratio_quantile(
        (success_weights.sum(), np.square(success_weights).sum()),
        (failure_weights.sum(), np.square(failure_weights).sum()),
    )
    return float(included_fraction * quantile)


def compute_required_sample_size(rate: float, threshold: float) -> int | None:
    """Return the smallest sample size at which the lower bound of `rate` reaches `threshold`.

    Returns:
        The sample size, or None if it exceeds `MAX_SAMPLE_SIZE`.
    """

    def is_sufficient(sample_size: int) -> bool:
        return compute_interval(rate * sample_size, sample_size)[0] >= threshold

    lower_size, upper_size = 1, MAX_SAMPLE_SIZE
    if not is_sufficient(upper_size):
        return None
    while lower_size < upper_size:
        middle_size = (lower_size + upper_size) // 2
        if is_sufficient(middle_size):
            upper_size = middle_size
        else:
            lower_size = middle_size + 1
    return lower_size


def compute_binomial_tail(success_count: int, trial_count: int, probability: float = 0.5) -> float:
    """Return the binomial probability of at least `success_count` of `trial_count`."""
    return float(bdtrc(success_count - 1, trial_count, probability)) if success_count else 1.0


def _compute_lower_bound(success_count: float, failure_count: float) -> float:
    if not success_count:
        return 0.0
    return float(betaincinv(success_count, failure_count + 1, TAIL_PROBABILITY))


def _select_informative_rows(weights: np.ndarray) -> np.ndarray:
    """Return the indices of the rows to include; the highest weights may count as failures.

    The choice maximizes the bound for all successes. It ignores the outcomes, so it keeps coverage.
    """
    order = np.argsort(weights, kind="stable")
    sorted_weights = weights[order]
    sums, square_sums = sorted_weights.cumsum(), np.square(sorted_weights).cumsum()
    quantiles = _compute_ratio_quantile((sums, square_sums), (sorted_weights, sorted_weights**2))
    return np.sort(order[: np.argmax(sums * quantiles) + 1])


def _compute_ratio_quantile(success_moments: Moments, failure_moments: Moments) -> np.ndarray:
    """Return the lower tail quantile of S / (S + F) for independent gamma variables S and F."""
    (success_shape, success_scale), (failure_shape, failure_scale) = (
        (mean * mean / variance, variance / mean)
        for mean, variance in (success_moments, failure_moments)
    )
    quantile = betaincinv(success_shape, failure_shape, TAIL_PROBABILITY)
    return quantile / (quantile + (1 - quantile) * failure_scale / success_scale)
