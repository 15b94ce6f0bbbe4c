"""The per-example state of an attack: its input, its query budget and its result."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from robustify.data.examples import Example

if TYPE_CHECKING:
    from robustify.attacks.text.cache import SearchCache
    from robustify.attacks.text.edit_history import EditHistory


@dataclass
class QueryBudget:
    """One example's query count. A forward pass is one query, and a backward pass adds one.

    Attributes:
        limit: The value that `used` may reach by the end of the running attack.
        used: The queries made by all attacks so far.
    """

    limit: int = 0
    used: int = 0

    @property
    def remaining(self) -> int:
        """The queries available to the running attack."""
        return self.limit - self.used


@dataclass
class SearchResult:
    """The result of the attacks on one example.

    Attributes:
        change: The running attack's best perturbation in the threat's representation, whether or
            not it is adversarial.
        claims_success: Whether `change` was adversarial at the precision of the search.
        confirmed_change: The latest `change` that the runner confirmed as adversarial.
        prediction: The class that the victim predicts after `confirmed_change`.
        is_exhausted: Whether every admissible change was scored in float32 without success.
    """

    change: Any = None
    claims_success: bool = False
    confirmed_change: Any = None
    prediction: int | None = None
    is_exhausted: bool = False


class AttackState:
    """One example under attack. The attacks of a cascade share its budget and its cache.

    Args:
        example: The input and its true label.
        seed: The seed of the example's random number generators.
        training: Whether the result is for training, which needs a high loss but no confirmation.
        query_limit: The initial `budget.limit`.
        edit_history: In training, the edit effects learned from earlier batches.
        family_weights: The fraction of each perturbation family's options to search.

    Attributes:
        target: The class to reach in a targeted attack, otherwise None.
        budget: The query count and its limit.
        result: The best perturbation found.
        cache: The scores and gradients that text searches reuse.
        diagnostics: JSON values that attacks record for the sanity checks, such as `is_converged`.
    """

    def __init__(
        self,
        example: Example,
        seed: int = 0,
        training: bool = False,
        query_limit: int = 0,
        edit_history: EditHistory | None = None,
        family_weights: Mapping[str, float] | None = None,
    ) -> None:
        self.example = example
        self.seed = seed
        self.training = training
        self.edit_history = edit_history
        self.family_weights = family_weights or {}
        self.target: int | None = None
        self.budget = QueryBudget(query_limit)
        self.result = SearchResult()
        self.cache: SearchCache | None = None
        self.diagnostics: dict[str, Any] = {}

    def create_rng(self, purpose: str) -> np.random.Generator:
        """Create a generator seeded by example and `purpose`, and so independent of batching."""
        return np.random.default_rng([self.seed, self.example.id, zlib.crc32(purpose.encode())])
