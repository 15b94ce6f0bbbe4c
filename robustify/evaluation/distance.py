"""Word Mover's Distance (Kusner et al., 2015) between a text and its adversarial example."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch

from robustify.data.examples import Text, get_sides
from robustify.threats.text.segmentation import find_word_spans
from robustify.victims.text.base import EmbeddingVictim

BIN_EDGES = (0.2, 0.4, 0.6, 0.8)


def compute_word_movers_distance(
    first_text: Text, second_text: Text, victim: EmbeddingVictim, language: str
) -> float:
    """Return the distance between two texts on `victim`'s word vectors, scaled to unit length.

    Args:
        first_text: A text or a pair of texts.
        second_text: The text or pair to compare with.
        victim: The source of the word vectors.
        language: The language code that selects the word segmentation.

    Returns:
        A distance in [0, 2]; 0 if either text has no words.
    """
    from ot.lp import emd2

    word_counts = [_count_words(text, language) for text in (first_text, second_text)]
    if not all(word_counts):
        return 0.0
    words = list(word_counts[0] | word_counts[1])
    first_mass, second_mass = (
        np.array([counts[word] for word in words]) / counts.total() for counts in word_counts
    )
    # Mass common to both distributions is not transported, because the cost is a metric.
    mass_difference = first_mass - second_mass
    is_moved = np.abs(mass_difference) > 1e-12
    if not is_moved.any():
        return 0.0
    mass_difference = mass_difference[is_moved]
    vectors = victim.embed_words(list(compress(words, is_moved)))
    vectors = torch.nn.functional.normalize(vectors.double().cpu())
    is_source = mass_difference > 0
    source_mask = torch.from_numpy(is_source)
    costs = torch.cdist(vectors[source_mask], vectors[~source_mask]).numpy()
    return float(emd2(mass_difference[is_source], -mass_difference[~is_source], costs))


def compute_distance_histogram(distances: Sequence[float]) -> list[float]:
    """Return the fraction of `distances` in each of the bins that `BIN_EDGES` delimit."""
    bin_counts = np.bincount(np.digitize(distances, BIN_EDGES), minlength=len(BIN_EDGES) + 1)
    return (bin_counts / len(distances)).tolist()


def _count_words(text: Text, language: str) -> Counter[str]:
    return Counter(
        side[start:end].lower()
        for side in get_sides(text)
        for start, end in find_word_spans(side, language)
    )
