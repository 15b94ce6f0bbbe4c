"""Norm-bounded perturbations of 8-bit images."""

from abc import abstractmethod
from fractions import Fraction
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import BeforeValidator
from torch import Tensor

from robustify.errors import UsageError
from robustify.threats.base import Threat
from robustify.validation import validate_value

MAX_LEVEL = 255
NORM_TOLERANCE = 1e-5
"""The relative error that float32 arithmetic may add to a norm."""
LEVEL_TOLERANCE = 1e-2
"""The distance from an 8-bit level, in levels, within which a value counts as that level."""
HISTOGRAM_BIN_COUNT = 256
BISECTION_STEPS = 24


def broadcast_per_image(values: Tensor) -> Tensor:
    """Reshape `values` from `(N,)` to `(N, 1, 1, 1)`."""
    return values[:, None, None, None]


def compute_l2_norms(images: Tensor) -> Tensor:
    """Return the L2 norms, shape `(N,)`, of `images` of shape `(N, 3, H, W)`."""
    return torch.linalg.vector_norm(images, dim=(1, 2, 3))


def _parse_eps(value: Any) -> float:
    numerator, slash, denominator = str(value).partition("/")
    try:
        eps = float(Fraction(numerator) / Fraction(denominator if slash else 1))
    except ValueError, ZeroDivisionError:
        raise ValueError("it is not a number such as 0.5 or 8/255") from None
    if eps * MAX_LEVEL < 1 - NORM_TOLERANCE:
        raise ValueError("it must be at least 1/255 to change an 8-bit image")
    return eps


type Eps = Annotated[float, BeforeValidator(_parse_eps)]


