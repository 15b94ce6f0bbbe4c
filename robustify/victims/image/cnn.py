"""A small convolutional network that is trained from scratch."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from robustify.data.examples import Corpus
from robustify.errors import UsageError
from robustify.validation import PositiveInt, validate_value
from robustify.victims.image.base import ImageVictim
from robustify.victims.image.sizes import compute_median_side
from robustify.victims.native import NativeVictim

MAX_DEFAULT_SIDE = 64
type ChannelCounts = Annotated[list[PositiveInt], Field(min_length=1)]


class SmallCnn(NativeVictim, ImageVictim):
    """Stride-2 convolutions followed by two linear layers.

    Args:
        label_names: The class names.
        image_size: The side length of the square input.
        channels: The output channel count of each convolution.
        hidden: The width of the hidden linear layer.

    Raises:
        UsageError: A size is not positive, or `image_size` is too small for the convolutions.
    """

    kind = "cnn"

    def __init__(
        self,
        label_names: Sequence[str],
        *,
        image_size: int,
        channels: Sequence[int] = (32, 64),
        hidden: int = 128,
    ) -> None:
        image_size = validate_value("victim.image_size", image_size, PositiveInt)
        channels = validate_value("victim.channels", channels, ChannelCounts)
        hidden = validate_value("victim.hidden", hidden, PositiveInt)
        ImageVictim.__init__(self, label_names, (image_size, image_size), untrained=True)
        self.settings = {"image_size": image_size, "channels": channels, "hidden": hidden}
        total_stride = 2 ** len(channels)
        if image_size < total_stride:
            raise UsageError(
                f"victim.image_size={image_size} is too small for {len(channels)} convolutions. "
                f"Set it to at least {total_stride}."
            )
        self.layers = nn.Sequential()
        for in_channels, out_channels in pairwise((3, *channels)):
            self.layers.append(nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1))
            self.layers.append(nn.ReLU(inplace=True))
        feature_count = channels[-1] * (image_size // total_stride) ** 2
        self.layers.extend([nn.Flatten(), nn.Linear(feature_count, hidden), nn.ReLU(inplace=True)])
        self.layers.append(nn.Linear(hidden, len(label_names)))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers((4 * inputs - 2).contiguous(memory_format=torch.channels_last))


def build_cnn(
    corpus: Corpus, image_size: int | None, channels: Sequence[int], hidden: int
) -> SmallCnn:
    """Build an untrained `SmallCnn` for the classes of `corpus`.

    Args:
        corpus: The training data.
        image_size: The input's side length; `None` uses the data's, up to `MAX_DEFAULT_SIDE`.
        channels: The output channel count of each convolution.
        hidden: The width of the hidden linear layer.

    Returns:
        The victim.

    Raises:
        UsageError: A size is not positive, or `image_size` is too small for the convolutions.
    """
    if image_size is None:
        image_size = min(compute_median_side(corpus), MAX_DEFAULT_SIDE)
    return SmallCnn(corpus.classes, image_size=image_size, channels=channels, hidden=hidden)
