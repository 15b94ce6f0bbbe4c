"""The interface between one text search and the engine: budget, cache and best result."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from torch import Tensor

from robustify.attacks.state import AttackState
from robustify.attacks.text.cache import Score, SearchCache, compute_rank, compute_text_key
from robustify.data.examples import Text, get_sides
from robustify.threats.text.base import TextThreat
from robustify.threats.text.space import Edits, Space
from robustify.victims.text.base import EmbeddingVictim

GRADIENT_COST = 2
"""The queries that one forward and backward pass counts as."""
MAX_REQUEST_CHARACTERS = 2**19
MAX_EFFECT_COUNT = 2**24
"""The number of first-order effects that a search may hold in memory at once."""
IDLE_ROUNDS_BEFORE_COVERAGE_CHECK = 2
MAX_IDLE_ROUNDS = 300
"""A search is stopped after this many consecutive `score` calls without a new text."""


class RequestKind(Enum):
    """The quantity that the engine computes for the texts of a request."""

    SCORES = auto()
    FLOAT32_SCORES = auto()
    GRADIENTS = auto()


@dataclass
class Request:
    """A batch of texts for which a search requests scores or gradients."""

    kind: RequestKind
    texts: list[Text]


type SearchCoroutine[Result] = Generator[Request, Any, Result]
"""A part of a search. Call it with `yield from`, and the engine answers its requests."""


class SearchFinished(Exception):
    """Ends a search on success or at its query limit, so that searches need not test for either."""


@dataclass
class SearchEnvironment:
    """The state common to the searches of one attack on a batch of examples."""

    threat: TextThreat
    gradient_model: EmbeddingVictim | None

    @cached_property
    def lowercase_vocabulary(self) -> frozenset[str]:
        """The gradient model's vocabulary, in lower case."""
        words = self.gradient_model.vocabulary if self.gradient_model else ()
        return frozenset(map(str.lower, words))


