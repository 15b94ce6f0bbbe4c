"""Measurements of an image model's margins near clean examples."""

from collections.abc import Sequence
from itertools import chain
from typing import cast

import numpy as np
import torch
from torch import Tensor

from robustify.attacks.image.losses import convert_to_logits
from robustify.data.examples import Example
from robustify.threats.image.ball import MAX_LEVEL
from robustify.victims.image.base import ImageVictim
from robustify.victims.oracle import Oracle

LINE_POINT_COUNT = 9
DENSITY_COUNT = 4
LINES_PER_DENSITY = 2
MIN_ROUGHNESS_RATIO = 1.25
"""The ratio of squared second to squared first differences above which a line is rough. It is 0
for a linear function, 2 for a staircase and 3 for white noise."""
RELATIVE_NOISE_TOLERANCE = 1e-4
"""Noise below this fraction of the median margin may be float32 rounding error."""
LOW_PRECISION_NOISE_TOLERANCE = 2**-5
"""Noise below this fraction of the largest logit may be 16-bit or int8 rounding error."""
HALF_DTYPES = (torch.bfloat16, torch.float16)
RESPONSE_LINE_COUNT = 4


def query_logits(oracle: Oracle, images: Tensor) -> Tensor:
    """Return the logits, shape `(N, C)`, of `images` `(N, 3, H, W)` resized for the victim."""
    images = cast(ImageVictim, oracle.victim).resize_batch(images)
    return convert_to_logits(oracle.predict_float32(list(images)))


def query_margins(oracle: Oracle, images: Tensor, label: int) -> Tensor:
    """Return the margins of `label`, shape `(N,)`, for `images` of shape `(N, 3, H, W)`."""
    labels = torch.full((len(images),), label)
    return oracle.victim.decision_rule.compute_margins(query_logits(oracle, images), labels)


def uses_half_precision(oracle: Oracle, examples: Sequence[Example]) -> bool:
    """Return whether the victim has 16-bit weights, or returns scores that fit in 16 bits."""
    victim = oracle.victim
    if any(tensor.dtype in HALF_DTYPES for tensor in chain(victim.parameters(), victim.buffers())):
        return True
    scores = oracle.predict_float32([example.input for example in examples])
    return any(torch.equal(scores.to(dtype).float(), scores) for dtype in HALF_DTYPES)


def compute_float32_tolerance(oracle: Oracle, examples: Sequence[Example]) -> float:
    """Return the margin noise that is attributable to float32 rounding error."""
    margins = [query_margins(oracle, example.input[None], example.label) for example in examples]
    return RELATIVE_NOISE_TOLERANCE * float(torch.cat(margins).abs().median())


def compute_low_precision_tolerance(oracle: Oracle, examples: Sequence[Example]) -> float:
    """Return the margin noise that is attributable to 16-bit or int8 rounding error."""
    logits = query_logits(oracle, torch.stack([example.input for example in examples]))
    return LOW_PRECISION_NOISE_TOLERANCE * float(logits.abs().amax(1).median())


def measure_noise(oracle: Oracle, example: Example, rng: np.random.Generator) -> float | None:
    """Estimate the noise in the margin near `example`, by differences along short lines.

    Consecutive points of a line differ by one 8-bit level, in one pixel value or in many. On a
    continuous model, consecutive differences are nearly equal. Noise makes them independent at
    the lowest densities, and rounding does so at the density whose step is just below the
    quantization step.

    Args:
        oracle: The victim's oracle.
        example: An image of shape `(3, H, W)` and its label.
        rng: The source of the lines' directions.

    Returns:
        The standard deviation of the noise; 0 if the margin is smooth; None if it is constant.
    """
    changed_counts = np.geomspace(1, example.input.numel(), DENSITY_COUNT).round().astype(int)
    lines = [
        _sample_line(example.input, changed_count, rng)
        for changed_count in changed_counts.repeat(LINES_PER_DENSITY)
    ]
    margins = query_margins(oracle, torch.cat(lines), example.label).double()
    margins = margins.view(DENSITY_COUNT, LINES_PER_DENSITY, LINE_POINT_COUNT)
    first_mean_squares, second_mean_squares = (
        margins.diff(order).square().mean((1, 2)) for order in (1, 2)
    )
    if not first_mean_squares.any():
        return None
    is_rough = second_mean_squares > MIN_ROUGHNESS_RATIO * first_mean_squares
    # The second difference of white noise has six times its variance.
    return float((second_mean_squares / 6).sqrt().where(is_rough, 0).max())


def measure_responses(oracle: Oracle, examples: Sequence[Example], seed: int) -> Tensor:
    """Return the margins' changes along random lines, which are equal for equal `seed`s."""
    rng, responses = np.random.default_rng(seed), []
    for example in examples:
        for _ in range(RESPONSE_LINE_COUNT):
            line = _sample_line(example.input, example.input.numel(), rng)
            responses.append(query_margins(oracle, line[[0, -1]], example.label).diff())
    return torch.cat(responses)


def measure_gradient_responses(
    oracle: Oracle, example: Example, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Compare the margin's gradient near `example` with its differences over one 8-bit level.

    Returns:
        The changes that the gradient predicts along `RESPONSE_LINE_COUNT` random directions, which
        are zero if there is no gradient, and the measured changes.
    """
    victim = cast(ImageVictim, oracle.victim)
    center = _sample_center(example.input, rng) / MAX_LEVEL
    signs = rng.choice([-1, 1], (RESPONSE_LINE_COUNT, *center.shape))
    steps = torch.from_numpy(signs).float() / MAX_LEVEL
    probes = center + torch.cat([steps, -steps])
    forward_margins, backward_margins = query_margins(oracle, probes, example.label).chunk(2)
    leaf = center[None].to(victim.device).requires_grad_()
    logits = convert_to_logits(victim(victim.resize_batch(leaf.clone())).float())
    labels = torch.tensor([example.label], device=logits.device)
    margin = victim.decision_rule.compute_margins(logits, labels).sum()
    gradient = torch.zeros_like(leaf)
    if margin.requires_grad:
        (gradient,) = torch.autograd.grad(margin, leaf, materialize_grads=True)
    predicted_changes = (gradient.cpu().nan_to_num(0, 0, 0) * steps).sum((1, 2, 3))
    return predicted_changes, (forward_margins - backward_margins) / 2


def _sample_center(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Return 8-bit levels near `image` around which a line stays inside [0, 255]."""
    half_length = LINE_POINT_COUNT // 2
    # Jitter moves the point off the non-differentiable points that a flat region causes.
    jitter = torch.from_numpy(rng.integers(0, half_length + 1, image.shape))
    levels = (image.cpu() * MAX_LEVEL).round()
    return levels.clamp(half_length, MAX_LEVEL - 2 * half_length) + jitter


def _sample_line(image: Tensor, changed_count: int, rng: np.random.Generator) -> Tensor:
    """Return equally spaced 8-bit images near `image` that differ in `changed_count` values."""
    direction = np.zeros(image.numel(), np.float32)
    coordinates = rng.choice(image.numel(), changed_count, replace=False)
    direction[coordinates] = rng.choice([-1, 1], changed_count)
    positions = torch.arange(LINE_POINT_COUNT) - LINE_POINT_COUNT // 2
    offsets = (positions[:, None] * torch.from_numpy(direction)).view(-1, *image.shape)
    return (_sample_center(image, rng) + offsets) / MAX_LEVEL
