"""First-order estimates of edits, for a model that encodes each word as a row of characters.

Flipping character a to b changes the objective by the one-hot gradient at b minus that at a. An
insertion or a deletion shifts the following characters of its word, which is a sequence of N flips.
As in HotFlip (Ebrahimi et al., 2018), each estimate is divided by the norm of its direction,
sqrt(2N), here relative to the norm of a single flip.
"""

from collections.abc import Callable, Sequence

import numpy as np

from robustify.data.examples import Text, get_sides
from robustify.victims.text.caching import MemoizedMethod
from robustify.victims.text.windows import Span

PADDING_ID = 0
FLIP, INSERT, APPEND, DELETE = EDIT_TYPES = range(4)


class CharacterEditEstimator:
    """Estimate edit effects from one-hot gradients.

    Args:
        get_character_id: Maps a character to its index in the embedding table.
    """

    def __init__(self, get_character_id: Callable[[str], int]) -> None:
        self.get_character_id = get_character_id
        self._classify_edits_cached = MemoizedMethod(self._classify_edits, max_size=4096)

    def estimate_effects(
        self,
        text: Text,
        word_spans: Sequence[Span],
        character_ids: np.ndarray,
        gradient: np.ndarray,
        spans: Sequence[Span],
        options: Sequence[tuple[str, ...]],
    ) -> list[np.ndarray]:
        """Estimate how each replacement changes the objective.

        Args:
            text: The text to edit.
            word_spans: The span of each encoded word.
            character_ids: The encoded words, shape `(words, word_length)`.
            gradient: The one-hot gradient, shape `(words, word_length, alphabet)`.
            spans: The character ranges to replace.
            options: For each span, its replacement strings.

        Returns:
            For each span, an array with the estimated change for each of its options.
        """
        flip_effects = gradient - np.take_along_axis(gradient, character_ids[..., None], 2)
        edit_effects = _compute_single_edit_effects(flip_effects, character_ids)
        locations = {
            (side, offset): (word_index, offset - start)
            for word_index, (side, start, end) in enumerate(word_spans)
            for offset in range(start, end)
        }
        sides = get_sides(text)
        effects = []
        for (side, start, end), replacements in zip(spans, options, strict=True):
            if (side, start) not in locations or end == start:  # whitespace, or outside the window
                effects.append(np.zeros(len(replacements)))
                continue
            word_index, offset = locations[side, start]
            edit_indices = self._classify_edits_cached(sides[side][start:end], replacements)
            if edit_indices is not None:
                effects.append(edit_effects[word_index, offset][edit_indices])
                continue
            suffix = sides[side][end : word_spans[word_index][2]]
            suffix_flip_effects = flip_effects[word_index, offset:]
            estimates = [
                self._estimate_suffix_effect(suffix_flip_effects, replacement + suffix)
                for replacement in replacements
            ]
            effects.append(np.array(estimates))
        return effects

    def _estimate_suffix_effect(self, flip_effects: np.ndarray, suffix: str) -> float:
        """Return the effect of replacing a word's trailing characters by `suffix`."""
        ids = np.full(len(flip_effects), PADDING_ID)
        ids[: len(suffix)] = [self.get_character_id(character) for character in suffix[: len(ids)]]
        terms = flip_effects[np.arange(len(ids)), ids]
        return terms.sum() / np.sqrt(np.count_nonzero(terms) or 1)

    def _classify_edits(
        self, original: str, options: tuple[str, ...]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the edit types and character IDs, or None unless each edits one character."""
        if len(original) > 1:
            return None
        edits = []
        for option in options:
            if not option:
                edits.append((DELETE, PADDING_ID))
            elif len(option) == 1:
                edits.append((FLIP, self.get_character_id(option)))
            elif option[1:] == original:
                edits.append((INSERT, self.get_character_id(option[0])))
            elif option[:-1] == original:
                edits.append((APPEND, self.get_character_id(option[1])))
            else:
                return None
        edit_types, character_ids = np.array(edits).T
        return edit_types, character_ids


def _compute_single_edit_effects(flip_effects: np.ndarray, character_ids: np.ndarray) -> np.ndarray:
    """Return the effects of all single edits, shape `(words, word_length, types, alphabet)`."""

    def sum_suffix_flips(shifted_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the total effect and flip count of applying `shifted_ids` from each offset on."""
        terms = np.take_along_axis(flip_effects, shifted_ids[..., None], 2)[..., 0]
        stacked_terms = np.stack([terms, shifted_ids != character_ids]).astype(flip_effects.dtype)
        reversed_sums = stacked_terms[..., ::-1].cumsum(2)
        total_effects, flip_counts = np.insert(reversed_sums, 0, 0, axis=2)[..., ::-1]
        return total_effects[..., None], flip_counts[..., None]

    shape = (*character_ids.shape, len(EDIT_TYPES), flip_effects.shape[2])
    effects = np.zeros(shape, flip_effects.dtype)
    effects[:, :, FLIP] = flip_effects
    total_effects, flip_counts = sum_suffix_flips(np.insert(character_ids[:, :-1], 0, 0, axis=1))
    effects[:, :, INSERT] = (flip_effects + total_effects[:, 1:]) / np.sqrt(flip_counts[:, 1:] + 1)
    effects[:, :-1, APPEND] = effects[:, 1:, INSERT]
    total_effects, flip_counts = sum_suffix_flips(
        np.insert(character_ids[:, 1:], shape[1] - 1, 0, axis=1)
    )
    effects[:, :, DELETE] = total_effects[:, :-1] / np.sqrt(np.maximum(flip_counts[:, :-1], 1))
    return effects
