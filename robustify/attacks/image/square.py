"""Square Attack (Andriushchenko et al., ECCV 2020): random search that needs only scores."""

from dataclasses import dataclass
from functools import cache
from math import log2, sqrt

import numpy as np
import torch
from torch import Tensor

from robustify.attacks.image.base import ImageAttack
from robustify.attacks.image.batch import Batch
from robustify.threats.base import Threat
from robustify.threats.image.ball import Linf, broadcast_per_image, compute_l2_norms
from robustify.validation import PositiveFraction, PositiveInt

AREA_HALVING_FRACTIONS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
"""The fractions of the run after which the square's area is halved."""
DRAWS_PER_STEP = 8
"""The random numbers of one step: two corners, three signs and an orientation."""
DRAW_BUFFER_STEPS = 100
EARLY_STOPPING_STEPS = (250, 500, 1000, 2000, 4000)
PARALLEL_START_STEP = 500
PARALLEL_PROPOSAL_COUNT = 4
"""Late in a run with early stopping, few images remain and few proposals are accepted, so several
proposals per image are scored in one batch."""


@dataclass(kw_only=True)
class Square(ImageAttack):
    """Resamples the perturbation in one random square per step; rejects a margin increase.

    Args:
        steps: The number of queries.
        area: The initial area of a square, as a fraction of the image.
        give_up: Whether to stop early on an image whose margin would stay positive even at three
            times its recent rate of decrease.
    """

    name = "square"
    needs_float32 = True

    steps: PositiveInt = 5000
    area: PositiveFraction = 0.8
    give_up: bool = False

    def get_default_query_budget(self, threat: Threat) -> int:
        return self.steps

    def run(self, batch: Batch) -> None:
        threat, originals, rows = batch.threat, batch.originals, batch.all_rows
        sample_start, resample_square = (
            (_sample_stripes, _resample_linf_square)
            if isinstance(threat, Linf)
            else (_sample_tiles, _resample_l2_square)
        )
        rngs = batch.create_rngs(self.name)
        noise = batch.stack_arrays([sample_start(originals.shape[1:], rng) for rng in rngs])
        noise *= threat.radius
        best_margins = torch.full_like(batch.best_costs, torch.inf)
        checkpoint_margins = best_margins.clone()
        for step, proposal_count in self._create_schedule():
            if self.give_up and step in EARLY_STOPPING_STEPS:
                reductions = (checkpoint_margins - best_margins)[rows]
                is_promising = best_margins[rows] < 3 * reductions * log2(self.steps / step)
                # No reduction indicates a plateau, from which progress cannot be extrapolated.
                rows = rows[is_promising | (reductions == 0)]
            if 2 * step in EARLY_STOPPING_STEPS:
                checkpoint_margins = best_margins.clone()
            if not len(rows := batch.select_active(rows, proposal_count)):
                break
            if (buffer_index := step % DRAW_BUFFER_STEPS) == 0:
                buffer_shape = (DRAW_BUFFER_STEPS, DRAWS_PER_STEP)
                buffer = batch.stack_arrays([rng.random(buffer_shape, np.float32) for rng in rngs])
            proposal_rows = rows.repeat_interleave(proposal_count)
            proposals = noise.index_select(0, proposal_rows)
            if step:
                side_length = self._compute_side(step, *originals.shape[2:])
                draws = buffer[rows, buffer_index : buffer_index + proposal_count].flatten(0, 1)
                proposals = resample_square(proposals, side_length, draws, threat.radius)
            centers = originals.index_select(0, proposal_rows)
            points = threat.quantize(centers, centers + proposals)
            logits = batch.query_logits(proposal_rows, points)
            if proposal_count > 1:
                best_indices = batch.select_best_candidates(rows, logits)
                proposals, points, logits = (
                    proposals[best_indices],
                    points[best_indices],
                    logits[best_indices],
                )
            margins = batch.record_points(rows, points, logits)
            # Equal margins are accepted, so that the search continues on a plateau.
            is_accepted = margins <= best_margins[rows]
            noise[rows[is_accepted]] = proposals[is_accepted]
            best_margins[rows[is_accepted]] = margins[is_accepted]

    def _create_schedule(self) -> list[tuple[int, int]]:
        """Return each iteration's step index and number of proposals per image."""
        serial_step_count = min(PARALLEL_START_STEP, self.steps) if self.give_up else self.steps
        parallel_steps = range(serial_step_count, self.steps, PARALLEL_PROPOSAL_COUNT)
        return [
            *((step, 1) for step in range(serial_step_count)),
            *((step, PARALLEL_PROPOSAL_COUNT) for step in parallel_steps),
        ]

    def _compute_side(self, step: int, height: int, width: int) -> int:
        halving_count = sum(step > fraction * self.steps for fraction in AREA_HALVING_FRACTIONS)
        area = self.area / 2**halving_count
        return max(1, min(round(sqrt(area * height * width)), height, width))


