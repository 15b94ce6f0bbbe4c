"""Per-example results on disk, from which a run resumes and rank 0 collects all results."""

import json
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from robustify.evaluation.report import ExampleResult

LOGIT_RELATIVE_TOLERANCE = 1e-4


@dataclass
class Entry:
    """The stored result of one example.

    Attributes:
        result: The example's outcome.
        logits: The clean example's float32 logits, shape `(C,)`.
        attack_costs: The query count and seconds of each attack that ran, by its name.
        seconds: The running time attributed to the example, including minimization.
        diagnostics: JSON-serializable observations of the search, for the sanity checks.
    """

    result: ExampleResult
    logits: Tensor
    attack_costs: dict[str, tuple[int, float]]
    seconds: float = 0.0
    diagnostics: dict[str, Any] = field(default_factory=dict)

    def drop_inputs(self) -> Self:
        """Return a small copy without the input, the adversarial example and the logits."""
        result = replace(self.result, input=None, adversarial=None)
        return replace(self, result=result, logits=torch.empty(0))


class ResultStore:
    """A directory with one file per example. A truncated or corrupt file counts as absent."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def write_entry(self, entry: Entry) -> None:
        """Store `entry` under its example's id."""
        fields = vars(entry.result) | {"logits": entry.logits}
        tensors = {
            name: value.cpu().clone().contiguous()
            for name, value in fields.items()
            if isinstance(value, Tensor)
        }
        json_fields = {name: value for name, value in fields.items() if name not in tensors}
        header = json.dumps([json_fields, entry.attack_costs, entry.seconds, entry.diagnostics])
        metadata = {"entry": header, "checksum": _compute_checksum(header, tensors)}
        self._get_path(entry.result.id).write_bytes(save(tensors, metadata))

    def read_entry(self, example_id: int) -> Entry | None:
        """Return the entry of `example_id`, or None if its file is missing or corrupt."""
        try:
            with safe_open(self._get_path(example_id), "pt") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            header = metadata["entry"]
            if metadata["checksum"] != _compute_checksum(header, tensors):
                return None
        except OSError, SafetensorError, KeyError, ValueError, RuntimeError:
            return None
        json_fields, costs, seconds, diagnostics = json.loads(header)
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value  # JSON has no tuples
            for name, value in json_fields.items()
        }
        logits = tensors.pop("logits")
        return Entry(ExampleResult(**fields, **tensors), logits, costs, seconds, diagnostics)

    def has_entry(self, example_id: int, logits: Tensor) -> bool:
        """Return whether `example_id` is stored with the clean `logits`, of shape `(C,)`.

        The logits are compared because no hash covers a model's code.
        """
        entry = self.read_entry(example_id)
        if entry is None:
            return False
        tolerance = LOGIT_RELATIVE_TOLERANCE * float(logits.nan_to_num(0, 0, 0).abs().max())
        return torch.allclose(entry.logits, logits.cpu(), rtol=0, atol=tolerance)

    def _get_path(self, example_id: int) -> Path:
        return self.directory / f"{example_id}.safetensors"


def _compute_checksum(header: str, tensors: dict[str, Tensor]) -> str:
    return str(zlib.crc32(save(tensors), zlib.crc32(header.encode())))
