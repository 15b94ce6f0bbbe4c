"""The vocabulary threat: any word may be replaced by any word of a vocabulary."""

from collections.abc import Sequence
from typing import Any

from robustify.data.formatting import format_values
from robustify.errors import UsageError
from robustify.threats.text.base import TextThreat
from robustify.threats.text.hashing import compute_hash
from robustify.threats.text.segmentation import WORD, find_word_spans, validate_language
from robustify.threats.text.space import Slot
from robustify.validation import validate_value


class VocabularyThreat(TextThreat):
    """Replace words by arbitrary vocabulary words. This does not preserve the label.

    All slots share the tuple `words`, so a slot's options may include its original word.

    Args:
        words: The vocabulary. Punctuation, subword pieces and special tokens are ignored.
        language: `zh`, `en` or another language code.
        max_edits: The fraction of the words that may change, rounded up.
        side: The texts of a pair that may change: `first`, `second` or `both`.

    Raises:
        UsageError: A parameter is invalid, or `words` contains no word.
    """

    name = "vocabulary"
    unit = "words"

    def __init__(
        self, *, words: Sequence[str], language: str, max_edits: float = 0.25, side: str = "both"
    ) -> None:
        super().__init__(max_edits=max_edits, side=side)
        self.language = validate_language(language)
        tokens = validate_value("threat.words", words, list[str])
        self.words = tuple(token for token in dict.fromkeys(tokens) if WORD.fullmatch(token))
        if not self.words:
            raise UsageError(
                f"threat.words contains {format_values(tokens)}, but no word. "
                "Set it to a list such as [good,bad]."
            )

    def cut(self, text: str) -> tuple[list[Slot], int]:
        spans = find_word_spans(text, self.language)
        slots = [
            Slot(start, end, self.words) for start, end in spans if self.words != (text[start:end],)
        ]
        return slots, len(spans)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "language": self.language,
            "words": len(self.words),
            "lexicon_hash": compute_hash(sorted(self.words)),
        }
