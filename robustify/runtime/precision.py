"""Selection of the floating-point precision."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Literal

import torch

from robustify.runtime.onednn import OnednnLinearMode
from robustify.validation import validate_value


def uses_bfloat16(precision: str | int, device: torch.device) -> bool:
    """Return whether `precision` selects bfloat16 on `device`.

    Args:
        precision: `32`, or `"auto"` for bfloat16 with hardware support; emulation is slower than
            float32.
        device: The model's device.

    Returns:
        True for bfloat16, and False for float32.

    Raises:
        UsageError: `precision` has another value.
    """
    if validate_value("precision", str(precision), Literal["auto", "32"]) == "32":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, low_precision: bool) -> torch.autocast:
    """Return a context that enables bfloat16 autocast, or disables a caller's autocast."""
    return torch.autocast(device.type, torch.bfloat16, enabled=low_precision)


@contextmanager
def use_full_float32() -> Iterator[None]:
    """Temporarily disable TF32 and other reduced-precision float32 kernels in every backend."""
    backends: Any = torch.backends  # its attributes are created at run time
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    kernels = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    with ExitStack() as stack:
        for kernel in kernels:
            stack.callback(_restore_precision, kernel, kernel.fp32_precision)
        # Reading the legacy settings raises while they disagree with `fp32_precision`.
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        yield


def _restore_precision(kernel: Any, precision: str) -> None:
    kernel.fp32_precision = "none"  # inherit the global setting again, if that is equivalent
    if kernel.fp32_precision != precision:
        kernel.fp32_precision = precision


@contextmanager
def use_precision(device: torch.device, low_precision: bool) -> Iterator[None]:
    """Apply `autocast`, and on the CPU route float32 linear layers through oneDNN."""
    uses_onednn = device.type == "cpu" and not low_precision
    with autocast(device, low_precision), OnednnLinearMode() if uses_onednn else nullcontext():
        yield
