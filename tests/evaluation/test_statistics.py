import numpy as np
import pytest
from scipy import stats

from robustify.evaluation.statistics import (
    TAIL_PROBABILITY,
    compute_interval,
    compute_required_sample_size,
    compute_weighted_lower_bound,
)


def compute_balanced_bound(success_counts, class_sizes):
    successes = [
        np.arange(size) < count for count, size in zip(success_counts, class_sizes, strict=True)
    ]
    weights = 1 / np.repeat(class_sizes, class_sizes)
    return compute_weighted_lower_bound(np.concatenate(successes), weights)


@pytest.mark.parametrize(("success_count", "sample_size"), [(0, 10), (3, 10), (10, 10), (117, 200)])
def test_unweighted_bounds_match_scipy(success_count, sample_size):
    expected = tuple(stats.binomtest(success_count, sample_size).proportion_ci())
    assert compute_interval(success_count, sample_size) == pytest.approx(expected)
    assert compute_balanced_bound([success_count], [sample_size]) == pytest.approx(expected[0])


@pytest.mark.parametrize("class_sizes", [(1, 60), (3, 60), (5, 60), (15, 100), (30, 34)])
def test_weighted_bound_has_nominal_coverage_for_two_classes(class_sizes):
    first_counts, second_counts = (np.arange(size + 1) for size in class_sizes)
    bounds = np.array(
        [
            [
                compute_balanced_bound((first_count, second_count), class_sizes)
                for second_count in second_counts
            ]
            for first_count in first_counts
        ]
    )
    rates = np.linspace(0, 1, 101)
    first_pmfs = stats.binom.pmf(first_counts, class_sizes[0], rates[:, None])
    second_pmfs = stats.binom.pmf(second_counts, class_sizes[1], rates[:, None])
    error_probabilities = [
        first_pmf @ (bounds > (first_rate + second_rate) / 2) @ second_pmf
        for first_rate, first_pmf in zip(rates, first_pmfs, strict=True)
        for second_rate, second_pmf in zip(rates, second_pmfs, strict=True)
    ]
    assert max(error_probabilities) <= TAIL_PROBABILITY


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9, 0.98])
def test_weighted_bound_has_nominal_coverage_for_one_or_two_rows_per_class(rate):
    single_count, paired_count = 40, 60  # rows in classes of one row, and of two rows
    weights = np.repeat([1, 0.5], [single_count, paired_count])
    single_pmf = stats.binom.pmf(np.arange(single_count + 1), single_count, rate)
    paired_pmf = stats.binom.pmf(np.arange(paired_count + 1), paired_count, rate)
    error_probability = 0
    for (single_successes, paired_successes), probability in np.ndenumerate(
        np.outer(single_pmf, paired_pmf)
    ):
        successes = np.append(
            np.arange(single_count) < single_successes, np.arange(paired_count) < paired_successes
        )
        error_probability += probability * (compute_weighted_lower_bound(successes, weights) > rate)
    assert error_probability <= TAIL_PROBABILITY


@pytest.mark.parametrize(
    ("success_counts", "class_sizes"),
    [((144, 156), (240, 260)), ((1, 1, 0, 2, 1, 1, 0, 0) * 50, (1, 1, 1, 2, 2, 1, 1, 1) * 50)],
)
def test_weighted_bound_is_close_to_unweighted_bound_on_balanced_data(success_counts, class_sizes):
    rate = np.mean(np.divide(success_counts, class_sizes))
    unweighted_bound, _ = compute_interval(rate * 500, 500)
    bound = compute_balanced_bound(success_counts, class_sizes)
    assert bound == pytest.approx(unweighted_bound, abs=0.004)


def test_class_with_one_row_lowers_bound_by_at_most_its_weight():
    bound = compute_balanced_bound((1, 200, 200), (1, 250, 250))
    assert bound == pytest.approx(2 / 3 * compute_interval(400, 500)[0])


def test_required_sample_size_is_smallest_sufficient_one():
    sample_size = compute_required_sample_size(0.65, 0.6)
    assert compute_interval(0.65 * (sample_size - 1), sample_size - 1)[0] < 0.6
    assert compute_interval(0.65 * sample_size, sample_size)[0] >= 0.6
    assert compute_required_sample_size(0.6, 0.6) is None
