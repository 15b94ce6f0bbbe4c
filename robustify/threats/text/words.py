"""The word-level threat: words are replaced by substitutes that preserve the meaning."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from robustify.errors import UsageError
from robustify.threats.text.base import TextThreat
from robustify.threats.text.lexicon_file import LexiconFile
from robustify.threats.text.segmentation import (
    Span,
    count_words,
    find_word_spans,
    validate_language,
)
from robustify.threats.text.space import Slot
from robustify.validation import PositiveInt, validate_value

DEFAULT_LEXICONS = {"zh": "hownet", "en": "english"}
LEXICON_LANGUAGES = {"hownet": "zh", "openhownet": "zh", "english": "en"}


class Lexicon(Protocol):
    """A source of word substitutes."""

    content_hash: str
    """A hash of all tables and rules that determine the slots."""

    def find_slots(self, text: str, spans: list[Span]) -> list[Slot]:
        """Return a slot for each word at `spans` that has substitutes."""


class WordThreat(TextThreat):
    """Replace words by synonyms and, in Chinese, by look-alike spellings.

    Args:
        language: `zh`, `en` or, with a lexicon file, any language code.
        lexicon: `hownet`, `openhownet`, `english` or a file. None selects the language's default.
        lookalikes: Whether `hownet` and `openhownet` also offer look-alike spellings.
        max_options: The maximum number of options for each word; None for no limit.
        max_edits: The fraction of the words that may change, rounded up.
        side: The texts of a pair that may change: `first`, `second` or `both`.

    Raises:
        UsageError: A parameter is invalid, or the lexicon is missing or malformed.
    """

    name = "words"
    unit = "words"

    def __init__(
        self,
        *,
        language: str,
        lexicon: str | Path | None = None,
        lookalikes: bool = True,
        max_options: int | None = None,
        max_edits: float = 0.25,
        side: str = "both",
    ) -> None:
        super().__init__(max_edits=max_edits, side=side)
        self.language = validate_language(language)
        lookalikes = validate_value("threat.lookalikes", lookalikes, bool)
        max_options = validate_value("threat.max_options", max_options, PositiveInt | None)
        source = DEFAULT_LEXICONS.get(language) if lexicon is None else str(lexicon)
        if source is None:
            raise UsageError(
                f"threat.language={language} has no built-in substitutes; only zh and en do. "
                "Set threat.lexicon=FILE.tsv, or use threat=characters."
            )
        if LEXICON_LANGUAGES.get(source, language) != language:
            raise UsageError(
                f"threat.lexicon={source} is for {LEXICON_LANGUAGES[source]} text, not {language}. "
                "Omit it, or set it to a TSV file."
            )
        self.lexicon_name = source if source in LEXICON_LANGUAGES else "file"
        if max_options is not None and self.lexicon_name == "file":
            raise UsageError(
                f"threat.max_options={max_options} does not apply to a lexicon file, which is "
                "used as written. Omit it."
            )
        self.max_options = max_options
        self.lookalikes = lookalikes and LEXICON_LANGUAGES.get(source) == "zh"
        self.lexicon = self._load_lexicon(source)

    def cut(self, text: str) -> tuple[list[Slot], int]:
        spans = find_word_spans(text, self.language)
        slots = self.lexicon.find_slots(text, spans)
        if (max_options := self.max_options) is not None:
            slots = [
                replace(
                    slot, options=slot.options[:max_options], families=slot.families[:max_options]
                )
                for slot in slots
            ]
        return slots, count_words(text, spans, self.language)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "language": self.language,
            "lexicon": self.lexicon_name,
            "lexicon_hash": self.lexicon.content_hash,
            "lookalikes": self.lookalikes,
            "max_options": self.max_options,
        }

    def _load_lexicon(self, source: str) -> Lexicon:
        if source == "english":
            from robustify.threats.text.english import EnglishSubstitutes

            return EnglishSubstitutes()
        if source in LEXICON_LANGUAGES:
            from robustify.threats.text.chinese.substitutes import ChineseSubstitutes

            return ChineseSubstitutes(source, lookalikes=self.lookalikes)
        return LexiconFile(Path(source).expanduser(), self.language)
