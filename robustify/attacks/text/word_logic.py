"""ISMA's logic operators, vectorized over population members and slots.

A word is its index among the `word_counts` words of its slot; 0 is the original. `first_words` and
`second_words` have equal shapes, and `word_counts` broadcasts to them. Where an operator would
sample from an empty set, it returns the word in `first_words`.
"""

import numpy as np
from numpy.random import Generator


def apply_and(
    first_words: np.ndarray, second_words: np.ndarray, word_counts: np.ndarray, rng: Generator
) -> np.ndarray:
    """Return the common word where the operands are equal, and a random third word elsewhere."""
    return np.where(
        first_words == second_words,
        first_words,
        _sample_other_word(first_words, second_words, word_counts, rng),
    )


def apply_or(
    first_words: np.ndarray, second_words: np.ndarray, word_counts: np.ndarray, rng: Generator
) -> np.ndarray:
    """Return the word of either operand, at random."""
    return np.where(rng.random(first_words.shape) < 0.5, first_words, second_words)


def apply_xor(
    first_words: np.ndarray, second_words: np.ndarray, word_counts: np.ndarray, rng: Generator
) -> np.ndarray:
    """Return another random word where the operands are equal, and either word elsewhere."""
    other_words = _sample_other_word(first_words, first_words, word_counts, rng)
    return np.where(
        first_words == second_words,
        other_words,
        apply_or(first_words, second_words, word_counts, rng),
    )


def _sample_other_word(
    first_words: np.ndarray, second_words: np.ndarray, word_counts: np.ndarray, rng: Generator
) -> np.ndarray:
    min_words, max_words = (
        np.minimum(first_words, second_words),
        np.maximum(first_words, second_words),
    )
    other_counts = word_counts - 1 - (min_words != max_words)
    words = (rng.random(first_words.shape) * other_counts).astype(np.int64)
    words += words >= min_words
    words += (words >= max_words) & (min_words != max_words)
    return np.where(other_counts > 0, words, first_words)
