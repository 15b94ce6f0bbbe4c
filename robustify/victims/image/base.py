"""The base class of image victims."""

from collections.abc import Sequence

import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torchvision.transforms.functional import pil_to_tensor

from robustify.victims.base import Victim

CPU_BATCH_PIXEL_COUNT = 2**19
"""The pixel count of a CPU batch, low enough for the activations to fit in the CPU cache."""
ACCELERATOR_BATCH_PIXEL_COUNT = 2**21
MAX_BATCH_SIZE = 512


class ImageVictim(Victim):
    """A classifier of `(N, 3, H, W)` RGB pixels in [0, 1], which normalizes them in `forward`.

    Args:
        label_names: The class names, in the order of the logits.
        size: The input's `(height, width)`.
        untrained: Whether the head is new.
    """

    modality = "image"

    def __init__(
        self, label_names: Sequence[str], size: Sequence[int], *, untrained: bool = False
    ) -> None:
        super().__init__(label_names, untrained=untrained)
        self.height, self.width = self.size = tuple(size)

    @property
    def batch_size(self) -> int:
        return 1 if self.batch_probe.is_batch_dependent else self._max_batch_size

    @property
    def pool_size(self) -> int:
        return min(super().pool_size, 2 * self._max_batch_size)

    def prepare_input(self, raw: Image.Image) -> Tensor:
        """Return pixels `(3, H, W)` in [0, 1].

        An image of the model's size is not resampled, so a saved adversarial example is preserved.
        """
        image = raw.convert("RGB")
        has_model_size = image.size == (self.width, self.height)
        return (pil_to_tensor(image) if has_model_size else self.resize_image(image)).float() / 255

    def resize_image(self, image: Image.Image) -> Tensor:
        """Return `image` at the model's size, as uint8 pixels `(3, H, W)`."""
        return resize_and_crop(image, self.size)

    def resize_batch(self, pixels: Tensor) -> Tensor:
        """Differentiably resize another model's batch to `(N, 3, H, W)`."""
        if pixels.shape[2:] == self.size:
            return pixels
        return nn.functional.interpolate(pixels, self.size, mode="bilinear", antialias=True)

    def collate(self, inputs: Sequence[Tensor] | Tensor) -> Tensor:
        return (inputs if isinstance(inputs, Tensor) else torch.stack(list(inputs))).to(self.device)

    @property
    def _max_batch_size(self) -> int:
        is_cpu = self.device.type == "cpu"
        pixel_count = CPU_BATCH_PIXEL_COUNT if is_cpu else ACCELERATOR_BATCH_PIXEL_COUNT
        return max(1, min(MAX_BATCH_SIZE, pixel_count // (self.height * self.width)))


class Preprocessor(nn.Module):
    """A model's resizing and normalization. This base class center-crops and does not normalize.

    Args:
        size: The `(height, width)` of the resized image.
    """

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__()
        self.size = (size[0], size[1])

    def resize_image(self, image: Image.Image) -> Tensor:
        """Return the RGB `image` as uint8 pixels `(3, H, W)`."""
        return resize_and_crop(image, self.size)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the model's input as a new tensor, which the model may modify in place."""
        return pixels.clone()


def resize_and_crop(image: Image.Image, size: Sequence[int]) -> Tensor:
    """Scale and center-crop `image` to `size`, and return uint8 pixels `(3, H, W)`."""
    height, width = size
    return pil_to_tensor(ImageOps.fit(image, (width, height)))


def create_channel_buffer(values: float | Sequence[float]) -> Tensor:
    """Return a non-persistent buffer of shape `(channels, 1, 1)`."""
    return nn.Buffer(torch.tensor(values, dtype=torch.float32).view(-1, 1, 1), persistent=False)
