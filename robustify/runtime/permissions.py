"""Default permissions for files that a library creates as private."""

import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def use_default_permissions(directory: Path) -> Iterator[None]:
    """Give each file that the block writes under `directory` the default mode of a new file."""
    previous_versions = _get_file_versions(directory)
    yield
    written_files = [
        file
        for file, version in _get_file_versions(directory).items()
        if version != previous_versions.get(file)
    ]
    if written_files:
        mode = _get_default_mode(directory)
        for file in written_files:
            with suppress(OSError):  # some mounted file systems have no modes
                file.chmod(mode)


def _get_file_versions(directory: Path) -> dict[Path, tuple[int, int]]:
    """Return the inode and modification time of each regular file under `directory`."""
    versions = {}
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := path.lstat()).st_mode):
                versions[path] = (status.st_ino, status.st_mtime_ns)
    return versions


def _get_default_mode(directory: Path) -> int:
    """Create a file and read its mode; `os.umask` would change the mask for other threads."""
    file = directory / f".mode-{secrets.token_hex(8)}"
    file.touch(exist_ok=False)
    try:
        return stat.S_IMODE(file.stat().st_mode)
    finally:
        file.unlink()
