"""Synonyms from the built-in English and Chinese lexicons (`terrible` to `awful`)."""

from collections.abc import Iterator, Sequence
from random import Random

from robustify.data.chinese import get_word_frequency
from robustify.threats.text.chinese.wordlists import NEGATORS
from robustify.threats.text.perturbations.base import Edit, Perturbation
from robustify.threats.text.segmentation import Span
from robustify.threats.text.words import WordThreat

MIN_CHINESE_FREQUENCY = 150


class Synonym(Perturbation):
    """List every synonym that the language's lexicon has for a word in its context."""

    name = "synonym"
    mitigation = None

    def __init__(self, language: str) -> None:
        self.language = language
        self.lexicon = WordThreat(language=language, lookalikes=False).lexicon

    def sample_edits(
        self, text: str, spans: Sequence[Span], density: float, rng: Random
    ) -> Iterator[Edit]:
        for slot in self.lexicon.find_slots(text, list(spans)):
            for option in slot.options:
                if self.language != "zh" or _is_valid_chinese_synonym(
                    text, slot.start, slot.end, option
                ):
                    yield Edit(slot.start, slot.end, option, (self.name,), 0.6)


def _is_valid_chinese_synonym(text: str, start: int, end: int, option: str) -> bool:
    """Return whether `option` preserves the form and usage of `text[start:end]`."""
    # HowNet's groups ignore collocation.
    word, previous_character = text[start:end], text[max(start - 1, 0) : start]
    # A negator binds a noun or verb into a fixed expression: 没办法 has no variant 没措施.
    if previous_character in NEGATORS and set(word).isdisjoint(option):
        return False
    # A longer word is mostly a derived form with another part of speech: 方便 and 便携式.
    return len(option) <= max(len(word), 2) and get_word_frequency(option) >= MIN_CHINESE_FREQUENCY
