"""Random input transformations and gradient smoothing, which improve transferability."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad
from torchvision.transforms.functional import gaussian_blur

type Rngs = Sequence[np.random.Generator]
"""One random number generator per image."""


def sample_patch_masks(images: Tensor, grid_size: int, patch_count: int, rngs: Rngs) -> Tensor:
    """Sample the masks of PatchOut.

    Args:
        images: Shape `(N, 3, H, W)`.
        grid_size: The number of cells along each side of an image.
        patch_count: The number of cells that are 1 in each mask.
        rngs: One generator per image.

    Returns:
        Binary masks of shape `(N, 1, H, W)`.
    """
    cells = np.stack([rng.permutation(grid_size * grid_size) < patch_count for rng in rngs])
    masks = torch.from_numpy(cells).to(images).view(-1, 1, grid_size, grid_size)
    return interpolate(masks, images.shape[2:], mode="nearest")


def apply_input_diversity(
    images: Tensor, probability: float, min_scale: float, rngs: Rngs
) -> Tensor:
    """Downscale images at random, and pad them with zeros at a random offset.

    Args:
        images: Shape `(N, 3, H, W)`.
        probability: The probability that an image is transformed.
        min_scale: The lower bound of the scale factor.
        rngs: One generator per image.

    Returns:
        Images of the same shape, differentiable with respect to `images`.
    """
    height, width = images.shape[2:]
    transformed_images = []
    for image, rng in zip(images.split(1), rngs, strict=True):
        if rng.random() < probability:
            scale = rng.uniform(min_scale, 1)
            new_height, new_width = max(1, round(height * scale)), max(1, round(width * scale))
            top = int(rng.integers(height - new_height + 1))
            left = int(rng.integers(width - new_width + 1))
            image = interpolate(image, (new_height, new_width), mode="bilinear")
            image = pad(image, (left, width - new_width - left, top, height - new_height - top))
        transformed_images.append(image)
    return torch.cat(transformed_images)


def blur_gradients(gradients: Tensor, sigma: float) -> Tensor:
    """Approximate the mean of `gradients`, shape `(N, 3, H, W)`, over translated images."""
    kernel_radius = min(int(np.ceil(3 * sigma)), min(gradients.shape[2:]) - 1)
    return gaussian_blur(gradients, [2 * kernel_radius + 1] * 2, [sigma] * 2)
