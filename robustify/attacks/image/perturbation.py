"""The variable that Carlini-Wagner and ZOO optimize, and its mapping to pixels."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import interpolate

type BoxConstraint = Literal["clip", "tanh"]


class GridPerturbation:
    """A perturbation on a grid that may be coarser than the image, with per-coordinate Adam state.

    A method's `rows` are image indices, shape `(N,)`. Its `coordinates` are indices into the
    flattened grid, shape `(N, K)` or `(K,)`.

    Args:
        originals: The clean images, shape `(B, 3, H, W)`.
        box: How pixels are kept in [0, 1]: by clipping, or by a change of variables.

    Attributes:
        values: The perturbation, shape `(B, 3, h, w)`; initially zero, at full resolution.
    """

    def __init__(self, originals: Tensor, box: BoxConstraint) -> None:
        self.originals, self.uses_tanh = originals, box == "tanh"
        self.values = torch.zeros_like(originals)
        self.resize_grid(max(originals.shape[2:]))

    def resize_grid(self, max_side_length: int) -> None:
        """Resample `values` to at most `max_side_length` cells per side, and reset Adam's state."""
        image_size = tuple(self.originals.shape[2:])
        grid_size = tuple(min(max_side_length, length) for length in image_size)
        self.is_coarse = grid_size != image_size
        self.values = interpolate(self.values, grid_size, mode="bilinear")
        # Bilinear upsampling is separable: these matrices have shapes (h, H) and (w, W).
        self.row_weights, self.column_weights = (
            interpolate(torch.eye(cell_count).to(self.values)[None], length, mode="linear")[0]
            for cell_count, length in zip(grid_size, image_size, strict=True)
        )
        self.first_moments, self.second_moments, self.update_counts = (
            torch.zeros_like(self.values).flatten(1) for _ in range(3)
        )

    def compute_pixels(self, rows: Tensor) -> Tensor:
        """Return the perturbed images, shape `(N, 3, H, W)`."""
        noise, originals = self.values[rows], self.originals[rows]
        if self.is_coarse:
            noise = self.row_weights.T @ noise @ self.column_weights
        if self.uses_tanh:
            return (torch.logit(originals, eps=1e-3) + 2 * noise).sigmoid()
        return (originals + noise).clamp(0, 1)

    def compute_box_derivatives(self, pixels: Tensor) -> Tensor:
        """Return the derivative of each pixel with respect to the upsampled perturbation."""
        return 2 * pixels * (1 - pixels) if self.uses_tanh else torch.ones_like(pixels)

    def backpropagate_gradients(self, pixels: Tensor, gradients: Tensor) -> Tensor:
        """Map pixel `gradients` `(N, 3, H, W)` to gradients of `values`, shape `(N, 3 * h * w)`."""
        if self.uses_tanh:
            gradients = gradients * self.compute_box_derivatives(pixels)
        if self.is_coarse:
            gradients = self.row_weights @ gradients @ self.column_weights.T
        return gradients.flatten(1)

    def update_adam(self, rows: Tensor, coordinates: Tensor, gradients: Tensor) -> Tensor:
        """Update the moments of `coordinates`, and return Adam's direction, shape `(N, K)`."""
        index = rows[:, None], coordinates
        self.update_counts[index] = update_counts = self.update_counts[index] + 1
        self.first_moments[index] = first_moments = self.first_moments[index].lerp(gradients, 0.1)
        self.second_moments[index] = second_moments = self.second_moments[index].lerp(
            gradients**2, 0.001
        )
        return (
            first_moments
            / (1 - 0.9**update_counts)
            / ((second_moments / (1 - 0.999**update_counts)).sqrt() + 1e-12)
        )

    def reset_adam(self, rows: Tensor) -> None:
        """Reset Adam's state for `rows`."""
        self.first_moments[rows] = self.second_moments[rows] = self.update_counts[rows] = 0

    def apply_updates(self, rows: Tensor, coordinates: Tensor, updates: Tensor) -> None:
        """Add `updates`, shape `(N, K)`, to `values` at `coordinates`."""
        index, flat_values = (rows[:, None], coordinates), self.values.view(len(self.values), -1)
        updated_values = flat_values[index] + updates
        if not (self.uses_tanh or self.is_coarse):
            originals = self.originals.flatten(1)[index]
            updated_values = updated_values.clamp(-originals, 1 - originals)
        flat_values[index] = updated_values
