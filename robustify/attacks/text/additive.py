"""A query-efficient search that learns the effect of each single edit from its own queries."""

from dataclasses import dataclass

from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.context import SearchContext, SearchCoroutine
from robustify.attacks.text.effect_model import create_effect_model

MAX_SLOTS_PER_WORD = 8
"""A longer sequence of letter slots counts as several words."""
WORD_PHASE_TEXT_COUNT = 100
"""Until this many texts are scored, each word gets at most one edit, which usually suffices."""


@dataclass(kw_only=True)
class Additive(TextAttack):
    """Thompson sampling on a model of the margin as a sum of edit effects."""

    name = "additive"

    def explore(self, context: SearchContext) -> SearchCoroutine[None]:
        max_edits = context.space.max_edits
        model = yield from create_effect_model(context, MAX_SLOTS_PER_WORD)
        previous_text_count = -1
        while previous_text_count < len(context.scores) < WORD_PHASE_TEXT_COUNT:
            previous_text_count = len(context.scores)
            yield from context.score(model.suggest_candidates(max_edits))
        model = yield from create_effect_model(context)
        while True:
            yield from context.score(
                model.suggest_candidates(max_edits) or [context.sample_edits()]
            )
