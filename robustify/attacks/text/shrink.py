"""Reduce the edit count of an adversarial example, to isolate the necessary edits."""

from dataclasses import dataclass, replace
from itertools import batched, islice

from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.context import SearchContext, SearchCoroutine
from robustify.attacks.text.effect_model import create_effect_model
from robustify.validation import NonNegativeInt


@dataclass(kw_only=True)
class Shrink(TextAttack):
    """Start from the adversarial example that an earlier attack cached, and remove edits.

    Args:
        queries_per_reduction: The query budget for finding an adversarial example with one edit
            fewer, once no edit can be reverted.
    """

    name = "shrink"

    queries_per_reduction: NonNegativeInt = 24

    def explore(self, context: SearchContext) -> SearchCoroutine[None]:
        if not context.scores.best_score.is_adversarial:
            return
        context.stops_at_success = False
        yield from context.score([context.scores.best_edits])
        while True:
            yield from _revert_unnecessary_edits(context)
            edit_count = len(context.best_edits)
            if edit_count > 1:
                yield from self._search_smaller_change(context)
            if len(context.best_edits) == edit_count:
                return

    def _search_smaller_change(self, context: SearchContext) -> SearchCoroutine[None]:
        """Score the effect model's suggestions, then enumerated candidates, until one succeeds."""
        max_edits, budget = len(context.best_edits) - 1, context.state.budget
        model = yield from create_effect_model(context)
        query_limit = budget.used + self.queries_per_reduction
        smaller_space = replace(context.space, max_edits=max_edits)
        unscored_candidates = filter(context.is_new, smaller_space.enumerate_edits())
        while len(context.best_edits) > max_edits and budget.used < query_limit:
            candidates = model.suggest_candidates(max_edits) or list(islice(unscored_candidates, 1))
            if not candidates:
                return
            yield from context.score(candidates)


def _revert_unnecessary_edits(context: SearchContext) -> SearchCoroutine[None]:
    """Revert edits in groups of halving size, which is fast when most are unnecessary."""
    group_size = max(len(context.best_edits) // 2, 1)
    while len(context.best_edits) > 1:
        slot_indices = list(context.best_edits)
        for reverted_indices in map(set, batched(slot_indices, group_size, strict=False)):
            remaining_edits = {
                index: option
                for index, option in context.best_edits.items()
                if index not in reverted_indices
            }
            if remaining_edits:
                yield from context.score([remaining_edits])
        if group_size == 1 and len(context.best_edits) == len(slot_indices):
            return
        group_size = max(group_size // 2, 1)
