import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from robustify.evaluation.distance import compute_distance_histogram, compute_word_movers_distance
from tests import tiny


@pytest.mark.parametrize("architecture", ["textcnn", "charcnn_lstm"])
def test_distance_of_equal_length_texts_is_optimal_assignment_cost(architecture):
    victim, rng = tiny.create_native_victim(architecture), np.random.default_rng(0)
    for _ in range(10):
        word_lists = [list(rng.choice(victim.vocabulary, 6)) for _ in range(2)]
        vectors = [torch.nn.functional.normalize(victim.embed_words(words)) for words in word_lists]
        costs = torch.cdist(*vectors).numpy()
        distance = compute_word_movers_distance(*map(" ".join, word_lists), victim, "en")
        assert distance == pytest.approx(costs[linear_sum_assignment(costs)].mean(), abs=1e-4)


def test_histogram_bins_include_their_lower_edge():
    assert compute_distance_histogram([0.0, 0.19, 0.2, 0.79, 1.5]) == [0.4, 0.2, 0, 0.2, 0.2]
