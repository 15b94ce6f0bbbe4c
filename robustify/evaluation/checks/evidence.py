"""The input of every sanity check."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

from robustify.data.examples import Example, Split
from robustify.evaluation.plan import Plan
from robustify.evaluation.report import AttackResult, ExampleResult, FamilyResult, Finding
from robustify.evaluation.result_store import Entry
from robustify.threats.base import Threat
from robustify.victims.oracle import Oracle

type Check = Callable[[Evidence], Iterable[Finding]]
PROBE_EXAMPLE_COUNT = 16
MAX_UNDETECTED_FRACTION = 0.02
"""The fraction of examples on which a search may fail before the metrics count as optimistic."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A finished evaluation. It holds no inputs in memory, and loads them on demand.

    An index is a position in `sample`, `entries`, `results` and `margins`, which share one order.

    Attributes:
        oracle: The open oracle of the evaluated victim.
        threat: The evaluated threat.
        plan: The attacks that ran, and their query budgets.
        seed: The evaluation's seed.
        sample: The evaluated examples; `sample[index]` loads one, prepared for the victim.
        entries: Each example's stored result, without its inputs and logits.
        margins: Each clean example's margin for its predicted class.
        non_finite_count: The number of clean examples with a NaN or infinite logit.
        attacks: The metrics of each attack.
        load_entry: Loads the entry at an index with its logits, input and adversarial example.
        families: The results of the threat's perturbation families, each alone.
    """

    oracle: Oracle
    threat: Threat
    plan: Plan
    seed: int
    sample: Split
    entries: Sequence[Entry]
    margins: Sequence[float]
    non_finite_count: int
    attacks: Sequence[AttackResult]
    load_entry: Callable[[int], Entry]
    families: Sequence[FamilyResult] = ()

    @property
    def results(self) -> list[ExampleResult]:
        """Each example's outcome; its `input` and `adversarial` are None."""
        return [entry.result for entry in self.entries]

    @property
    def unproven_indices(self) -> list[int]:
        """The indices of the examples that count as robust without an exhaustive search."""
        return [
            index
            for index, result in enumerate(self.results)
            if result.status == "survived" and not result.proven
        ]

    @property
    def group_keys(self) -> list[int]:
        """The key that each example has in common with its duplicates."""
        return (self.sample.ids if self.sample.groups is None else self.sample.groups).tolist()

    @property
    def max_undetected_count(self) -> float:
        """The number of examples on which a search may fail without a finding; at least 1."""
        return max(MAX_UNDETECTED_FRACTION * len(self.sample), 1)

    def load_examples(self, indices: Iterable[int]) -> list[Example]:
        """Load the clean examples at `indices`."""
        return [self.sample[index] for index in indices]

    def load_probe_examples(self) -> list[Example]:
        """Load the first `PROBE_EXAMPLE_COUNT` examples."""
        return self.load_examples(range(min(PROBE_EXAMPLE_COUNT, len(self.sample))))

    def iterate_batches(self, indices: Iterable[int] | None = None) -> Iterator[list[Example]]:
        """Yield the clean examples at `indices` (default: all), `victim.pool_size` at a time."""
        indices = range(len(self.sample)) if indices is None else indices
        for batch in batched(indices, self.oracle.victim.pool_size, strict=False):
            yield self.load_examples(batch)
