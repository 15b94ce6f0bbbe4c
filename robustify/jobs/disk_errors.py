"""Translation of the errors that libraries raise on a full disk into one message."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robustify.errors import UsageError

_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# safetensors and tokenizers report the cause only as text, and torch.save omits the cause.
_TORCH_WRITE_ERRORS = ("PytorchStreamWriter failed", "unexpected pos ", "iostream error")
_ERROR_PATTERN = re.compile("|".join([*map(os.strerror, _ERROR_NUMBERS), *_TORCH_WRITE_ERRORS]))


class DiskFullError(UsageError):
    """A file could not be written because the disk or the quota is full."""


@contextmanager
def translate_disk_errors(directory: Path | None) -> Iterator[None]:
    """Raise `DiskFullError` for an exception in the block whose cause is a full disk.

    Args:
        directory: The output directory to name in the message, if there is one.
    """
    try:
        yield
    except DiskFullError:
        raise
    except Exception as error:
        if not _is_caused_by_full_disk(error):
            raise
        location = f"output={directory}, TMPDIR" if directory else "TMPDIR"
        raise DiskFullError(
            f"No space left on device: the disk or quota is full. Free space in {location} or "
            "the download cache, then repeat the run with the same output to resume it."
        ) from error


def _is_caused_by_full_disk(error: BaseException | None) -> bool:
    visited_ids = set()
    while error is not None and id(error) not in visited_ids:
        if getattr(error, "errno", None) in _ERROR_NUMBERS or _ERROR_PATTERN.search(str(error)):
            return True
        visited_ids.add(id(error))
        error = error.__cause__ or error.__context__
    return False
