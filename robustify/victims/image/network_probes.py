"""Synthetic inputs and autograd inspection that detect the properties of an image network."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_LINEAR_NODE_PREFIXES = ("Addmm", "Mm", "Bmm", "Convolution")
_SQUASHING_NODE_PREFIXES = ("Sigmoid", "Hardsigmoid", "Softmax", "ExpBackward", "Tanh", "Hardtanh")


def create_probe_images(size: Sequence[int], image_count: int = 3) -> Tensor:
    """Return deterministic pixels `(image_count, 3, H, W)` that differ in color and contrast."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.rand(image_count, 3, *size, generator=generator, device="cpu")
    colors = torch.rand(image_count, 3, 1, 1, generator=generator, device="cpu")
    contrasts = torch.linspace(1, 0.2, image_count, device="cpu").view(-1, 1, 1, 1)
    return contrasts * noise + (1 - contrasts) * colors


def has_linear_output(scores: Tensor) -> bool:
    """Return whether autograd shows a linear layer with no squashing function before `scores`."""
    pending_nodes: list[Any] = [scores.grad_fn]
    visited_nodes, has_linear_layer = {None}, False
    while pending_nodes:
        if (node := pending_nodes.pop()) in visited_nodes:
            continue
        visited_nodes.add(node)
        if node.name().startswith(_SQUASHING_NODE_PREFIXES):
            return False
        if node.name().startswith(_LINEAR_NODE_PREFIXES):
            has_linear_layer = True
        else:
            pending_nodes += [parent for parent, _ in node.next_functions]
    return has_linear_layer


def is_quantized(model: nn.Module) -> bool:
    """Return whether `model` has torch-quantized layers, which have no gradients."""
    return any(hasattr(module, "_packed_params") for module in model.modules())
