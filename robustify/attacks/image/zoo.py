"""Zeroth-order optimization (Chen et al., AISec 2017): Carlini-Wagner from scores alone."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, interpolate

from robustify.attacks.image.batch import Batch
from robustify.attacks.image.cw import CarliniWagner, OptimizationState
from robustify.attacks.image.perturbation import GridPerturbation
from robustify.errors import UsageError
from robustify.threats.image.ball import MAX_LEVEL, broadcast_per_image
from robustify.validation import NonNegativeInt, PositiveFloat, PositiveInt

IMPORTANCE_GRID_SIDE = 8
MAX_ZERO_DIFFERENCE_FRACTION = 0.75
"""Above this fraction of zero differences, the step is below the score resolution and doubles."""
MAX_DIFFERENCE_STEP = 16 / MAX_LEVEL


@dataclass(kw_only=True)
class Zoo(CarliniWagner):
    """`CarliniWagner` by stochastic coordinate descent, with central differences for derivatives.

    Args:
        solver: The coordinate update: `adam` or `newton`.
        newton_rate: The fraction of a full Newton step to take.
        coordinates: The number of coordinates per step, at two queries each.
        h: The initial finite-difference step.
        grids: The successive sides of the perturbation's grid; if empty, the image's own size.
        grow_at: The steps, counted over all rounds, at which the next grid starts.
        importance: Whether grids after the first sample coordinates by perturbation magnitude.

    Raises:
        UsageError: `grow_at` has too few steps for `grids`.
    """

    name = "zoo"
    needs_gradients = False

    solver: Literal["adam", "newton"] = "adam"
    rate: PositiveFloat = 0.02
    newton_rate: PositiveFloat = 0.3
    rate_decay: PositiveFloat = 0.6
    coordinates: PositiveInt = 128
    h: PositiveFloat = 1e-4
    grids: tuple[PositiveInt, ...] = (32, 64, 128)
    grow_at: tuple[NonNegativeInt, ...] = (300, 600)
    importance: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.grow_at) < len(self.grids) - 1:
            raise UsageError(
                f"attack.grow_at={list(self.grow_at)} is too short for attack.grids="
                f"{list(self.grids)}. List one step for each grid after the first."
            )

    @property
    def queries_per_step(self) -> int:
        return 1 + 2 * self.coordinates + (self.solver == "newton")

    @property
    def grid_schedule(self) -> dict[int, int]:
        return dict(zip((0, *self.grow_at), self.grids, strict=False))

    def create_state(self, batch: Batch) -> OptimizationState:
        state = super().create_state(batch)
        state.difference_steps = torch.full_like(state.hinge_weights, self.h)
        return state

    def run_step(
        self, state: OptimizationState, rows: Tensor, pixels: Tensor, points: Tensor
    ) -> Tensor:
        batch, perturbation = state.batch, state.perturbation
        margins = batch.compute_margins(rows, batch.query_logits(rows, points))
        coordinates = batch.stack_arrays(
            [
                self._sample_coordinates(perturbation.values[row], state.rngs[row])
                for row in rows.tolist()
            ]
        )
        # The norm's derivatives are analytic, so only an active hinge needs queries.
        norm_gradients = 2 * (pixels - batch.originals[rows])
        slopes = perturbation.backpropagate_gradients(pixels, norm_gradients).gather(1, coordinates)
        curvatures = torch.full_like(slopes, 2)
        active_indices = (margins >= state.goal_margins[rows]).nonzero()[:, 0]
        for chunk in active_indices.split(max(1, batch.model.batch_size // (2 * self.coordinates))):
            if len(chunk):
                margin_slopes, margin_curvatures = self._estimate_derivatives(
                    state, rows[chunk], points[chunk], coordinates[chunk]
                )
                weights = (state.hinge_weights / state.margin_scales)[rows[chunk], None]
                slopes[chunk] += weights * margin_slopes
                curvatures[chunk] += weights * margin_curvatures
        if self.solver == "newton":
            rates = self.newton_rate * state.learning_rate_factors[rows, None]
            updates = rates * slopes / curvatures.where(curvatures > 0, 1).clamp_min(0.1)
        else:
            rates = self.compute_learning_rates(state, rows)
            updates = rates * perturbation.update_adam(rows, coordinates, slopes)
        perturbation.apply_updates(rows, coordinates, -updates)
        return margins

    def _sample_coordinates(self, values: Tensor, rng: np.random.Generator) -> np.ndarray:
        probabilities = None
        if self.importance and self.grids and max(values.shape[1:]) > self.grids[0]:
            regions = adaptive_max_pool2d(values.abs(), IMPORTANCE_GRID_SIDE)
            weights = interpolate(regions[None], values.shape[1:]).flatten().double().cpu() + 1e-9
            probabilities = (weights / weights.sum()).numpy()
        coordinate_count = min(self.coordinates, values.numel())
        return rng.choice(values.numel(), coordinate_count, replace=False, p=probabilities)

    def _estimate_derivatives(
        self, state: OptimizationState, rows: Tensor, points: Tensor, coordinates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the margin's first and second derivatives along `coordinates`."""
        batch, steps = state.batch, state.difference_steps[rows, None]
        # Centers at least one step inside [0, 1] keep both probes valid images.
        insets = broadcast_per_image(steps[:, 0])
        centers = points.clamp(insets, 1 - insets)
        probe_rows = rows.repeat_interleave(2 * coordinates.shape[1])
        probes = _create_probes(state.perturbation, centers, coordinates, steps)
        margins = batch.compute_margins(probe_rows, batch.query_logits(probe_rows, probes))
        forward_margins, backward_margins = margins.view(len(rows), 2, -1).unbind(1)
        flat_rows = rows[
            (forward_margins == backward_margins).float().mean(1) > MAX_ZERO_DIFFERENCE_FRACTION
        ]
        state.difference_steps[flat_rows] = (2 * state.difference_steps[flat_rows]).clamp(
            1 / MAX_LEVEL, max(MAX_DIFFERENCE_STEP, self.h)
        )
        slopes = ((forward_margins - backward_margins) / (2 * steps)).nan_to_num(0, 0, 0)
        if self.solver == "adam":
            return slopes, torch.zeros_like(slopes)
        center_margins = batch.compute_margins(rows, batch.query_logits(rows, centers))[:, None]
        return slopes, (
            (forward_margins - 2 * center_margins + backward_margins) / steps**2
        ).nan_to_num(0, 0, 0)


def _create_probes(
    perturbation: GridPerturbation, centers: Tensor, coordinates: Tensor, steps: Tensor
) -> Tensor:
    """Return each center shifted by `+steps` along each coordinate, and then by `-steps`."""
    image_count, channel_count, height, width = centers.shape
    derivatives = perturbation.compute_box_derivatives(centers).view(image_count, 1, 1, -1)
    offsets = torch.stack([steps, -steps], 1)[..., None] * derivatives
    probes = centers.reshape(image_count, 1, 1, -1).repeat(1, 2, coordinates.shape[1], 1)
    if perturbation.is_coarse:
        channel, row, column = torch.unravel_index(coordinates, perturbation.values.shape[1:])
        channel_masks = torch.eye(channel_count, device=centers.device)[channel][..., None, None]
        row_weights = perturbation.row_weights[row][..., :, None]
        cell_weights = row_weights * perturbation.column_weights[column][..., None, :]
        probes.addcmul_(offsets, (channel_masks * cell_weights[:, :, None]).flatten(2)[:, None])
    else:
        index = coordinates[:, None, :, None].expand(-1, 2, -1, 1)
        probes.scatter_add_(3, index, offsets.expand_as(probes).gather(3, index))
    return probes.view(-1, channel_count, height, width)
