"""HotFlip (Ebrahimi et al., 2018): beam search on first-order estimates of edit effects."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, islice
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from robustify.attacks.text.base import TextAttack
from robustify.attacks.text.context import (
    GRADIENT_COST,
    MAX_EFFECT_COUNT,
    SearchContext,
    SearchCoroutine,
)
from robustify.data.examples import Text, get_sides
from robustify.threats.text.english import is_same_lexeme
from robustify.threats.text.space import Edits, Space
from robustify.validation import PositiveInt, UnitInterval

WORD_PATTERN = re.compile(r"\w+")
# In scripts without spaces, every character counts as a word.
WORD_END_PATTERN = re.compile(r"[\s\u0e00-\u0eff\u3040-\u9fff]")
MAX_WORD_PREFIX_LENGTH = 40


@dataclass(kw_only=True)
class HotFlip(TextAttack):
    """Add the edits with the best first-order effect, one per gradient.

    Args:
        beam: The beam width; 1 is greedy search.
        one_backward: Whether to use the training form, in which one gradient chooses all edits
            (only flips, for characters) and the result is not scored.
        random_start: In the training form, if positive: draw the number of character edits at
            random, and choose this fraction of them at random.
        character_passes: In the training form, the number of gradients that choose character
            edits. With more than one, insertions and deletions are allowed too.
        real_words: Whether a character edit may produce a word of the model's vocabulary.
        min_cosine: The paper's word-level constraint: a substitute must be another lexeme, and its
            vector must exceed this cosine similarity with the original's.
    """

    name = "hotflip"
    needs_gradients = True

    beam: PositiveInt = 10
    one_backward: bool = False
    random_start: UnitInterval = 0.0
    character_passes: PositiveInt = 1
    real_words: bool = False
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None

    def explore(self, context: SearchContext) -> SearchCoroutine[None]:
        excludes_words = context.environment.threat.edits_characters and not self.real_words
        forbidden_words = (
            context.environment.lowercase_vocabulary if excludes_words else frozenset()
        )
        constraint = _EditConstraint(context, self.min_cosine, forbidden_words)
        if self.one_backward:
            yield from self._run_training_form(context, constraint)
            return
        beam: list[Edits] = [{}]
        for remaining_steps in range(context.space.max_edits, 0, -1):
            beam = yield from self._advance_beam(context, constraint, beam, remaining_steps)
            if not beam:
                return
        yield from context.score(beam)

    def _advance_beam(
        self,
        context: SearchContext,
        constraint: _EditConstraint,
        beam: list[Edits],
        remaining_steps: int,
    ) -> SearchCoroutine[list[Edits]]:
        beam_effects = yield from context.effects(beam)
        margins = yield from context.score(beam)
        # The beam width is capped by the remaining query budget and `MAX_EFFECT_COUNT`.
        max_width = min(
            context.remaining_queries // (GRADIENT_COST * remaining_steps),
            MAX_EFFECT_COUNT // context.space.count_options(),
        )
        beam_width = max(min(max_width, self.beam), 1)
        successors = [
            (margin + effect, {**edits, index: option})
            for edits, margin, effects in zip(beam, margins, beam_effects, strict=True)
            for effect, index, option in islice(
                _iterate_ranked_edits(context.space, constraint, edits, effects), beam_width
            )
        ]
        successors.sort(key=lambda successor: successor[0])
        edits_by_text: dict[Text, Edits] = {
            context.space.render(edits): edits for _, edits in successors
        }
        return list(edits_by_text.values())[:beam_width]

    def _run_training_form(
        self, context: SearchContext, constraint: _EditConstraint
    ) -> SearchCoroutine[None]:
        space, edits_characters = context.space, context.environment.threat.edits_characters
        edit_count, edits = space.max_edits, dict[int, str]()
        if self.random_start and edits_characters:
            edit_count = int(context.rng.integers(edit_count)) + 1
            random_count = int(self.random_start * edit_count)
            edits = dict(islice(context.sample_edits().items(), random_count))
        pass_count = self.character_passes if edits_characters else 1
        context.stops_at_success = pass_count == 1
        # Two edits of one word are not additive, so a pass edits each word once.
        group_keys = _get_word_keys(space) if pass_count > 1 else list(range(len(space.slots)))
        for remaining_passes in range(pass_count, 0, -1):
            if len(edits) >= edit_count:
                break
            (effects,) = yield from context.effects([edits])
            if edits_characters and pass_count == 1:
                effects = [
                    np.where(_get_flip_mask(slot.options), slot_effects, np.inf)
                    for slot, slot_effects in zip(space.slots, effects, strict=True)
                ]
            max_added_count = math.ceil((edit_count - len(edits)) / remaining_passes)
            edits = _add_best_edits(space, constraint, edits, effects, group_keys, max_added_count)
        context.propose_edits(edits)


class _EditConstraint:
    """The paper's constraints on an edit, in addition to the threat's."""

    def __init__(
        self, context: SearchContext, min_cosine: float | None, forbidden_words: frozenset[str]
    ) -> None:
        self._context = context
        self._min_cosine = min_cosine
        self._forbidden_words = forbidden_words
        self._similar_options: dict[int, set[str]] = {}

    def is_allowed(self, edits: Edits, index: int, option: str) -> bool:
        """Return whether `option` may be added to `edits` at the slot at `index`."""
        if index in edits:
            return False
        if self._min_cosine is not None:
            if index not in self._similar_options:
                self._similar_options[index] = self._find_similar_options(index, self._min_cosine)
            return option in self._similar_options[index]
        if not self._forbidden_words:
            return True
        word = _get_edited_word(self._context.space, {**edits, index: option}, index)
        return word.lower() not in self._forbidden_words

    def _find_similar_options(self, index: int, min_cosine: float) -> set[str]:
        space, model = self._context.space, self._context.gradient_model
        assert model is not None
        original, options = space.get_original(index), space.slots[index].options
        vectors = model.embed_words([original, *options])
        is_similar = torch.cosine_similarity(vectors[:1], vectors[1:]) > min_cosine
        similar_options = compress(options, is_similar.tolist())
        return {option for option in similar_options if not is_same_lexeme(original, option)}


def _iterate_ranked_edits(
    space: Space, constraint: _EditConstraint, edits: Edits, effects: list[np.ndarray]
) -> Iterator[tuple[float, int, str]]:
    """Yield the effect, slot index and option of each allowed edit, the lowest effect first."""
    flat_effects = np.concatenate(effects)
    slot_offsets = np.cumsum([0, *map(len, effects)])
    for flat_index in np.argsort(flat_effects):
        index = int(np.searchsorted(slot_offsets, flat_index, side="right")) - 1
        option = space.slots[index].options[flat_index - slot_offsets[index]]
        if constraint.is_allowed(edits, index, option):
            yield flat_effects[flat_index], index, option


def _add_best_edits(
    space: Space,
    constraint: _EditConstraint,
    edits: Edits,
    effects: list[np.ndarray],
    group_keys: list[int],
    max_added_count: int,
) -> dict[int, str]:
    """Return `edits` with up to `max_added_count` new edits, at most one per group key."""
    best_effects = np.array([slot_effects.min() for slot_effects in effects])
    extended_edits, edited_groups = dict(edits), set[int]()
    for index in np.argsort(best_effects).tolist():
        if len(edited_groups) == max_added_count or best_effects[index] >= 0:
            break
        option = space.slots[index].options[effects[index].argmin()]
        if group_keys[index] not in edited_groups and constraint.is_allowed(
            extended_edits, index, option
        ):
            extended_edits[index] = option
            edited_groups.add(group_keys[index])
    return extended_edits


def _get_word_keys(space: Space) -> list[int]:
    """Return, for each slot, an integer that is unique to the word that contains it."""
    word_ends = [
        [match.start() for match in WORD_END_PATTERN.finditer(side)]
        for side in get_sides(space.text)
    ]
    return [2 * bisect_left(word_ends[slot.side], slot.start) + slot.side for slot in space.slots]


def _get_edited_word(space: Space, edits: Edits, index: int) -> str:
    """Return the word that contains the slot at `index` after `edits`."""
    slots = space.slots
    side = slots[index].side
    start = slots[index].start + sum(
        len(option) - (slots[other_index].end - slots[other_index].start)
        for other_index, option in edits.items()
        if other_index < index and slots[other_index].side == side
    )
    text = get_sides(space.render(edits))[side]
    reversed_prefix = WORD_PATTERN.match(text[max(start - MAX_WORD_PREFIX_LENGTH, 0) : start][::-1])
    suffix = WORD_PATTERN.match(text, start)
    return (reversed_prefix[0][::-1] if reversed_prefix else "") + (suffix[0] if suffix else "")


@lru_cache(4096)
def _get_flip_mask(options: tuple[str, ...]) -> np.ndarray:
    return np.array([len(option) == 1 for option in options])
