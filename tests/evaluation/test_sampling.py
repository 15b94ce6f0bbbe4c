from dataclasses import replace

import numpy as np
import pytest

from robustify.data.examples import Split
from robustify.evaluation.sampling import draw_sample
from robustify.evaluation.statistics import compute_interval


def create_split(class_sizes):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return Split(np.arange(len(labels)), labels, str, np.arange(len(labels)))


def create_duplicated_split(labels, copy_counts):
    groups = np.repeat(np.arange(len(labels)), copy_counts)
    return Split(np.arange(len(groups)), labels[groups], str, groups)


@pytest.mark.parametrize("class_sizes", [(1000, 1000), (700, 1400), (3,) * 1000, (20, 400)])
def test_sample_is_plain_stratified_sample_unless_rare_class_has_unsampled_rows(class_sizes):
    split = create_split(class_sizes)
    sample = draw_sample(split, 500, seed=3)
    assert sample.split.ids.tolist() == split.sample(500, seed=3).ids.tolist()
    successes = sample.split.ids % 3 == 0
    rate, interval = sample.overall.estimate_rate(successes)
    assert rate == successes.mean()
    assert interval == pytest.approx(compute_interval(successes.sum(), len(successes)))


@pytest.mark.parametrize(
    ("class_sizes", "expected_counts"),
    [
        ((9500, 500), [475, 125]),
        ((9990, 10), [500, 10]),
        ((50_000,) + (2,) * 600, [488] + [1] * 600),
    ],
)
def test_rare_classes_are_oversampled(class_sizes, expected_counts):
    split = create_split(class_sizes)
    sample = draw_sample(split, 500, seed=0).split
    assert np.bincount(sample.labels) == pytest.approx(expected_counts, rel=0.02)
    assert set(split.sample(500, seed=0).ids) <= set(sample.ids)


@pytest.mark.parametrize("class_sizes", [(950, 40, 10), (300,) + (3,) * 150])
def test_estimates_are_unbiased_and_intervals_cover_split_rates(class_sizes):
    split = create_split(class_sizes)
    successes = np.random.default_rng(0).random(len(split)) < np.where(split.labels, 0.2, 0.9)
    class_rates = np.bincount(split.labels, successes) / class_sizes
    samples = [draw_sample(split, 100, seed) for seed in range(100)]
    for name, expected in (("overall", successes.mean()), ("balanced", class_rates.mean())):
        estimates = [
            getattr(sample, name).estimate_rate(successes[sample.split.ids]) for sample in samples
        ]
        assert np.mean([rate for rate, _ in estimates]) == pytest.approx(expected, abs=0.015)
        assert (
            sum(
                lower_bound <= expected <= upper_bound
                for _, (lower_bound, upper_bound) in estimates
            )
            >= 95
        )


@pytest.mark.parametrize("sample_size", [None, 500])
@pytest.mark.parametrize(("robust_copies", "other_copies"), [(30, 30), (30, 1), (1, 30)])
def test_duplicates_do_not_narrow_intervals(sample_size, robust_copies, other_copies):
    labels, successes = np.arange(40) % 2, np.arange(40) < 28
    split = create_duplicated_split(labels, np.where(successes, robust_copies, other_copies))
    sample = draw_sample(split, sample_size, seed=0)
    expected_lower_bound, expected_upper_bound = compute_interval(28, 40)
    for estimator in (sample.overall, sample.balanced):
        rate, (lower_bound, upper_bound) = estimator.estimate_rate(successes[sample.split.groups])
        assert (
            lower_bound <= expected_lower_bound + 0.02
            and upper_bound >= expected_upper_bound - 0.02
        )
        assert lower_bound < rate < upper_bound
        if robust_copies == other_copies:
            assert (lower_bound, upper_bound) == pytest.approx(
                (expected_lower_bound, expected_upper_bound), abs=1e-3
            )


def test_group_counts_towards_lower_bound_only_if_all_its_rows_succeed():
    split = replace(create_split((20, 20)), groups=np.arange(40) // 2)
    _, (lower_bound, upper_bound) = draw_sample(split, None, 0).overall.estimate_rate(
        np.arange(40) % 4 > 0
    )
    assert (lower_bound, upper_bound) == pytest.approx((compute_interval(10, 20)[0], 1))
