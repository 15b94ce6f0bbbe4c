"""A character-level search after Charmer (Abad Rocamora et al., 2024).

Charmer probes every position, then tries the whole alphabet at the best twenty. This version uses
successive halving instead, which needs far fewer queries: each round evaluates more options
at the half of the positions with the lowest margins.
"""

from dataclasses import dataclass
from itertools import batched

import numpy as np

from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.context import SearchContext, SearchCoroutine
from robustify.threats.text.space import Edits
from robustify.validation import PositiveInt

BATCH_SIZE = 32
HALVING_ROUND_COUNT = 4
MAX_RESERVED_STEPS = 5
"""The remaining queries are divided among at most this many of the remaining edits."""


@dataclass(kw_only=True)
class Charmer(TextAttack):
    """Add the best single edit, repeatedly.

    Args:
        positions: The maximum number of positions that pass the first round of a step.
        queries_per_edit: The maximum number of queries for choosing one edit.
    """

    name = "charmer"

    positions: PositiveInt = 20
    queries_per_edit: PositiveInt = 320

    def explore(self, context: SearchContext) -> SearchCoroutine[None]:
        edits: Edits = {}
        while len(edits) < min(context.space.max_edits, len(context.space.slots)):
            step_count = min(context.space.max_edits - len(edits), MAX_RESERVED_STEPS)
            query_budget = min(self.queries_per_edit, context.remaining_queries // step_count + 1)
            edits = yield from self._add_best_edit(context, edits, query_budget)

    def _add_best_edit(
        self, context: SearchContext, edits: Edits, query_budget: int
    ) -> SearchCoroutine[Edits]:
        slots, rng = context.space.slots, context.rng
        free_indices = [index for index in range(len(slots)) if index not in edits]
        active_indices = rng.permutation(free_indices)[: max(query_budget // 2, 1)].tolist()
        untried_options = {
            index: rng.permutation(len(slots[index].options)) for index in active_indices
        }
        best_by_slot: dict[int, tuple[float, str]] = {}
        options_per_slot = 1
        queries_per_round = (query_budget - len(active_indices)) // HALVING_ROUND_COUNT
        while True:
            new_edits = [
                (index, slots[index].options[option_index])
                for index in active_indices
                for option_index in untried_options[index][:options_per_slot]
            ]
            for batch in batched(new_edits, BATCH_SIZE, strict=False):
                margins = yield from context.score(
                    [{**edits, index: option} for index, option in batch]
                )
                for (index, option), margin in zip(batch, margins, strict=True):
                    previous_best = best_by_slot.get(index, (np.inf, ""))
                    best_by_slot[index] = min(previous_best, (margin, option))
            for index in active_indices:
                untried_options[index] = untried_options[index][options_per_slot:]
            active_count = min(self.positions, len(active_indices) // 2)
            active_indices = sorted(active_indices, key=best_by_slot.__getitem__)[:active_count]
            options_per_slot = queries_per_round // max(active_count, 1)
            if options_per_slot == 0 or active_count <= 1:
                break
        best_index = min(best_by_slot, key=best_by_slot.__getitem__)
        return {**edits, best_index: best_by_slot[best_index][1]}