class SearchContext:
    """The search state of one example. A candidate maps slot indices to replacements.

    Args:
        state: The example, its budget and its result.
        cache: The example's search space and earlier scores.
        environment: The threat and the gradient model.
        rng: The search's random number generator.

    Attributes:
        space: The threat's space, without the slots outside the model's input window.
        gradient_model: The model that provides gradients, or None.
        scores: The scores of every text that any search has queried for this target class.
        best_edits: The best admissible candidate that this search has scored.
        stops_at_success: Whether the first adversarial candidate ends the search.
    """

    def __init__(
        self,
        state: AttackState,
        cache: SearchCache,
        environment: SearchEnvironment,
        rng: np.random.Generator,
    ) -> None:
        self.state = state
        self.environment = environment
        self.rng = rng
        self.gradient_model = environment.gradient_model
        self.space = _limit_option_count(cache.space) if self.gradient_model else cache.space
        self.scores = cache.scores[state.target]
        self.best_edits: Edits = {}
        self.stops_at_success = True
        self._slot_indices = cache.slot_indices
        self._best_rank = (np.inf, np.inf)
        self._idle_round_count = 0

    @property
    def remaining_queries(self) -> int:
        """The number of queries that this search may still make."""
        return self.state.budget.remaining

    def is_new(self, edits: Edits) -> bool:
        """Return whether the text that `edits` produces has not been scored yet."""
        return compute_text_key(self.space.render(edits)) not in self.scores

    def sample_option(self, index: int) -> str:
        """Return a random option of the slot at `index`."""
        options = self.space.slots[index].options
        return options[self.rng.integers(len(options))]

    def sample_edits(self) -> Edits:
        """Return random edits of up to `space.max_edits` distinct slots."""
        indices = self.rng.permutation(len(self.space.slots))[: self.space.max_edits].tolist()
        return {index: self.sample_option(index) for index in indices}

    def score(self, candidates: Iterable[Edits]) -> SearchCoroutine[np.ndarray]:
        """Query the victim. Each text that is not cached costs one query.

        Args:
            candidates: The candidates. One outside the threat is scored, but is never the result.

        Returns:
            The margins, shape `(N,)`; lower is closer to success.

        Raises:
            SearchFinished: A candidate is adversarial, or the query budget is exhausted.
        """
        return self._score_candidates(candidates, RequestKind.SCORES)

    def score_float32(self, candidates: Iterable[Edits]) -> SearchCoroutine[np.ndarray]:
        """Query the victim as `score` does, but in float32 and without reusing cached scores."""
        return self._score_candidates(candidates, RequestKind.FLOAT32_SCORES)

    def effects(self, candidates: Sequence[Edits]) -> SearchCoroutine[list[list[np.ndarray]]]:
        """Estimate the effect of every further edit from one gradient per candidate.

        Args:
            candidates: The points at which to differentiate, at `GRADIENT_COST` queries each.

        Returns:
            For each candidate and slot, the first-order change of the margin under each option,
            shape `(option_count,)`. It is zero for the slots that the candidate already edits.

        Raises:
            SearchFinished: A candidate is adversarial, or the query budget is exhausted.
        """
        if self.remaining_queries < GRADIENT_COST * len(candidates):
            yield from self.score(candidates)
            raise SearchFinished
        self.state.budget.used += GRADIENT_COST * len(candidates)
        texts = [self.space.render(edits) for edits in candidates]
        responses = yield Request(RequestKind.GRADIENTS, texts)
        for text, edits, (score, _) in zip(texts, candidates, responses, strict=True):
            if score is not None:
                if (key := compute_text_key(text)) not in self.scores:
                    self.scores.add(key, edits, score)
                self._update_best_edits(edits, self.scores[key])
        self._stop_on_success()
        return [
            self._estimate_effects(text, edits, gradient)
            for text, edits, (_, gradient) in zip(texts, candidates, responses, strict=True)
        ]

    def propose_edits(self, edits: Edits) -> None:
        """Set the search's result to `edits`, without a query."""
        if edits:
            self.state.result.change = {
                self._slot_indices[index]: option for index, option in edits.items()
            }

    def _score_candidates(
        self, candidates: Iterable[Edits], kind: RequestKind
    ) -> SearchCoroutine[np.ndarray]:
        initial_query_count = self.state.budget.used
        margins: list[float] = []
        for chunk in self._render_in_chunks(candidates):
            margins += yield from self._score_chunk(chunk, kind)
        is_idle = self.state.budget.used == initial_query_count
        self._idle_round_count = self._idle_round_count + 1 if is_idle else 0
        if self._is_stalled():
            raise SearchFinished
        return np.array(margins)

    def _render_in_chunks(self, candidates: Iterable[Edits]) -> Iterator[list[tuple[Text, Edits]]]:
        """Yield rendered candidates in chunks, which bounds memory on long texts."""
        chunk: list[tuple[Text, Edits]] = []
        character_count = 0
        for edits in candidates:
            text = self.space.render(edits)
            chunk.append((text, edits))
            character_count += sum(map(len, get_sides(text)))
            if character_count >= MAX_REQUEST_CHARACTERS:
                yield chunk
                chunk, character_count = [], 0
        if chunk:
            yield chunk

    def _score_chunk(
        self, chunk: list[tuple[Text, Edits]], kind: RequestKind
    ) -> SearchCoroutine[list[float]]:
        keys = [compute_text_key(text) for text, _ in chunk]
        unscored_candidates = {
            key: candidate
            for key, candidate in zip(keys, chunk, strict=True)
            if kind is RequestKind.FLOAT32_SCORES or key not in self.scores
        }
        queried_keys = list(unscored_candidates)[: self.remaining_queries]
        if queried_keys:
            self.state.budget.used += len(queried_keys)
            scores = yield Request(kind, [unscored_candidates[key][0] for key in queried_keys])
            for key, score in zip(queried_keys, scores, strict=True):
                self.scores.add(key, unscored_candidates[key][1], score)
        for key, (_, edits) in zip(keys, chunk, strict=True):
            if key in self.scores:
                self._update_best_edits(edits, self.scores[key])
        self._stop_on_success()
        if len(queried_keys) < len(unscored_candidates):
            raise SearchFinished
        return [self.scores[key].margin for key in keys]

    def _estimate_effects(self, text: Text, edits: Edits, gradient: Tensor) -> list[np.ndarray]:
        assert self.gradient_model is not None, "the attack must set needs_gradients"
        slots, spans = self.space.slots, self.space.get_edited_spans(edits)
        free_indices = [index for index in range(len(slots)) if index not in edits]
        effects: Iterator[np.ndarray] = iter(())
        if free_indices:
            free_spans = [spans[index] for index in free_indices]
            options = [slots[index].options for index in free_indices]
            effects = iter(
                self.gradient_model.estimate_edit_effects(text, gradient, free_spans, options)
            )
        return [
            np.zeros(len(slot.options)) if index in edits else next(effects)
            for index, slot in enumerate(slots)
        ]

    def _stop_on_success(self) -> None:
        if self.state.result.claims_success and self.stops_at_success:
            raise SearchFinished

    def _is_stalled(self) -> bool:
        """Return whether the search exceeded `MAX_IDLE_ROUNDS`, or has scored the whole space."""
        if self._idle_round_count == IDLE_ROUNDS_BEFORE_COVERAGE_CHECK:
            return self.space.has_at_most(len(self.scores)) and not any(
                map(self.is_new, self.space.enumerate_edits())
            )
        return self._idle_round_count > MAX_IDLE_ROUNDS

    def _update_best_edits(self, edits: Edits, score: Score) -> None:
        rank = compute_rank(edits, score)
        if edits and rank < self._best_rank and self.space.admits(edits):
            self.best_edits, self._best_rank = dict(edits), rank
            self.scores.update_best(self.best_edits, score, self.state.budget.used)
            self.propose_edits(edits)
            self.state.result.claims_success = score.is_adversarial


def _limit_option_count(space: Space) -> Space:
    """Subsample the options of a space whose first-order effects would not fit in memory."""
    stride = ceil(space.count_options() / MAX_EFFECT_COUNT)
    if stride <= 1:
        return space
    # By identity, so that slots which share a vocabulary also share its sample.
    option_tuples = {id(slot.options): slot.options for slot in space.slots}
    samples = {key: options[::stride] for key, options in option_tuples.items()}
    slots = tuple(
        replace(slot, options=samples[id(slot.options)], families=slot.families[::stride])
        for slot in space.slots
    )
    return replace(space, slots=slots, is_sampled=True)
