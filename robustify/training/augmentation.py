"""Random translation and horizontal flipping of training images."""

import torch
from torch import Tensor


def augment_images(
    images: Tensor, *, shift: float, flip: bool, generator: torch.Generator | None = None
) -> Tensor:
    """Translate and flip images at random. Values are not interpolated, so they stay 8-bit.

    Args:
        images: Pixels of shape `(N, C, H, W)`.
        shift: The maximum translation, as a fraction of the side length. Edge pixels are repeated.
        flip: Whether to flip each image horizontally with probability 0.5.
        generator: A CPU random number generator; None uses the global one.

    Returns:
        Pixels of shape `(N, C, H, W)`.
    """
    image_count, channel_count, height, width = images.shape

    def sample_shifted_indices(length: int) -> Tensor:
        max_offset = round(shift * length)
        offsets = torch.randint(-max_offset, max_offset + 1, (image_count, 1), generator=generator)
        return (torch.arange(length) + offsets).clamp(0, length - 1)

    rows, columns = sample_shifted_indices(height), sample_shifted_indices(width)
    if flip:
        is_flipped = torch.rand(image_count, 1, generator=generator) < 0.5
        columns = torch.where(is_flipped, columns.flip(1), columns)
    source_indices = (rows[:, :, None] * width + columns[:, None, :]).view(image_count, 1, -1)
    source_indices = source_indices.to(images.device).expand(-1, channel_count, -1)
    return images.flatten(2).gather(2, source_indices).view_as(images)
