"""Modifications of the backward pass that improve transferability and preserve the outputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

SOFTMAX_FUNCTIONS = (torch.softmax, Tensor.softmax, functional.softmax)


class NoAttentionGradient(TorchFunctionMode):
    """Pay No Attention: a context in which autograd treats attention weights as constants.

    It intercepts functions, because fused attention has no module on which to register a hook.

    Attributes:
        detached_count: The number of attention calls intercepted so far.
    """

    def __init__(self) -> None:
        super().__init__()
        self.detached_count = 0

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention:
            self.detached_count += 1
            return _compute_detached_attention(*args, **kwargs)
        if func in SOFTMAX_FUNCTIONS and args[0].ndim > 2:
            dim = args[1] if len(args) > 1 else kwargs.get("dim")
            if dim in (-1, args[0].ndim - 1):
                self.detached_count += 1
                return func(args[0].detach(), *args[1:], **kwargs)
        return func(*args, **kwargs)


def _compute_detached_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    query, key = query.detach(), key.detach()
    mask = None if attn_mask is None else attn_mask.detach()
    if mask is not None or dropout_p or is_causal or enable_gqa:
        return functional.scaled_dot_product_attention(
            query, key, value, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    # The backward pass of this form is one matrix product, and that of the fused kernel is five.
    return ((query * (scale or query.shape[-1] ** -0.5)) @ key.mT).softmax(-1) @ value


def scale_residual_gradients(logits: Tensor, factor: float) -> int:
    """Apply the Skip Gradient Method to the autograd graph of `logits`.

    In a sum whose two terms depend on the image, the residual branch is the deeper term.

    Args:
        logits: The model's output, with its graph.
        factor: The multiplier of each residual branch's gradient.

    Returns:
        The number of residual branches.
    """
    depths: dict[Any, int] = {None: 0}
    stack, branch_count = [logits.grad_fn], 0
    while stack:
        node: Any = stack.pop()
        if node in depths:
            continue
        parents = [parent for parent, _ in node.next_functions]
        if unvisited_parents := [parent for parent in parents if parent not in depths]:
            stack += [node, *unvisited_parents]
            continue
        parent_depths = [depths[parent] for parent in parents]
        depths[node] = 1 + max(parent_depths, default=0)
        if node.name() == "AddBackward0" and 0 < min(parent_depths) < max(parent_depths):
            branch_index = parent_depths.index(max(parent_depths))
            node.register_hook(_create_scaling_hook(branch_index, factor))
            branch_count += 1
    return branch_count


def _create_scaling_hook(input_index: int, factor: float) -> Callable:
    return lambda gradients, _: tuple(
        gradient * factor if index == input_index else gradient
        for index, gradient in enumerate(gradients)
    )
