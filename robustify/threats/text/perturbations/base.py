"""The interface of a perturbation family, and the base class of those that respell one word."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import ClassVar, NamedTuple, Protocol

import regex

from robustify.threats.text.negation import find_negation_spans, is_native_negation
from robustify.threats.text.perturbations.known_words import is_known_word
from robustify.threats.text.segmentation import Span


class Edit(NamedTuple):
    """The replacement of `text[start:end]`. An empty span inserts."""

    start: int
    end: int
    replacement: str
    families: tuple[str, ...]
    """The families that produced it, in order of application."""
    cost: float
    """The loss of legibility, from 0 to 1. The costs of families stacked in one word are summed."""


class Perturbation(Protocol):
    """A family of edits that preserve a text's meaning for a human reader."""

    name: ClassVar[str]
    mitigation: ClassVar[str | None]
    """The input normalization that removes the family's edits, or None if there is none."""

    def __init__(self, language: str) -> None: ...

    def sample_edits(
        self, text: str, spans: Sequence[Span], density: float, rng: Random
    ) -> Iterable[Edit]:
        """Return the family's edits of `text`, or a random sample where there are too many.

        Args:
            text: The text to perturb.
            spans: The `(start, end)` of each word, in reading order.
            density: The fraction of the default sample size to draw, below 1 on long texts.
            rng: The source of all randomness.
        """


class Respelling(Perturbation, ABC):
    """A family that rewrites one word at a time, independently of its context."""

    name: ClassVar[str]
    mitigation: ClassVar[str | None] = None
    cost: ClassVar[float]
    sample_count: ClassVar[int] = 5
    """The number of samples per word."""
    word_pattern: ClassVar[regex.Pattern[str]] = regex.compile(r"\w")
    """The family applies to the words that contain a match of this pattern."""
    is_lossless: ClassVar[bool] = True
    """Every letter remains recoverable. Other families leave negations and numbers unchanged."""

    def __init__(self, language: str) -> None:
        self.language = language

    @abstractmethod
    def respell_word(self, word: str, rng: Random) -> str:
        """Return a random variant of `word`, or `word` itself if this draw gives none."""

    def sample_edits(
        self, text: str, spans: Sequence[Span], density: float, rng: Random
    ) -> Iterator[Edit]:
        draw_count = max(round(density * self.sample_count), 1)
        for start, end in spans:
            if self.is_applicable(word := text[start:end]):
                for _ in range(draw_count):
                    if self.is_valid_variant(word, variant := self.respell_word(word, rng)):
                        yield Edit(start, end, variant, (self.name,), self.cost)

    def is_applicable(self, word: str) -> bool:
        """Return whether the family may respell `word`."""
        return bool(self.word_pattern.search(word)) and (
            self.is_lossless
            or not (find_negation_spans(word, self.language) or any(map(str.isdigit, word)))
        )

    def is_valid_variant(self, word: str, variant: str) -> bool:
        """Return whether `variant` differs from `word` without spelling another word."""
        if variant.lower() == word.lower():
            return variant != word
        if is_known_word(variant, self.language):
            return False
        # A separator can also expose a negation, as in "not able".
        parts = [variant, *regex.findall(r"[\p{L}\p{M}\p{Cf}]{2,}", variant)]
        has_negation = any(is_native_negation(part, self.language) for part in parts)
        return not has_negation or bool(find_negation_spans(word, self.language))
