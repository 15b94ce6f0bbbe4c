"""Greedy search in order of slot importance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.context import SearchContext, SearchCoroutine

MAX_OPTIONS_PER_SLOT = 32


@dataclass(kw_only=True)
class Greedy(TextAttack):
    """Rank the slots by one probe each, then give each in turn the option of lowest margin."""

    name = "greedy"

    def get_probe(self, context: SearchContext, index: int) -> str:
        """Return the replacement that measures the importance of the slot at `index`."""
        return context.space.slots[index].options[-1]

    def select_options(self, context: SearchContext, index: int) -> Sequence[str]:
        """Return the options to try for the slot at `index`."""
        options = context.space.slots[index].options
        if len(options) <= MAX_OPTIONS_PER_SLOT:
            return options
        option_indices = context.rng.permutation(len(options))[:MAX_OPTIONS_PER_SLOT]
        return [options[option_index] for option_index in option_indices]

    def explore(self, context: SearchContext) -> SearchCoroutine[None]:
        (margin,) = yield from context.score([{}])
        edits: dict[int, str] = {}
        gains: dict[int, float] = {}
        for index in (yield from self._rank_slots(context)):
            base_edits, displaced_gain = dict(edits), 0.0
            if len(edits) == context.space.max_edits:  # displace the edit with the lowest gain
                lowest_gain_index = min(edits, key=gains.__getitem__)
                displaced_gain = gains[lowest_gain_index]
                del base_edits[lowest_gain_index]
            options = self.select_options(context, index)
            candidates = [base_edits | {index: option} for option in options]
            margins = yield from context.score(candidates)
            if len(margins) and margins.min() < margin:
                gains[index] = margin - margins.min() + displaced_gain
                edits, margin = candidates[margins.argmin()], margins.min()

    def _rank_slots(self, context: SearchContext) -> SearchCoroutine[list[int]]:
        """Return slot indices by importance, probing in blocks to use at most half the budget."""
        slot_count = len(context.space.slots)
        block_size = math.ceil(slot_count / max(context.remaining_queries // 2, 1))
        blocks = [
            range(start, min(start + block_size, slot_count))
            for start in range(0, slot_count, block_size)
        ]
        margins = yield from context.score(
            {index: self.get_probe(context, index) for index in block} for block in blocks
        )
        block_order = np.argsort(margins, kind="stable")
        return [index for block_index in block_order for index in blocks[block_index]]


@dataclass(kw_only=True)
class DeletionGreedy(Greedy):
    """Greedy search in which a word's importance is the margin decrease when it is deleted."""

    def get_probe(self, context: SearchContext, index: int) -> str:
        return ""
