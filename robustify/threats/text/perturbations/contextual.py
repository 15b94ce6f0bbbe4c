"""Substitutes that a masked language model proposes in context, as in BAE and BERT-Attack.

A language model also proposes antonyms and unrelated words, so a substitute must preserve the
word's polarity and have a contextual embedding similarity of at least `MIN_SIMILARITY`.
"""

from collections.abc import Iterator, Sequence
from random import Random
from typing import TYPE_CHECKING

from robustify.threats.text.chinese.misspelling import load_polarities
from robustify.threats.text.chinese.wordlists import PROTECTED_CHARACTERS
from robustify.threats.text.english.grammar import is_same_lexeme
from robustify.threats.text.negation import is_negation
from robustify.threats.text.perturbations.base import Edit, Perturbation
from robustify.threats.text.perturbations.known_words import is_known_word
from robustify.threats.text.segmentation import Span

if TYPE_CHECKING:
    from robustify.threats.text.perturbations.masked_language_model import MaskedLanguageModel

CANDIDATE_COUNT = 12
MIN_SIMILARITY = 0.8
MAX_POLARITY_CHANGE = 1.0
"""In log-odds of the positive against the negative completion of the polarity prompt."""
CONTEXT_LENGTH = 80
"""The number of context characters on each side of a word."""
FUNCTION_WORDS = frozenset({"though", "although", "however", "less", "least", "但是", "可是"})
"""Contrast and degree words, whose replacement can reverse a sentence's meaning."""


class Contextual(Perturbation):
    """List the proposals of a masked language model that pass the guards."""

    name = "contextual"
    mitigation = None

    def __init__(self, language: str) -> None:
        self.language = language

    @property
    def model(self) -> MaskedLanguageModel:
        from robustify.threats.text.perturbations.masked_language_model import load_language_model

        return load_language_model(self.language)

    def sample_edits(
        self, text: str, spans: Sequence[Span], density: float, rng: Random
    ) -> Iterator[Edit]:
        for start, end in spans:
            if _is_replaceable(word := text[start:end]) and rng.random() < density:
                left_context = text[max(start - CONTEXT_LENGTH, 0) : start]
                for substitute in self._find_substitutes(
                    left_context, word, text[end:][:CONTEXT_LENGTH]
                ):
                    yield Edit(start, end, substitute, (self.name,), 0.8)

    def _find_substitutes(self, left_context: str, word: str, right_context: str) -> list[str]:
        candidates = [
            candidate.capitalize() if word.istitle() else candidate
            for candidate in self.model.propose_words(
                left_context, word, right_context, CANDIDATE_COUNT
            )
            if _is_replaceable(candidate) and self._is_other_word(word, candidate)
        ]
        polarity, *polarities = self.model.compute_polarities([word, *candidates])
        candidates = [
            candidate
            for candidate, candidate_polarity in zip(candidates, polarities, strict=True)
            if abs(candidate_polarity - polarity) <= MAX_POLARITY_CHANGE
        ]
        similarities = self.model.compute_similarities(
            left_context, word, right_context, candidates
        )
        return [
            candidate
            for candidate, similarity in zip(candidates, similarities, strict=True)
            if similarity >= MIN_SIMILARITY
        ]

    def _is_other_word(self, word: str, candidate: str) -> bool:
        if self.language == "zh":
            # The prompt cannot distinguish 太慢 from 太快, so compare polarity per character.
            preserves_polarity = all(
                load_polarities().get(old_character) == load_polarities().get(new_character)
                for old_character, new_character in zip(word, candidate, strict=False)
            )
            return candidate != word and preserves_polarity and is_known_word(candidate, "zh")
        return not is_same_lexeme(word, candidate)


def _is_replaceable(word: str) -> bool:
    return (
        word.isalpha()
        and len(word.encode()) > 3  # short English words are function words
        and word.lower() not in FUNCTION_WORDS
        and not is_negation(word, "en")
        and PROTECTED_CHARACTERS.isdisjoint(word)
    )
