"""Hashing of a state dictionary, including quantized tensors and extra state."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor


def hash_state_dict(state_dict: Mapping[str, Any]) -> str:
    """Return the SHA-256 hex digest of the names and values in `state_dict`."""
    digest = hashlib.sha256()
    for chunk in _serialize_value(state_dict):
        digest.update(chunk)
    return digest.hexdigest()


def _serialize_value(value: Any) -> Iterator[bytes | memoryview]:
    if isinstance(value, Tensor):
        yield from _serialize_tensor(value)
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield str(key).encode()
            yield from _serialize_value(value[key])
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _serialize_value(item)
    elif isinstance(value, torch.ScriptObject):  # packed weights of a quantized layer
        yield from _serialize_value(value.__getstate__())
    else:
        yield value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()


def _serialize_tensor(tensor: Any) -> Iterator[bytes | memoryview]:
    if hasattr(tensor, "__tensor_flatten__"):  # a subclass that stores its data in other tensors
        names, _ = tensor.__tensor_flatten__()
        yield from _serialize_value({name: getattr(tensor, name) for name in names})
        return
    dense_tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    yield dense_tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
