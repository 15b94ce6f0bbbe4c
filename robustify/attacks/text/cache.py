"""The search space and the scores of queried texts, which the searches of one example share."""

from array import array
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple

import numpy as np

from robustify.attacks.text.pruning import prune_options
from robustify.attacks.text.window import restrict_to_window
from robustify.data.examples import Text, get_sides
from robustify.threats.text.space import Edits, Space
from robustify.victims.text.base import EmbeddingVictim, TextVictim

MAX_STORED_EDITS = 2**20
STORED_EDITS_PER_CHARACTER = 512
MIN_STORED_EDITS = 2**15
OBSERVATION_OVERHEAD = 24
"""The fixed memory cost of an observation, in units of one stored edit (12 bytes)."""


class Score(NamedTuple):
    """The victim's response to one text. A margin of zero is a tie, which may be adversarial."""

    margin: float
    is_adversarial: bool


class Observation(NamedTuple):
    """A scored candidate, stored more compactly than as a dictionary of edits."""

    slot_indices: array[int]
    options: tuple[str, ...]
    margin: float

    def get_edits(self) -> Edits:
        """Return the candidate's edits."""
        return dict(zip(self.slot_indices, self.options, strict=True))


class Shortlist(NamedTuple):
    """The indices of a slot's highest-ranked options, and their first-order effects."""

    option_indices: np.ndarray
    slopes: np.ndarray


def compute_text_key(text: Text) -> bytes:
    """Return a cryptographic digest of `text`: a collision would return a wrong score."""
    joined_text = text if isinstance(text, str) else f"{len(text[0])} {text[0]}{text[1]}"
    return blake2b(joined_text.encode("utf-8", "surrogatepass"), digest_size=16).digest()


def compute_rank(edits: Edits, score: Score) -> tuple[float, float]:
    """Return a sort key: adversarial candidates first, by edit count, then all by margin."""
    return len(edits) if score.is_adversarial else np.inf, score.margin


class ScoreCache:
    """The scores of the texts queried for one example and one target class.

    Args:
        max_stored_edits: The memory limit of the observations; the oldest are evicted beyond it.
            Scores are never evicted.

    Attributes:
        best_edits: The admissible candidate with the lowest rank so far.
        best_score: The score of `best_edits`.
        improvements: The query count and the margin after each change of `best_edits`.
        is_converged: Whether a search that tries every single edit has stopped improving.
        shortlists: For each gradient model (None without one), each slot's shortlist.
    """

    def __init__(self, max_stored_edits: int) -> None:
        self.best_edits: Edits = {}
        self.best_score = Score(np.inf, False)
        self.improvements: list[tuple[int, float]] = []
        self.is_converged = False
        self.shortlists: dict[EmbeddingVictim | None, list[Shortlist]] = {}
        self._margins: dict[bytes, float] = {}
        self._adversarial_keys: set[bytes] = set()
        self._observations: deque[Observation] = deque()
        self._free_capacity = max_stored_edits

    def __len__(self) -> int:
        return len(self._margins)

    def __contains__(self, key: bytes) -> bool:
        return key in self._margins

    def __getitem__(self, key: bytes) -> Score:
        return Score(self._margins[key], key in self._adversarial_keys)

    def add(self, key: bytes, edits: Edits, score: Score) -> None:
        """Store the `score` of the text with digest `key`, which `edits` produces."""
        if key not in self._margins:
            self._add_observation(edits, score.margin)
        self._margins[key] = score.margin
        if score.is_adversarial:
            self._adversarial_keys.add(key)
        else:
            self._adversarial_keys.discard(key)

    def update_best(self, edits: Edits, score: Score, query_count: int) -> None:
        """Record the admissible candidate `edits` if it outranks `best_edits`."""
        if compute_rank(edits, score) < compute_rank(self.best_edits, self.best_score):
            self.best_edits, self.best_score = edits, score
            self.improvements.append((query_count, score.margin))

    def iterate_observations(self, start_index: int = 0) -> Iterator[Observation]:
        """Yield the retained observations whose insertion index is at least `start_index`."""
        evicted_count = len(self) - len(self._observations)
        return islice(self._observations, max(start_index - evicted_count, 0), None)

    def _add_observation(self, edits: Edits, margin: float) -> None:
        self._observations.append(Observation(array("i", edits), tuple(edits.values()), margin))
        self._free_capacity -= OBSERVATION_OVERHEAD + len(edits)
        while self._free_capacity < 0:
            self._free_capacity += OBSERVATION_OVERHEAD + len(self._observations.popleft().options)


class SearchCache:
    """One example's search space and scores, which persist across the attacks of a cascade.

    Args:
        full_space: The threat's space for the example.
        victim: The model under attack.

    Attributes:
        space: `full_space` without the slots outside the victim's window.
        slot_indices: For each slot of `space`, its index in `full_space`.
        scores: The score cache of each target class; None is the untargeted goal.
    """

    def __init__(self, full_space: Space, victim: TextVictim) -> None:
        self.space, self.slot_indices = restrict_to_window(full_space, victim)
        # Proportional to the length, because examples are pooled by their total length.
        character_count = sum(map(len, get_sides(full_space.text)))
        capacity = min(
            MIN_STORED_EDITS + STORED_EDITS_PER_CHARACTER * character_count, MAX_STORED_EDITS
        )
        self.scores: dict[int | None, ScoreCache] = defaultdict(lambda: ScoreCache(capacity))

    def prune_space(
        self, victim: TextVictim, family_weights: Mapping[str, float], rng: np.random.Generator
    ) -> None:
        """Apply `prune_options` to `space`. Call this before the first search."""
        self.space, indices = prune_options(self.space, victim, family_weights, rng)
        self.slot_indices = [self.slot_indices[index] for index in indices]
