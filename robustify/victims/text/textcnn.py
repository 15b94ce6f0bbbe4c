"""A word-level convolutional classifier (Kim, 2014)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from robustify.validation import PositiveInt, validate_arguments
from robustify.victims.text.words import WordVictim, compute_masked_max

type KernelSizes = Annotated[list[PositiveInt], Field(min_length=1)]


class TextCnn(WordVictim):
    """A convolution with `kernels` output channels for each of `kernel_sizes`, max-pooled."""

    kind = "textcnn"

    @validate_arguments("victim")
    def build_encoder(self, width: int, kernels: PositiveInt, kernel_sizes: KernelSizes) -> int:
        self.convolutions = nn.ModuleList(
            nn.Conv1d(width, kernels, size, padding=size // 2) for size in kernel_sizes
        )
        return kernels * len(kernel_sizes)

    def extract_features(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        features = [layer(embeddings.mT).mT[:, : mask.shape[1]] for layer in self.convolutions]
        return compute_masked_max(torch.cat(features, 2), mask).relu()