class Ball(Threat[Tensor, Tensor]):
    """The 8-bit images within distance `eps` of the original. A change is the perturbed image.

    `admits`, `apply` and `compute_size` take one image of shape `(3, H, W)`. The other methods
    take batches of shape `(N, 3, H, W)`. Pixel values lie in [0, 1].

    Args:
        eps: The bound on the perturbation's norm, as a number or a fraction such as `"8/255"`.

    Attributes:
        radius: The largest norm within `eps` that a perturbation of 8-bit pixels can use.

    Raises:
        UsageError: `eps` is not a number, or is below 1/255.
    """

    modality = "image"

    def __init__(self, eps: float | str) -> None:
        self.eps: float = validate_value("threat.eps", eps, Eps)
        self.radius = self.eps

    @abstractmethod
    def compute_norms(self, noise: Tensor) -> Tensor:
        """Return the norms of `noise`, shape `(N,)`."""

    @abstractmethod
    def compute_steepest_step(self, gradients: Tensor) -> Tensor:
        """Return the steps of unit norm that have the largest inner product with `gradients`."""

    @abstractmethod
    def maximize_linear(self, originals: Tensor, gradients: Tensor) -> Tensor:
        """Return the points in the ball and [0, 1] with maximal inner product with `gradients`."""

    @abstractmethod
    def project(self, originals: Tensor, points: Tensor) -> Tensor:
        """Project `points` onto the ball around `originals` and clip them to [0, 1]."""

    @abstractmethod
    def quantize(self, originals: Tensor, points: Tensor) -> Tensor:
        """Project `points` and round them to 8-bit levels, so that saving does not change them."""

    @abstractmethod
    def sample_noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Sample a perturbation within `radius` for one image of the given `shape`."""

    def admits(self, original: Tensor, change: Tensor) -> bool:
        return (
            change.shape == original.shape
            and bool(change.min() >= 0 and change.max() <= 1)
            and self._compute_distance(original, change) <= self.eps * (1 + NORM_TOLERANCE)
        )

    def apply(self, original: Tensor, change: Tensor) -> Tensor:
        return self.quantize(original[None], change[None])[0]

    def compute_size(self, original: Tensor, change: Tensor) -> float:
        return self._compute_distance(original, self.apply(original, change))

    def scale_budget(self, fraction: float) -> Self:
        return type(self)(max(fraction * self.eps, 1 / MAX_LEVEL))

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "eps": self.eps}

    def _compute_distance(self, original: Tensor, change: Tensor) -> float:
        return float(self.compute_norms((change.double() - original)[None]))


class Linf(Ball):
    """The threat in which no pixel value changes by more than `eps`.

    Args:
        eps: The bound, as a number or a fraction such as `"8/255"`.

    Raises:
        UsageError: `eps` is not a number, is below 1/255, or is not below 1.
    """

    name = "linf"
    unit = "L-infinity norm"

    def __init__(self, eps: float | str = "8/255") -> None:
        super().__init__(eps)
        if self.eps >= 1:
            raise UsageError(
                f"threat.eps={eps} would allow any image, because pixel values lie in [0, 1]. "
                f"Did you mean {self.eps:g}/255?"
            )
        self.radius = int(self.eps * MAX_LEVEL * (1 + NORM_TOLERANCE / 2)) / MAX_LEVEL

    def compute_norms(self, noise: Tensor) -> Tensor:
        return noise.abs().amax((1, 2, 3))

    def compute_steepest_step(self, gradients: Tensor) -> Tensor:
        return gradients.sign()

    def maximize_linear(self, originals: Tensor, gradients: Tensor) -> Tensor:
        return (originals + self.radius * gradients.sign()).clamp_(0, 1)

    def project(self, originals: Tensor, points: Tensor) -> Tensor:
        return (points - originals).clamp_(-self.radius, self.radius).add_(originals).clamp_(0, 1)

    def quantize(self, originals: Tensor, points: Tensor) -> Tensor:
        return self.project(originals, points).mul_(MAX_LEVEL).round_().div_(MAX_LEVEL)

    def sample_noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return (2 * rng.random(shape, np.float32) - 1) * self.radius


class L2(Ball):
    """The threat in which the perturbation's Euclidean norm is at most `eps`.

    Args:
        eps: The bound, as a number or a fraction such as `"128/255"`.

    Raises:
        UsageError: `eps` is not a number, or is below 1/255.
    """

    name = "l2"
    unit = "L2 norm"

    def __init__(self, eps: float | str = 0.5) -> None:
        super().__init__(eps)

    def compute_norms(self, noise: Tensor) -> Tensor:
        return compute_l2_norms(noise)

    def compute_steepest_step(self, gradients: Tensor) -> Tensor:
        # Dividing by the largest entry first prevents the squares from underflowing.
        scaled_gradients = gradients / broadcast_per_image(
            gradients.abs().amax((1, 2, 3)).clamp_min(1e-37)
        )
        return scaled_gradients / broadcast_per_image(
            compute_l2_norms(scaled_gradients).clamp_min(1)
        )

    def maximize_linear(self, originals: Tensor, gradients: Tensor) -> Tensor:
        # The solution is a clipped step along the gradient; bisect the logarithm of its length.
        steps = self.radius * self.compute_steepest_step(gradients)
        exponents = steps.new_zeros(len(steps), 1, 1, 1)
        for iteration in range(BISECTION_STEPS):
            candidates = exponents + 2.0 ** (4 - iteration)
            noise = (originals + candidates.exp2() * steps).clamp_(0, 1) - originals
            is_inside = broadcast_per_image(compute_l2_norms(noise) <= self.radius)
            exponents = candidates.where(is_inside, exponents)
        return self.project(originals, originals + exponents.exp2() * steps)

    def project(self, originals: Tensor, points: Tensor) -> Tensor:
        # Clipping comes first, so that saturated pixels use none of the norm.
        noise = points.clamp(0, 1) - originals
        scales = (self.radius / compute_l2_norms(noise)).clamp_max(1)
        return (originals + noise * broadcast_per_image(scales)).clamp_(0, 1)

    def quantize(self, originals: Tensor, points: Tensor) -> Tensor:
        """Round towards zero, then round up the largest remainders while the norm allows it.

        Rounding to the nearest level would erase a perturbation that is spread over many pixels,
        and would move other perturbations out of the ball.
        """
        noise = ((self.project(originals, points) - originals) * MAX_LEVEL).flatten(1)
        magnitudes = noise.abs()
        levels = (magnitudes + LEVEL_TOLERANCE).floor()
        increment_costs = (2 * levels + 1).double()
        max_squared_norm = int((self.eps * MAX_LEVEL) ** 2 + 1e-6)
        squared_norms = magnitudes.double().square().sum(1).round().clamp_max(max_squared_norm)
        budgets = (squared_norms - levels.double().square().sum(1))[:, None]
        if (budgets < 0).any():
            levels = torch.where(budgets < 0, magnitudes.floor(), levels)
            budgets = (squared_norms - levels.double().square().sum(1))[:, None]
        remainders = magnitudes - levels
        is_selected = _select_within_budget(1 - remainders, increment_costs, budgets)
        levels += is_selected & (remainders > LEVEL_TOLERANCE)
        level_changes = (levels * noise.sign()).view_as(originals)
        return ((originals * MAX_LEVEL).round() + level_changes) / MAX_LEVEL

    def sample_noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal(shape, np.float32)
        return noise * (self.radius / np.linalg.norm(noise))


def _select_within_budget(keys: Tensor, costs: Tensor, budgets: Tensor) -> Tensor:
    """Return a mask of each row's entries with the lowest `keys` whose `costs` fit its budget."""
    # The keys lie in [0, 1], so a histogram replaces the sort.
    bins = (keys.clamp(0, 1) * (HISTOGRAM_BIN_COUNT - 1)).long()
    bin_costs = costs.new_zeros(len(costs), HISTOGRAM_BIN_COUNT).scatter_add_(1, bins, costs)
    is_bin_selected = bin_costs.cumsum(1) <= budgets
    boundary_bins = is_bin_selected.sum(1, keepdim=True)
    remaining_budgets = budgets - (bin_costs * is_bin_selected).sum(1, keepdim=True)
    is_on_boundary = bins == boundary_bins
    fits_budget = (costs * is_on_boundary).cumsum(1) <= remaining_budgets
    return (bins < boundary_bins) | (is_on_boundary & fits_budget)
