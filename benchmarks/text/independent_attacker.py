"""A greedy evasion attacker that shares no code or perturbation table with robustify.

It ranks words by deletion, then tries readable perturbations of each word until the prediction
changes or the query budget is exhausted. It edits at most a quarter of the words, rounded up. A
filler phrase, or the removal of one space, counts as one edit.

It is the baseline for the default threat, so no change may lower its success rate.
"""

import math
import random
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import rjieba

from benchmarks.text.independent_families import (
    CHINESE_FAMILIES,
    ENGLISH_FAMILIES,
    FILLERS,
    HAN_CHARACTER,
    Family,
)

type Predictor = Callable[[list[str]], Any]
"""Maps `N` texts to logits of shape `(N, C)`, as an array or a CPU tensor."""
type Edits = dict[int, str]
"""Maps a slot index to its replacement."""
type Coroutine[T] = Generator[list[str], np.ndarray, T]
"""Yields texts and receives their logits."""

QUERY_BUDGET = 200
EDIT_FRACTION = 0.25
ENGLISH_WORD = re.compile(r"[^\W_]+(?:['’][^\W_]+)*")


@dataclass(frozen=True)
class Slot:
    """An editable span of the text, and the families that apply to its content."""

    start: int
    end: int
    families: dict[str, Family]


@dataclass(frozen=True)
class AttackResult:
    """The outcome for one text. `adversarial_text` is None unless the attack succeeded."""

    is_correct: bool
    adversarial_text: str | None
    edit_count: int
    query_count: int


def create_word_slots(text: str, language: str) -> list[Slot]:
    """Return a slot for each word of `text`; punctuation is not a word."""
    if language == "zh":
        return [
            Slot(start, end, CHINESE_FAMILIES if HAN_CHARACTER.search(word) else ENGLISH_FAMILIES)
            for word, start, end in rjieba.tokenize(text)
            if any(character.isalnum() for character in word)
        ]
    return [Slot(*match.span(), ENGLISH_FAMILIES) for match in ENGLISH_WORD.finditer(text)]


def create_filler_slots(text: str, language: str) -> list[Slot]:
    """Return an empty slot at each end of `text`."""
    fillers = FILLERS[language]
    comma = "，" if language == "zh" else ", "
    return [
        Slot(0, 0, {"filler": lambda _, rng: rng.choice(fillers) + comma}),
        Slot(len(text), len(text), {"filler": lambda _, rng: " " + rng.choice(fillers)}),
    ]


