"""TextFooler (Jin et al., 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass

from robustify.attacks.text.context import SearchContext
from robustify.attacks.text.greedy import DeletionGreedy
from robustify.validation import PositiveInt


@dataclass(kw_only=True)
class TextFooler(DeletionGreedy):
    """Replace words by synonyms, in order of deletion importance.

    The threat replaces the paper's part-of-speech and sentence-similarity filters.

    Args:
        synonyms: The maximum number of synonyms tried for each word.
    """

    name = "textfooler"

    synonyms: PositiveInt = 50

    def select_options(self, context: SearchContext, index: int) -> Sequence[str]:
        return context.space.slots[index].get_synonyms()[: self.synonyms]
