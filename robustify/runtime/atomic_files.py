"""Atomic writes of files and directories."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    _remove_path(temporary_path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        _remove_path(temporary_path)


@contextmanager
def open_atomically(path: Path) -> Iterator[TextIO]:
    """Yield a UTF-8 text file that replaces `path` if the block raises no exception."""
    # UTF-8 cannot encode a lone surrogate; its backslash form is also its JSON escape.
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
    ):
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, text: str) -> None:
    """Replace the contents of `path` with `text`, encoded as UTF-8."""
    with open_atomically(path) as file:
        file.write(text)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
