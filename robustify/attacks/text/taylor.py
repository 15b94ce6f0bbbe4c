"""The first-order word attack of Mokarrami Sefidab et al."""

from dataclasses import dataclass

from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.context import SearchContext, SearchCoroutine


@dataclass(kw_only=True)
class Taylor(TextAttack):
    """Choose each slot's option from one gradient, and apply them in order of estimated effect."""

    name = "taylor"
    needs_gradients = True

    def explore(self, context: SearchContext) -> SearchCoroutine[None]:
        ranked_edits = yield from _rank_edits(context)
        for edit_count in range(1, min(context.space.max_edits, len(ranked_edits)) + 1):
            yield from context.score([dict(ranked_edits[:edit_count])])


def _rank_edits(context: SearchContext) -> SearchCoroutine[list[tuple[int, str]]]:
    """Return each slot's index and best option, the largest decrease of the margin first."""
    (effects,) = yield from context.effects([{}])
    slots = context.space.slots
    indices = sorted(range(len(slots)), key=lambda index: effects[index].min())
    return [(index, slots[index].options[effects[index].argmin()]) for index in indices]
