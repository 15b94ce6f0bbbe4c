"""Block coordinate descent over slots, for texts too long for a fixed query budget.

A pass measures each single edit's effect on the current text with one query, and applies the
effective edits of each block together. One pass finds the exact optimum of a linear model.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import batched
from typing import NamedTuple

import numpy as np

from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.context import SearchContext, SearchCoroutine
from robustify.threats.text.space import Edits

BLOCK_SIZE = 32
OPTION_TIERS = (slice(0, 1), slice(1, 4), slice(4, None))
"""Every slot is queried once before any is queried again: its options' effects are correlated."""
MAX_SLOTS_PER_WORD = 16
MIN_RELATIVE_GAIN = 0.25
"""The search stops after a pass that gains less than this fraction of the remaining margin."""


@dataclass(kw_only=True)
class CoordinateDescent(TextAttack):
    """Improve the best candidate of earlier attacks, one block of single edits at a time."""

    name = "coordinate_descent"

    def explore(self, context: SearchContext) -> SearchCoroutine[None]:
        (margin,) = yield from context.score([context.scores.best_edits])
        solution = _Solution(context, context.scores.best_edits, margin)
        while True:
            initial_margin = solution.margin
            yield from _run_pass(context, solution)
            if initial_margin - solution.margin <= MIN_RELATIVE_GAIN * solution.margin:
                context.scores.is_converged = True
                return


class _Move(NamedTuple):
    """A new option for one slot (None restores the original), and its measured effect."""

    effect: float
    slot_index: int
    option: str | None


class _Solution:
    """The current edits and margin. An edit's effect is the margin with it minus that without."""

    def __init__(self, context: SearchContext, edits: Edits, margin: float) -> None:
        self.context = context
        self.edits = edits
        self.margin = margin
        self.effects = dict.fromkeys(edits, 0.0)
        words = context.space.group_slots_by_word(MAX_SLOTS_PER_WORD)
        self._word_indices = [word_index for word_index, word in enumerate(words) for _ in word]
        self._remeasured_slots: set[int] = set()

    def measure_current_edits(self, slot_indices: Sequence[int]) -> SearchCoroutine[None]:
        """Update the effects of the edits at `slot_indices`, by removing each in turn."""
        margins = yield from self.context.score(
            _set_option(self.edits, index, None) for index in slot_indices
        )
        self.effects.update(zip(slot_indices, (self.margin - margins).tolist(), strict=True))
        self._remeasured_slots.update(slot_indices)

    def measure_moves(
        self, changes: Sequence[tuple[int, str | None]]
    ) -> SearchCoroutine[list[_Move]]:
        """Score each (slot index, option) on the current text, even beyond the edit budget."""
        if not changes:
            return []
        margins = yield from self.context.score(
            _set_option(self.edits, index, option) for index, option in changes
        )
        return [
            _Move(self.effects.get(index, 0.0) + margin - self.margin, index, option)
            for (index, option), margin in zip(changes, margins.tolist(), strict=True)
        ]

    def apply_moves(self, moves: Sequence[_Move]) -> SearchCoroutine[None]:
        """Apply as many of `moves` as lower the margin, verifying each combination by a query."""
        while moves := self._select_improving_moves(moves):
            # Edits of one word are rarely additive, so the others are measured again afterwards.
            moves_by_word: dict[int, _Move] = {}
            for move in moves:
                moves_by_word.setdefault(self._word_indices[move.slot_index], move)
            independent_moves = list(moves_by_word.values())
            yield from self._remeasure_displaced_edits(independent_moves)
            prefix_lengths = _get_prefix_lengths(len(independent_moves))
            combinations = [
                self._combine_moves(independent_moves[:length]) for length in prefix_lengths
            ]
            margins = yield from self.context.score(edits for edits, _ in combinations)
            best_index = int(margins.argmin())
            if margins[best_index] >= self.margin:
                return
            self.edits, self.effects = combinations[best_index]
            self.margin = float(margins[best_index])
            self._remeasured_slots.clear()
            applied_moves = set(independent_moves[: prefix_lengths[best_index]])
            moves = yield from self.measure_moves(
                [(move.slot_index, move.option) for move in moves if move not in applied_moves]
            )

    def _select_improving_moves(self, moves: Iterable[_Move]) -> list[_Move]:
        """Return each slot's best move if it outranks the edit that it displaces, best first."""
        is_at_edit_limit = len(self.edits) >= self.context.space.max_edits
        threshold = min(max(self.effects.values()), 0.0) if is_at_edit_limit else 0.0
        best_moves: dict[int, _Move] = {}
        for move in sorted(moves, key=lambda move: move.effect):
            if move.effect < self.effects.get(move.slot_index, threshold):
                best_moves.setdefault(move.slot_index, move)
        return list(best_moves.values())

    def _remeasure_displaced_edits(self, moves: Sequence[_Move]) -> SearchCoroutine[None]:
        """Update the possibly stale effects of the edits that `moves` would displace."""
        added_count = sum(move.slot_index not in self.edits for move in moves)
        excess_count = len(self.edits) + added_count - self.context.space.max_edits
        while stale_indices := [
            index
            for index in nlargest(excess_count, self.effects, key=self.effects.__getitem__)
            if index not in self._remeasured_slots
        ]:
            yield from self.measure_current_edits(stale_indices)

    def _combine_moves(self, moves: Iterable[_Move]) -> tuple[Edits, dict[int, float]]:
        """Return the edits and effects after `moves`, keeping the `max_edits` lowest effects."""
        edits, effects = dict(self.edits), dict(self.effects)
        for effect, index, option in moves:
            if option is None:
                del edits[index], effects[index]
            else:
                edits[index], effects[index] = option, effect
        excess_count = len(edits) - self.context.space.max_edits
        for index in nlargest(excess_count, effects, key=effects.__getitem__):
            del edits[index], effects[index]
        return edits, effects


