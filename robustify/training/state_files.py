"""Atomic writing and integrity checking of checkpoints and phase results."""

import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

from robustify.runtime.atomic_files import replace_atomically

FORMAT_KEY = "robustify_format"
FORMAT_VERSION = 2
"""Incremented when the stored state changes, so that an older file restarts its phase."""


class _ErrorRecordingWriter:
    """Record a write's `OSError`, which `torch.save` can replace by a generic `RuntimeError`."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self.file.write(data)
        except OSError as error:
            self.error = error
            raise

    def flush(self) -> None:
        self.file.flush()


def save_state_file(state: dict[str, Any], path: Path) -> None:
    """Write `state` to `path` atomically, without an intermediate copy in memory.

    Raises:
        OSError: The file cannot be written; `errno` is `ENOSPC` if the disk is full.
    """
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        writer = _ErrorRecordingWriter(file)
        try:
            torch.save(state | {FORMAT_KEY: FORMAT_VERSION}, writer)  # type: ignore[arg-type]
        except RuntimeError, OSError:
            if writer.error is None:
                raise
        if writer.error is not None:
            raise OSError(writer.error.errno, writer.error.strerror, str(path))


def is_valid_state_file(path: Path) -> bool:
    """Return whether `path` is an intact file that this version's `save_state_file` wrote."""
    try:
        # torch.load does not verify checksums, so it would accept corrupt tensor data.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                return False
        state = torch.load(path, "cpu", weights_only=True, mmap=True)
        return bool(state[FORMAT_KEY] == FORMAT_VERSION)
    except Exception:  # corrupt data raises many unrelated types in zipfile, pickle and torch
        return False
