"""A word-level Transformer encoder classifier with mean pooling."""

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from robustify.errors import UsageError
from robustify.validation import PositiveInt, validate_arguments
from robustify.victims.text.words import WordVictim


class Transformer(WordVictim):
    """A pre-norm Transformer encoder with `layers` layers and `heads` attention heads."""

    kind = "transformer"

    @validate_arguments("victim")
    def build_encoder(self, width: int, heads: PositiveInt, layers: PositiveInt) -> int:
        if width % heads:
            raise UsageError(f"victim.width={width} must be a multiple of victim.heads={heads}.")
        position_count = self.settings["max_length"] + 2  # each side of a pair ends in a separator
        self.positions = nn.Parameter(0.02 * torch.randn(position_count, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, heads, 2 * width, dropout=0.0, batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        return width

    def extract_features(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        hidden = embeddings + self.positions[: mask.shape[1]]
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernel's bfloat16 backward is slow on a CPU
            for layer in self.layers:
                hidden = layer(hidden, src_key_padding_mask=~mask)
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
