"""Containers for labelled inputs: examples, splits and corpora."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

type Text = str | tuple[str, str]
type Modality = Literal["text", "image"]
SPLIT_NAMES = ("train", "validation", "test")
FIRST_IDEOGRAPH = "\u2e80"
"""The first CJK code point. Characters from here on are treated as whole words."""


def get_sides(text: Text) -> tuple[str, ...]:
    """Return the one string of a single text, or both strings of a pair."""
    return (text,) if isinstance(text, str) else text


@dataclass(frozen=True)
class Example:
    """One labelled input."""

    id: int
    """The row's index in its source. Sampling and splitting preserve it."""
    input: Any
    """A `Text`, a PIL image, or `(channels, height, width)` pixels in [0, 1]."""
    label: int


@dataclass(frozen=True, eq=False)
class Split:
    """A sequence of examples whose inputs are loaded lazily. Arrays have shape `(rows,)`."""

    ids: np.ndarray
    labels: np.ndarray
    fetch: Callable[[int], Any]
    """Returns the input of the row with a given id."""
    groups: np.ndarray | None = None
    """For each row, a key that it shares with its duplicates; None if not computed."""

    @classmethod
    def from_inputs(cls, inputs: Sequence[Any], labels: Sequence[int]) -> Self:
        """Create a split whose ids are the indices of `inputs`."""
        return cls(np.arange(len(inputs)), np.asarray(labels, dtype=np.int64), inputs.__getitem__)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Example:
        row_id = int(self.ids[index])
        return Example(row_id, self.fetch(row_id), int(self.labels[index]))

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def select(self, indices: np.ndarray | slice) -> Self:
        """Return the rows at `indices`."""
        groups = None if self.groups is None else self.groups[indices]
        return replace(self, ids=self.ids[indices], labels=self.labels[indices], groups=groups)

    def map(self, transform: Callable[[Any], Any]) -> Self:
        """Return a split that applies `transform` to each input when it is loaded."""
        return replace(self, fetch=lambda row_id: transform(self.fetch(row_id)))

    def compute_stratified_order(self, seed: int) -> np.ndarray:
        """Return a permutation of the indices in which every prefix keeps the class proportions."""
        rng = np.random.default_rng(seed)
        quantiles = np.empty(len(self))
        for label in np.unique(self.labels):
            class_indices = rng.permutation(np.flatnonzero(self.labels == label))
            class_size = len(class_indices)
            quantiles[class_indices] = (np.arange(class_size) + rng.random()) / class_size
        return np.argsort(quantiles, kind="stable")

    def sample(self, size: int | None, seed: int) -> Self:
        """Return a stratified sample of at most `size` rows (None for all), in source order."""
        return self.select(np.sort(self.compute_stratified_order(seed)[:size]))


@dataclass(frozen=True)
class Corpus:
    """A data set's splits, whose labels all index `classes`."""

    name: str
    modality: Modality
    splits: dict[str, Split]
    """Keyed by a subset of `SPLIT_NAMES`."""
    classes: tuple[str, ...]
    language: str | None = None
    """For text: `zh`, `en`, or another language code."""
    notes: tuple[str, ...] = ()
    """Messages for the user about how the data was read, such as counts of skipped rows."""
    fingerprint: str = ""
    """A hash of the texts and labels, and of each image file's size and modification time."""
