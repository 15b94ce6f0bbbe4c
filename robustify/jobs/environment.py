"""The device and the random state in which a job runs."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from robustify.errors import UsageError
from robustify.validation import validate_value

type Seed = Annotated[int, Field(ge=0, lt=2**32)]


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and restore them after the block.

    Weight initialization and dropout can draw only from the global generators.
    """
    seed = validate_value("seed", seed, Seed)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    cuda_devices = range(torch.cuda.device_count())
    try:
        with torch.random.fork_rng(cuda_devices, device_type="cuda"):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            if cuda_devices:
                torch.cuda.manual_seed_all(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def select_device_type(accelerator: str) -> str:
    """Return `cuda` or `cpu` for the setting `trainer.accelerator`.

    Raises:
        UsageError: The value is unknown, or it requests a GPU and there is none.
    """
    if accelerator not in ("auto", "cpu", "gpu", "cuda"):
        raise UsageError(f"trainer.accelerator={accelerator} is invalid: use auto, cpu or cuda.")
    if accelerator in ("gpu", "cuda") and not torch.cuda.is_available():
        raise UsageError(
            f"trainer.accelerator={accelerator} requires a CUDA GPU, and none is available. "
            "Use auto or cpu."
        )
    return "cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu"
