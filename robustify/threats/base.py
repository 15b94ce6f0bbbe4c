"""The base class of all threat models."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from robustify.data.examples import Modality


class Threat[Input, Change](ABC):
    """The set of changes that an attacker may apply to an input.

    Attributes:
        name: The name in configurations and reports.
        modality: `text` or `image`.
        unit: The unit of `compute_size` in reports, such as `words`.
    """

    name: ClassVar[str]
    modality: ClassVar[Modality]
    unit: ClassVar[str]

    @abstractmethod
    def admits(self, original: Input, change: Change) -> bool:
        """Return whether applying `change` to `original` is within the threat model."""

    @abstractmethod
    def apply(self, original: Input, change: Change) -> Input:
        """Return `original` with `change` applied, exactly as it would be saved and read back."""

    @abstractmethod
    def compute_size(self, original: Input, change: Change) -> float:
        """Return the size of `change` to `original`, in `unit`."""

    def scale_budget(self, fraction: float, /) -> Self:
        """Return a threat with `fraction` of this perturbation budget, for training warm-up."""
        return self

    def resample(self, seed: int, density: float = 1.0) -> Self:
        """Return a threat with another random sample of the changes, if this one is sampled.

        Args:
            seed: The seed of the new sample.
            density: The sample size, as a fraction of the default size.

        Returns:
            The resampled threat, or this threat if it lists all changes.
        """
        return self

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the name and every setting that affects the threat, as JSON values.

        Two reports are comparable when their descriptions are equal, so a description contains
        content hashes instead of file paths.
        """
