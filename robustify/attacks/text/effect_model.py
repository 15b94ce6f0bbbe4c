"""A Bayesian linear model of the margin as a sum of edit effects.

The prior is Gaussian, centered on the first-order estimates if there is a gradient. A column of
the model is one edit, and the columns are ordered by word.
"""

from bisect import insort
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from robustify.attacks.text.base import MAX_TRACKED_OPTIONS_PER_SLOT
from robustify.attacks.text.cache import Shortlist
from robustify.attacks.text.context import GRADIENT_COST, SearchContext, SearchCoroutine
from robustify.threats.text.space import Edits

MAX_OBSERVATIONS = 256
MAX_COLUMNS = 2**15
"""In a larger space, each slot keeps only its highest-ranked options (at least one)."""
MAX_DESIGN_MATRIX_SIZE = 2**21
MAX_SAMPLE_MATRIX_SIZE = 2**20
MAX_SUGGESTION_ATTEMPTS = 5
TEXTS_PER_EXTRA_SAMPLE = 10

SLOPE_MEAN_WEIGHT = 0.5
SLOPE_STD = 0.3
WORD_STD = 0.6
OPTION_STD = 0.8
RELATIVE_NOISE_STD = 0.3
RETRY_NOISE_SCALE = 0.3
EXPLORATION_SCALES = (0.2, 0.7)
"""The scale of posterior samples at the start, and after `EXPLORATION_RAMP_TEXT_COUNT` texts."""
EXPLORATION_RAMP_TEXT_COUNT = 60

type WordColumns = tuple[list[tuple[int, str]], np.ndarray]
"""A word's edits, each a slot index and an option, and their first-order effects."""


