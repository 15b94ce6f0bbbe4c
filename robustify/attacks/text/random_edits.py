"""Random search: a baseline for other searches and, without queries, data augmentation."""

from dataclasses import dataclass

from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.context import SearchContext, SearchCoroutine

BATCH_SIZE = 8


@dataclass(kw_only=True)
class RandomEdits(TextAttack):
    """Score random candidates that use the whole edit budget.

    Args:
        blind: Whether to propose one random candidate without querying the model.
    """

    name = "random"

    blind: bool = False

    def explore(self, context: SearchContext) -> SearchCoroutine[None]:
        if self.blind:
            context.propose_edits(context.sample_edits())
            return
        while True:
            yield from context.score([context.sample_edits() for _ in range(BATCH_SIZE)])