def _run_pass(context: SearchContext, solution: _Solution) -> SearchCoroutine[None]:
    """Remove the edits that increase the margin, then try every slot's options."""
    for slot_indices in batched(list(solution.edits), BLOCK_SIZE, strict=False):
        yield from solution.measure_current_edits(slot_indices)
        yield from solution.apply_moves([_Move(0.0, index, None) for index in slot_indices])
    option_orders, priorities = yield from _order_options(context, solution.edits)
    for tier in OPTION_TIERS:
        slot_order = np.argsort(priorities, kind="stable").tolist()
        if tier.start == 0:
            priorities[:] = np.inf  # measured effects replace the estimates
        changes = _iterate_changes(context, slot_order, option_orders, tier)
        for block in batched(changes, BLOCK_SIZE, strict=False):
            moves = yield from solution.measure_moves(block)
            for move in moves:
                priorities[move.slot_index] = min(priorities[move.slot_index], move.effect)
            yield from solution.apply_moves(moves)


def _order_options(
    context: SearchContext, edits: Edits
) -> SearchCoroutine[tuple[list[np.ndarray], np.ndarray]]:
    """Return each slot's option indices to try and its priority: by gradient, or else random."""
    slots, rng = context.space.slots, context.rng
    option_limit = context.environment.threat.options_per_pass
    option_orders = [
        rng.choice(option_count, min(option_count, option_limit), replace=False)
        for option_count in (len(slot.options) for slot in slots)
    ]
    priorities = rng.random(len(slots))
    if context.gradient_model is not None:
        (effects,) = yield from context.effects([edits])
        for index, slot_effects in enumerate(effects):
            if slot_effects.any():
                option_orders[index] = slot_effects.argsort()[:option_limit].copy()
                priorities[index] = slot_effects.min()
    return option_orders, priorities


def _iterate_changes(
    context: SearchContext, slot_order: list[int], option_orders: list[np.ndarray], tier: slice
) -> Iterator[tuple[int, str]]:
    for index in slot_order:
        options = context.space.slots[index].options
        for option_index in option_orders[index][tier].tolist():
            yield index, options[option_index]


def _set_option(edits: Edits, index: int, option: str | None) -> Edits:
    changed_edits = dict(edits)
    if option is None:
        del changed_edits[index]
    else:
        changed_edits[index] = option
    return changed_edits


def _get_prefix_lengths(move_count: int) -> list[int]:
    """Return the powers of two below `move_count`, then `move_count`."""
    return [2**exponent for exponent in range((move_count - 1).bit_length())] + [move_count]