class EffectModel:
    """The posterior over edit effects, given every text scored for one example.

    Args:
        context: The search, whose score cache provides the observations.
        clean_margin: The margin of the unedited text.
        words: Each word's columns. A suggested candidate has at most one edit per word.
    """

    def __init__(
        self, context: SearchContext, clean_margin: float, words: Sequence[WordColumns]
    ) -> None:
        self._context = context
        self._clean_margin = clean_margin
        self._edits = [edit for edits, _ in words for edit in edits]
        self._columns_by_edit = {edit: column for column, edit in enumerate(self._edits)}
        word_sizes = np.array([len(edits) for edits, _ in words])
        self._word_starts = np.cumsum(word_sizes) - word_sizes
        self._word_indices = np.repeat(np.arange(len(words)), word_sizes)
        slopes = np.concatenate([slopes for _, slopes in words])
        slopes = slopes / (np.sqrt(np.mean(slopes**2)) or 1.0)
        # A word with a large gradient has effects of large magnitude, of either sign.
        word_slopes = np.sqrt(np.add.reduceat(slopes**2, self._word_starts) / word_sizes)
        word_scales = np.sqrt(0.5 + 0.5 * word_slopes**2)
        self._prior_mean = SLOPE_MEAN_WEIGHT * slopes
        self._slope_stds = SLOPE_STD * slopes
        self._word_stds = WORD_STD * word_scales
        self._option_stds = OPTION_STD * word_scales[self._word_indices]
        self._observations: list[tuple[float, list[int]]] = []
        self._processed_text_count = 0

    def suggest_candidates(self, max_edits: int) -> list[Edits]:
        """Return unscored candidates with at most `max_edits` edits; there may be none.

        Each is optimal under one posterior sample. Their number grows with the texts scored,
        because a single observation then changes the posterior less.
        """
        sample_count = 1 + len(self._context.scores) // TEXTS_PER_EXTRA_SAMPLE
        max_sample_count = max(MAX_SAMPLE_MATRIX_SIZE // len(self._edits), 1)
        samples = self._sample_posterior(min(sample_count, max_sample_count))
        candidates: list[Edits] = []
        for attempt in range(MAX_SUGGESTION_ATTEMPTS):
            duplicate_rows = []
            for row, edits in enumerate(self._find_optimal_edits(samples, max_edits)):
                if edits not in candidates and self._context.is_new(edits):
                    candidates.append(edits)
                else:
                    duplicate_rows.append(row)
            if not duplicate_rows:
                break
            noise = RETRY_NOISE_SCALE * 2**attempt * self._sample_prior(len(duplicate_rows))
            samples = samples[duplicate_rows] + noise
        return candidates

    def _find_optimal_edits(self, samples: np.ndarray, max_edits: int) -> list[Edits]:
        """Return, per sample, the best edit of the best word and of words with negative effects."""
        word_minima = np.minimum.reduceat(samples, self._word_starts, axis=1)
        ranks = word_minima.argsort(1).argsort(1)
        word_minima[(ranks >= max_edits) | ((ranks > 0) & (word_minima >= 0))] = np.nan
        return [
            dict(self._edits[column] for column in row.nonzero()[0].tolist())
            for row in samples == word_minima[:, self._word_indices]
        ]

    def _sample_prior(self, sample_count: int) -> np.ndarray:
        """Return zero-mean prior samples, shape `(sample_count, column_count)`."""
        sample_normal = self._context.rng.standard_normal
        word_effects = sample_normal((sample_count, len(self._word_starts))) * self._word_stds
        return (
            word_effects[:, self._word_indices]
            + sample_normal((sample_count, len(self._edits))) * self._option_stds
            + sample_normal((sample_count, 1)) * self._slope_stds
        )

    def _sample_posterior(self, sample_count: int) -> np.ndarray:
        """Return posterior samples, shape `(sample_count, column_count)`, by Matheron's rule."""
        context = self._context
        exploration_scale = np.interp(
            len(context.scores), (0, EXPLORATION_RAMP_TEXT_COUNT), EXPLORATION_SCALES
        )
        samples = self._prior_mean + exploration_scale * self._sample_prior(sample_count)
        self._update_observations()
        if not self._observations:
            return samples
        columns, design, word_design = self._create_design_matrices()
        option_variances, word_variances = self._option_stds[columns] ** 2, self._word_stds**2
        slope_design = design @ self._slope_stds[columns]
        kernel = (
            (design * option_variances) @ design.T
            + (word_design * word_variances) @ word_design.T
            + np.outer(slope_design, slope_design)
        )
        variance = kernel.diagonal().mean()
        # Rescaled to the prior, for invariance to the scale of the logits.
        targets = np.array([margin for margin, _ in self._observations]) - self._clean_margin
        targets *= np.sqrt(variance / (np.mean(targets**2) or 1.0))
        noise_std = RELATIVE_NOISE_STD * np.sqrt(variance)
        noise = (
            exploration_scale
            * noise_std
            * context.rng.standard_normal((sample_count, len(targets)))
        )
        residuals = targets - samples[:, columns] @ design.T - noise
        weights = np.linalg.solve(kernel + noise_std**2 * np.eye(len(targets)), residuals.T).T
        samples[:, columns] += weights @ design * option_variances
        samples += (weights @ word_design * word_variances)[:, self._word_indices]
        return samples + np.outer(weights @ slope_design, self._slope_stds)

    def _create_design_matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the observed columns, and each observation's edit counts by column and by word."""
        column_lists = [columns for _, columns in self._observations]
        rows = np.repeat(np.arange(len(column_lists)), list(map(len, column_lists)))
        all_columns = np.fromiter(chain.from_iterable(column_lists), np.int64)
        columns, inverse = np.unique(all_columns, return_inverse=True)
        design = np.zeros((len(column_lists), len(columns)))
        design[rows, inverse] = 1
        word_design = np.zeros((len(column_lists), len(self._word_starts)))
        np.add.at(word_design, (rows, self._word_indices[all_columns]), 1)
        return columns, design, word_design

    def _update_observations(self) -> None:
        """Add the newly scored candidates, and retain those with the lowest margins."""
        scores = self._context.scores
        for slot_indices, options, margin in scores.iterate_observations(
            self._processed_text_count
        ):
            edits = zip(slot_indices, options, strict=True)
            columns = [self._columns_by_edit.get(edit, -1) for edit in edits]
            if columns and -1 not in columns:
                insort(self._observations, (margin, columns))
        max_observation_count = max(MAX_DESIGN_MATRIX_SIZE // len(self._edits), 1)
        del self._observations[min(MAX_OBSERVATIONS, max_observation_count) :]
        self._processed_text_count = len(scores)


def create_effect_model(
    context: SearchContext, max_slots_per_word: int = 1
) -> SearchCoroutine[EffectModel]:
    """Create the effect model of `context`, at the cost of one gradient and one clean query.

    Args:
        context: The search.
        max_slots_per_word: The number of adjacent letters that may form one word of the model.

    Returns:
        The model, whose observations are all texts in `context.scores`.
    """
    cached_shortlists = context.scores.shortlists
    if context.gradient_model not in cached_shortlists:
        cached_shortlists[context.gradient_model] = yield from _create_shortlists(context)
    shortlists = cached_shortlists[context.gradient_model]
    (clean_margin,) = yield from context.score([{}])
    words = [
        _merge_shortlists(context, {index: shortlists[index] for index in slot_indices})
        for slot_indices in context.space.group_slots_by_word(max_slots_per_word)
    ]
    return EffectModel(context, clean_margin, words)


def _create_shortlists(context: SearchContext) -> SearchCoroutine[list[Shortlist]]:
    space = context.space
    effects: Iterable[np.ndarray] = (np.zeros(len(slot.options)) for slot in space.slots)
    if context.gradient_model is not None and context.remaining_queries > GRADIENT_COST:
        (effects,) = yield from context.effects([{}])
    option_limit = MAX_TRACKED_OPTIONS_PER_SLOT
    if space.count_options(option_limit) > MAX_COLUMNS:
        option_limit = min(option_limit, max(MAX_COLUMNS // len(space.slots), 1))
    shortlists = []
    for slopes in effects:
        indices = _select_lowest_indices(slopes, option_limit, context.rng)
        shortlists.append(Shortlist(indices, slopes[indices]))
    return shortlists


def _merge_shortlists(context: SearchContext, shortlists: dict[int, Shortlist]) -> WordColumns:
    """Combine the shortlists of one word's slots, which are keyed by slot index."""
    edits = [
        (slot_index, context.space.slots[slot_index].options[option_index])
        for slot_index, shortlist in shortlists.items()
        for option_index in shortlist.option_indices.tolist()
    ]
    slopes = np.concatenate([shortlist.slopes for shortlist in shortlists.values()])
    indices = _select_lowest_indices(slopes, MAX_TRACKED_OPTIONS_PER_SLOT, context.rng)
    return [edits[index] for index in indices.tolist()], slopes[indices]


def _select_lowest_indices(
    values: np.ndarray, max_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the indices of the `max_count` lowest `values`, with ties resolved at random."""
    if len(values) <= max_count:
        return np.arange(len(values))
    permutation = rng.permutation(len(values))
    return permutation[np.argpartition(values[permutation], max_count)[:max_count]]
