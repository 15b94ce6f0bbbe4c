"""Exhaustive search, which proves robustness where the search space is small."""

from dataclasses import dataclass
from itertools import batched

from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.context import SearchContext, SearchCoroutine

BATCH_SIZE = 8


@dataclass(kw_only=True)
class Exhaustive(TextAttack):
    """Score every admissible perturbation in float32, if their count fits the query budget."""

    name = "exhaustive"

    def explore(self, context: SearchContext) -> SearchCoroutine[None]:
        space = context.space
        if not space.has_at_most(context.remaining_queries):
            return
        for batch in batched(space.enumerate_edits(), BATCH_SIZE, strict=False):
            yield from context.score_float32(batch)
        # An unreachable target class proves nothing about the other classes.
        context.state.result.is_exhausted = not space.is_sampled and context.state.target is None
