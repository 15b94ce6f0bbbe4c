"""Float32 matrix multiplication through oneDNN, which is twice as fast on AMD processors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

HAS_ONEDNN = torch.backends.mkldnn.is_available()
HAS_BFLOAT16 = HAS_ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported()
MIN_MULTIPLICATION_COUNT = 2**22
"""For smaller matrices, the overhead of calling oneDNN exceeds the gain."""


def is_supported_input(rows: Tensor) -> bool:
    """Return whether `compute_linear` supports the device and dtype of `rows`."""
    return rows.is_cpu and (HAS_BFLOAT16 if rows.dtype == torch.bfloat16 else HAS_ONEDNN)


def compute_linear(
    rows: Tensor, weight: Tensor, bias: Tensor | None = None, apply_gelu: bool = False
) -> Tensor:
    """Compute `linear` with an optional fused GELU, without autograd.

    `weight` may be the result of `reorder_weight`.
    """
    post_operation, algorithm = ("gelu", "none") if apply_gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, post_operation, [], algorithm)


def reorder_weight(weight: Tensor, batch_size_hint: int = 512) -> Tensor:
    """Reorder `weight` to oneDNN's blocked layout, which otherwise happens on every call."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, batch_size_hint)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows if weight.requires_grad else None, weight)
        return compute_linear(rows, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = context.saved_tensors
        needs_input_gradient, needs_weight_gradient, needs_bias_gradient = context.needs_input_grad
        return (
            compute_linear(output_gradient, weight.T.contiguous())
            if needs_input_gradient
            else None,
            compute_linear(output_gradient.T, rows.T.contiguous())
            if needs_weight_gradient
            else None,
            output_gradient.sum(0) if needs_bias_gradient else None,
        )


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `functional.linear`, through oneDNN for large float32 matrices on the CPU."""
    is_dense_float32 = all(
        type(tensor) in (Tensor, torch.nn.Parameter)
        and (tensor.dtype, tensor.layout, tensor.is_cpu) == (torch.float32, torch.strided, True)
        and not tensor.is_nested
        for tensor in (input, weight)
    )
    is_supported = (
        is_dense_float32
        and weight.ndim == 2
        and input.numel() * len(weight) >= MIN_MULTIPLICATION_COUNT
    )
    if not (HAS_ONEDNN and is_supported) or _is_transformed():
        return functional.linear(input, weight, bias)
    rows = _Linear.apply(input.reshape(-1, input.shape[-1]), weight, bias)
    return rows.view(*input.shape[:-1], -1)


def _is_transformed() -> bool:
    """Return whether compilation, autocast, functorch or activation checkpointing is active."""
    return (
        torch.compiler.is_compiling()
        or torch.is_autocast_enabled("cpu")
        or torch._C._are_functorch_transforms_active()
        or torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
    )


class OnednnLinearMode(TorchFunctionMode):
    """A context that routes every call of `functional.linear` to `linear`."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return (linear if func is functional.linear else func)(*args, **(kwargs or {}))
