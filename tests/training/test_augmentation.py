"""Random translation and flipping of training images."""

import pytest
import torch

from robustify.training.augmentation import augment_images


@pytest.mark.parametrize(("flip", "columns"), [(False, (1, 2, 3)), (True, (1, 2, 3, 6, 7, 8))])
def test_augmentation_moves_pixel_to_exactly_the_allowed_positions(flip, columns):
    images = torch.zeros(500, 3, 10, 10)
    images[:, :, 4, 2] = 1
    generator = torch.Generator().manual_seed(0)
    augmented = augment_images(images, shift=0.1, flip=flip, generator=generator)
    assert (augmented.sum((2, 3)) == 1).all()
    positions = {tuple(position) for position in augmented.nonzero()[:, 2:].tolist()}
    assert positions == {(row, column) for row in (3, 4, 5) for column in columns}