class GreedySearch:
    """The state of the attack on one text."""

    def __init__(self, text: str, label: int, language: str, seed: int, query_budget: int) -> None:
        self.text = text
        self.label = label
        self.query_budget = query_budget
        self.rng = random.Random(f"{seed}:{text}")
        word_slots = create_word_slots(text, language)
        self.word_count = len(word_slots)
        self.edit_budget = math.ceil(EDIT_FRACTION * self.word_count)
        # Each space between words has a slot, whose only perturbation merges those words.
        space_slots = [
            Slot(*match.span(), {"merged": lambda _word, _rng: ""})
            for match in re.finditer(r"(?<=[^\W_]) (?=[^\W_])", text)
            if language == "en"
        ]
        self.slots = word_slots + create_filler_slots(text, language) + space_slots
        self.margins: dict[str, float] = {}
        self.misclassified_texts: set[str] = set()
        self.family_rewards: defaultdict[str, list[float]] = defaultdict(lambda: [1.0])
        self.edits: Edits = {}
        self.edit_gains: dict[int, float] = {}

    @property
    def remaining_queries(self) -> int:
        return self.query_budget - len(self.margins)

    def apply_edits(self, edits: Edits) -> str:
        text = self.text
        for index in sorted(edits, key=lambda i: (-self.slots[i].start, -self.slots[i].end)):
            text = text[: self.slots[index].start] + edits[index] + text[self.slots[index].end :]
        return text

    def query_margins(self, edit_sets: Sequence[Edits]) -> Coroutine[list[float]]:
        """Return the label's margin for each edit set, or infinity beyond the query budget."""
        texts = [self.apply_edits(edits) for edits in edit_sets]
        new_texts = [text for text in dict.fromkeys(texts) if text not in self.margins]
        if new_texts := new_texts[: self.remaining_queries]:
            for text, logits in zip(new_texts, (yield new_texts), strict=True):
                self.margins[text] = float(logits[self.label] - np.delete(logits, self.label).max())
                if logits.argmax() != self.label:
                    self.misclassified_texts.add(text)
        return [self.margins.get(text, math.inf) for text in texts]

    def rank_words(self) -> Coroutine[list[int]]:
        """Order the words by the margin after deletion. A long text deletes groups of words."""
        group_size = math.ceil(self.word_count / max(1, self.query_budget // 3))
        indices = range(self.word_count)
        groups = [indices[start : start + group_size] for start in indices[::group_size]]
        margins = yield from self.query_margins([dict.fromkeys(group, "") for group in groups])
        return sorted(indices, key=lambda index: margins[index // group_size])

    def sample_candidates(self, index: int, base_edits: Edits, max_count: int) -> dict[str, str]:
        """Map up to `max_count` unqueried replacements to their families, sampled by reward."""
        slot = self.slots[index]
        word = self.text[slot.start : slot.end]
        weights = {name: np.mean(self.family_rewards[name]) ** 2 for name in slot.families}
        candidates: dict[str, str] = {}
        for _ in range(6 * max_count):
            (name,) = self.rng.choices(list(weights), list(weights.values()))
            weights[name] *= 0.25  # increases the family diversity of one batch
            replacement = slot.families[name](word, self.rng)
            text = self.apply_edits(base_edits | {index: replacement})
            if replacement != word and text not in self.margins:
                candidates[replacement] = name
            if len(candidates) == max_count:
                break
        return candidates

    def improve_slot(self, index: int, candidate_count: int) -> Coroutine[None]:
        """Apply the slot's best candidate; at `edit_budget`, it replaces the lowest-gain edit."""
        base_edits = dict(self.edits)
        if index not in base_edits and len(base_edits) == self.edit_budget:
            del base_edits[min(base_edits, key=self.edit_gains.__getitem__)]
        candidates = self.sample_candidates(index, base_edits, candidate_count)
        if not candidates:
            return
        edit_sets = [base_edits | {index: replacement} for replacement in candidates]
        base_margin, *margins = yield from self.query_margins([base_edits, *edit_sets])
        best_edits = min(
            (edits for edits, margin in zip(edit_sets, margins, strict=True) if margin < math.inf),
            key=self.get_objective,
            default=self.edits,
        )
        best_gain = base_margin - min(margins)
        if best_gain > 0:
            for name, margin in zip(candidates.values(), margins, strict=True):
                self.family_rewards[name].append(max(0.0, (base_margin - margin) / best_gain))
        if self.get_objective(best_edits) < self.get_objective(self.edits):
            previous_gain = self.edit_gains[index] if index in self.edits else 0.0
            self.edit_gains[index] = previous_gain + best_gain
            self.edits = best_edits

    def get_objective(self, edits: Edits) -> float:
        """Return the queried margin of `edits`, or negative infinity if they are adversarial."""
        text = self.apply_edits(edits)
        return -math.inf if text in self.misclassified_texts else self.margins[text]

    def schedule_slots(self, ranking: list[int], pass_index: int) -> list[int]:
        """Return one pass's slot indices. Each pass includes more of the ranked words."""
        top_word_indices = ranking[: self.edit_budget]
        other_word_indices = ranking[self.edit_budget : self.edit_budget + 2 * (pass_index + 1)]
        boundaries = {self.slots[index].start for index in top_word_indices}
        boundaries |= {self.slots[index].end for index in top_word_indices}
        filler_indices = [self.word_count, self.word_count + 1]
        space_indices = [
            index
            for index in range(self.word_count + 2, len(self.slots))
            if {self.slots[index].start, self.slots[index].end} & boundaries
        ]
        return top_word_indices + other_word_indices + filler_indices + space_indices

    def run_attack(self) -> Coroutine[AttackResult]:
        yield from self.query_margins([{}])
        if self.text in self.misclassified_texts:
            return AttackResult(False, None, 0, len(self.margins))
        ranking = (yield from self.rank_words()) if self.word_count else []
        # The first pass over the top words uses about half of the remaining queries.
        candidate_count = max(2, min(16, self.remaining_queries // (2 * self.edit_budget + 1)))
        for pass_index in range(self.query_budget if ranking else 0):
            for index in self.schedule_slots(ranking, pass_index):
                if not self.remaining_queries:
                    return AttackResult(True, None, 0, len(self.margins))
                is_within_budget = index in self.edits or len(self.edits) < self.edit_budget
                slot_candidate_count = (
                    candidate_count if is_within_budget else max(2, candidate_count // 2)
                )
                yield from self.improve_slot(index, slot_candidate_count)
                if (text := self.apply_edits(self.edits)) in self.misclassified_texts:
                    return AttackResult(True, text, len(self.edits), len(self.margins))
        return AttackResult(True, None, 0, len(self.margins))


def attack_rows(
    predict: Predictor,
    rows: Sequence[tuple[str, int]],
    language: str,
    seed: int = 0,
    query_budget: int = QUERY_BUDGET,
) -> list[AttackResult]:
    """Attack all rows concurrently, so that each call of `predict` receives a large batch.

    Args:
        predict: A function from `N` texts to logits of shape `(N, C)`.
        rows: Pairs of a text and its class index.
        language: `en` or `zh`.
        seed: The seed of the perturbations. A row's result does not depend on the other rows.
        query_budget: The maximum number of texts scored for each row, including the original.

    Returns:
        One result for each row.

    Raises:
        ValueError: `language` is unsupported or `query_budget` is not positive.
    """
    if language not in FILLERS:
        raise ValueError(f"language must be 'en' or 'zh'; got {language!r}.")
    if query_budget < 1:
        raise ValueError(f"query_budget must be at least 1; got {query_budget}.")
    searches = [GreedySearch(*row, language, seed, query_budget).run_attack() for row in rows]
    requests = {index: next(search) for index, search in enumerate(searches)}
    results: dict[int, AttackResult] = {}
    while requests:
        # Sorting by length minimizes padding.
        texts = sorted((text for request in requests.values() for text in request), key=len)
        logits = dict(zip(texts, np.asarray(predict(texts)), strict=True))
        for index, request in list(requests.items()):
            try:
                requests[index] = searches[index].send(np.stack([logits[text] for text in request]))
            except StopIteration as stop:
                results[index] = stop.value
                del requests[index]
    return [results[index] for index in range(len(rows))]
