"""The victim for a user's network that normalizes its own input."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import save_model
from torch import nn

from robustify.victims.image.base import Preprocessor
from robustify.victims.image.network import ModelCallError, NetworkVictim
from robustify.victims.image.sizes import ImageSize, parse_image_size


class PixelModel(NetworkVictim):
    """A network from `(N, 3, H, W)` pixels in [0, 1] to `(N, C)` logits.

    Args:
        model: The network.
        image_size: The side length or `(height, width)` of its input.
        label_names: The class names; `None` numbers the classes.
    """

    input_remedy = "It must map RGB pixels (N, 3, H, W) to logits (N, C). Check image_size."

    def __init__(
        self, model: nn.Module, image_size: ImageSize, label_names: Sequence[str] | None
    ) -> None:
        super().__init__(model, Preprocessor(parse_image_size(image_size)), label_names)

    def save(self, directory: Path) -> None:
        """Write the network's weights, which `safetensors.torch.load_model` restores."""
        directory.mkdir(parents=True, exist_ok=True)
        save_model(self.model, str(directory / "model.safetensors"))

    def _probe_model(self) -> None:
        try:
            super()._probe_model()
        except ModelCallError:
            # The probe uses three channels, but a training loop may supply another channel count.
            if not self.label_names:
                raise