def _create_square_index(noise: Tensor, side: int, draws: Tensor) -> tuple[Tensor, ...]:
    """Return the index of one square per image, positioned by the first two columns of `draws`."""
    image_count, channel_count, height, width = noise.shape
    offsets = torch.arange(side, device=noise.device)
    return (
        broadcast_per_image(torch.arange(image_count, device=noise.device)),
        torch.arange(channel_count, device=noise.device)[:, None, None],
        broadcast_per_image((draws[:, 0] * (height - side + 1)).long()) + offsets[:, None],
        broadcast_per_image((draws[:, 1] * (width - side + 1)).long()) + offsets,
    )


def _get_channel_signs(draws: Tensor) -> Tensor:
    return torch.where(draws[:, 4:7, None, None] < 0.5, -1.0, 1.0)


def _sample_stripes(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    channel_count, height, width = shape
    return rng.choice(np.array([-1, 1], np.float32), (channel_count, 1, width)).repeat(height, 1)


def _resample_linf_square(noise: Tensor, side: int, draws: Tensor, radius: float) -> Tensor:
    square, color = _create_square_index(noise, side, draws), _get_channel_signs(draws) * radius
    is_unchanged = (noise[square] == color).flatten(1).all(1)  # the query would repeat a point
    noise[square] = torch.where(broadcast_per_image(is_unchanged), -color, color)
    return noise


@cache
def _create_dipole(side: int) -> np.ndarray:
    """Return a square pattern of unit L2 norm, with a positive peak above a negative one."""

    def create_peak(height: int) -> np.ndarray:
        rows, columns = np.ogrid[:height, :side]
        distances = np.maximum(abs(rows - height // 2), abs(columns - side // 2))
        values = np.cumsum(1 / np.arange(side + 1, 0, -1) ** 2)[::-1][distances]
        return values / max(float(np.linalg.norm(values)), 1e-12)

    pattern = np.concatenate([create_peak(side // 2), -create_peak(side - side // 2)])
    return (pattern / np.linalg.norm(pattern)).astype(np.float32)


def _sample_tiles(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    channel_count, height, width = shape
    side = max(1, min(height, width) // 5)
    noise = np.zeros(shape, np.float32)
    for top in range(height % side // 2, height - side + 1, side):
        for left in range(width % side // 2, width - side + 1, side):
            pattern = _create_dipole(side).T if rng.random() < 0.5 else _create_dipole(side)
            signs = rng.choice([-1, 1], (channel_count, 1, 1))
            noise[:, top : top + side, left : left + side] = pattern * signs
    return noise / np.linalg.norm(noise)


def _resample_l2_square(noise: Tensor, side: int, draws: Tensor, radius: float) -> Tensor:
    """Zero one square, and resample another with the combined L2 norm of both."""
    side = min(max(side, 3) | 1, *noise.shape[2:])
    destination = _create_square_index(noise, side, draws)
    source = _create_square_index(noise, side, draws[:, 2:])
    pattern = torch.from_numpy(_create_dipole(side)).to(noise.device)
    pattern = torch.where(broadcast_per_image(draws[:, 7] < 0.5), pattern, pattern.T)
    direction = pattern * _get_channel_signs(draws) + _normalize_channels(noise[destination])
    squared_norms = noise.square().sum((2, 3), keepdim=True)
    noise[source] = 0
    noise[destination] = 0
    removed_norms = (squared_norms - noise.square().sum((2, 3), keepdim=True)).clamp_min(0).sqrt()
    noise[destination] = _normalize_channels(direction) * removed_norms
    return noise * broadcast_per_image(radius / compute_l2_norms(noise).clamp_min(1e-12))


def _normalize_channels(squares: Tensor) -> Tensor:
    return squares / torch.linalg.vector_norm(squares, dim=(2, 3), keepdim=True).clamp_min(1e-12)
