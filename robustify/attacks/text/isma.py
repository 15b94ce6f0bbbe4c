"""ISMA (Xu and Wu, 2026): a slime mould search over words, followed by look-alike characters.

The update is the continuous one of Li et al. (2020), `X = best + vb (W A - B)` or `X = vc X`, with
the paper's logic operators as its arithmetic. docs/attacks.md lists the choices that the paper
does not specify.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.context import SearchContext, SearchCoroutine
from robustify.attacks.text.shrink import Shrink
from robustify.attacks.text.word_logic import apply_and, apply_or, apply_xor
from robustify.threats.text.space import Edits
from robustify.validation import UnitInterval

MAX_MUTATION_ATTEMPTS = 4


@dataclass(kw_only=True)
class Isma(TextAttack):
    """A population-based search that needs no gradients.

    Args:
        population: The number of candidates per iteration, at least 2.
        restart: The probability that a member is replaced by a random one in an iteration.
        lookalike_share: The fraction of the query budget reserved for the look-alike stage, if the
            text has look-alike options.
    """

    name = "isma"
    minimizer = Shrink()  # ISMA's candidates use the whole edit budget

    population: Annotated[int, Field(ge=2)] = 6
    restart: UnitInterval = 0.03
    lookalike_share: UnitInterval = 0.2

    def explore(self, context: SearchContext) -> SearchCoroutine[None]:
        has_lookalikes = any(slot.get_respellings() for slot in context.space.slots)
        reserved_fraction = self.lookalike_share if has_lookalikes else 0
        reserved_queries = int(reserved_fraction * context.remaining_queries)
        try:
            yield from self._run_slime_mould(context, reserved_queries)
            if reserved_queries:
                yield from self._run_lookalike_stage(context)
        finally:
            if context.state.edit_history:
                context.state.edit_history.update_effects(context)

    def _run_slime_mould(
        self, context: SearchContext, reserved_queries: int
    ) -> SearchCoroutine[None]:
        """Evolve the population until `reserved_queries` queries remain."""
        mould = SlimeMould(context)
        iteration_count = math.ceil(
            (context.remaining_queries - reserved_queries) / self.population
        )
        history = context.state.edit_history
        warm_start_edits = history.suggest_candidates(context, self.population) if history else []
        positions = [mould.encode_edits(edits) for edits in warm_start_edits]
        positions += [mould.sample_position() for _ in range(self.population - len(positions))]
        best_position, best_margin = positions[0], np.inf
        for iteration in range(1, iteration_count):
            margins = yield from context.score(map(mould.decode_position, positions))
            if margins.min() < best_margin:
                best_position, best_margin = positions[margins.argmin()], margins.min()
            progress = iteration / (iteration_count + 1)
            positions = [
                mould.sample_position() if context.rng.random() < self.restart else position
                for position in mould.update_positions(
                    positions, margins, best_position, best_margin, progress
                )
            ]
        final_positions = positions[: max(context.remaining_queries - reserved_queries, 0)]
        yield from context.score(map(mould.decode_position, final_positions))

    def _run_lookalike_stage(self, context: SearchContext) -> SearchCoroutine[None]:
        """Add a random look-alike to the best candidate, replacing an edit at `max_edits`."""
        slots, rng = context.space.slots, context.rng
        # Counts instead of a list of edits, which would take gigabytes for a long text.
        option_counts = np.array([len(slot.get_respellings()) for slot in slots])
        cumulative_counts = option_counts.cumsum()
        while True:
            candidates = []
            for flat_index in rng.integers(cumulative_counts[-1], size=self.population):
                index = int(np.searchsorted(cumulative_counts, flat_index, side="right"))
                option = slots[index].get_respellings()[
                    flat_index - cumulative_counts[index] + option_counts[index]
                ]
                other_edits = [edit for edit in context.best_edits.items() if edit[0] != index]
                if len(other_edits) == context.space.max_edits:
                    other_edits.pop(rng.integers(len(other_edits)))
                candidates.append(dict(other_edits) | {index: option})
            yield from context.score(candidates)


class SlimeMould:
    """The position update for the text of `context`.

    A position has shape `(slot_count,)`. It holds 0 for an unedited slot, and otherwise the option
    index plus 1.
    """

    def __init__(self, context: SearchContext) -> None:
        self._context = context
        self._rng = context.rng
        self._word_counts = np.array([len(slot.options) + 1 for slot in context.space.slots])
        self._max_edits = context.space.max_edits

    def decode_position(self, position: np.ndarray) -> Edits:
        """Return the edits that `position` represents."""
        slots = self._context.space.slots
        return {
            index: slots[index].options[word_index - 1]
            for index, word_index in enumerate(position.tolist())
            if word_index
        }

    def encode_edits(self, edits: Edits) -> np.ndarray:
        """Return the position that represents `edits`."""
        position = np.zeros_like(self._word_counts)
        for index, option in edits.items():
            position[index] = self._context.space.slots[index].options.index(option) + 1
        return position

    def sample_position(self) -> np.ndarray:
        """Return a random position that uses the whole edit budget."""
        position = self._rng.integers(1, self._word_counts)
        return self._enforce_edit_budget(position, np.zeros_like(self._word_counts))

    def update_positions(
        self,
        positions: list[np.ndarray],
        margins: np.ndarray,
        best_position: np.ndarray,
        best_margin: float,
        progress: float,
    ) -> list[np.ndarray]:
        """Return the next population.

        Args:
            positions: The current population.
            margins: Its margins, shape `(population,)`.
            best_position: The position with the lowest margin so far.
            best_margin: The margin of `best_position`.
            progress: The completed fraction of the iterations, below 1.
        """
        rng, word_counts, member_count = self._rng, self._word_counts, len(positions)
        population, margins = np.stack(positions), margins[:, None]

        def sample_mask(probability: np.ndarray) -> np.ndarray:
            return rng.random(population.shape) < probability

        # Normalized by this iteration's range, for invariance to the scale of the logits.
        margin_range = np.ptp(margins) or 1.0
        relative_margins = (margins - margins.min()) / margin_range
        approach_probability = np.tanh(1 + (margins - best_margin) / margin_range)
        step_scale = min(1.0, (self._max_edits + 1) / len(word_counts))
        first_indices = rng.integers(member_count, size=member_count)
        offsets = rng.integers(1, member_count, member_count)
        first_parents, second_parents = (
            population[first_indices],
            population[(first_indices + offsets) % member_count],
        )
        weighted_parents = np.where(
            margins <= np.median(margins),
            apply_or(first_parents, best_position, word_counts, rng),
            apply_and(first_parents, best_position, word_counts, rng),
        )
        weight_probability = rng.random(margins.shape) * np.log10(relative_margins + 1)
        first_parents = np.where(sample_mask(weight_probability), weighted_parents, first_parents)
        difference = apply_xor(first_parents, second_parents, word_counts, rng)
        vb = np.arctanh(1 - progress) * rng.random(population.shape)
        approach_positions = np.where(
            sample_mask(vb * step_scale),
            apply_or(difference, best_position, word_counts, rng),
            best_position,
        )
        vc = (1 - progress) * rng.random(population.shape)
        contracted_positions = np.where(sample_mask(vc), population, 0)
        new_positions: list[np.ndarray] = []
        for position in np.where(
            sample_mask(approach_probability), approach_positions, contracted_positions
        ):
            admissible_position = self._enforce_edit_budget(position, best_position)
            new_positions.append(self._mutate_until_new(admissible_position, new_positions))
        return new_positions

    def _mutate_until_new(
        self, position: np.ndarray, other_positions: list[np.ndarray]
    ) -> np.ndarray:
        """XOR words until `position` uses the edit budget, is unscored and is no duplicate."""
        for _ in range(MAX_MUTATION_ATTEMPTS):
            unused_edit_count = min(self._max_edits, len(position)) - np.count_nonzero(position)
            is_duplicate = position.tobytes() in map(np.ndarray.tobytes, other_positions)
            if (
                not unused_edit_count
                and not is_duplicate
                and self._context.is_new(self.decode_position(position))
            ):
                break
            eligible_indices = (
                np.flatnonzero(position == 0) if unused_edit_count else np.arange(len(position))
            )
            indices = self._rng.permutation(eligible_indices)[: max(unused_edit_count, 1)]
            mutated_position = position.copy()
            other_words = apply_xor(position, position, self._word_counts, self._rng)
            mutated_position[indices] = other_words[indices]
            position = self._enforce_edit_budget(mutated_position, position)
        return position

    def _enforce_edit_budget(self, position: np.ndarray, parent: np.ndarray) -> np.ndarray:
        """Revert random edits beyond the budget, preferring those inherited from `parent`."""
        edited_indices = position.nonzero()[0]
        if len(edited_indices) <= self._max_edits:
            return position
        is_new_edit = (position != parent)[edited_indices]
        priorities = self._rng.random(len(edited_indices)) + 0.5 * is_new_edit
        admissible_position = position.copy()
        admissible_position[edited_indices[np.argsort(-priorities)[self._max_edits :]]] = 0
        return admissible_position
