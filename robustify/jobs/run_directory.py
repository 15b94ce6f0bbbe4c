"""A run's output directory: locking, and archiving of the run that it previously held."""

import secrets
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout

from robustify.errors import UsageError
from robustify.jobs.manifest import (
    CONFIG_FILE,
    EXPORT_NAMES,
    PROGRESS_DIRECTORY,
    RESULT_NAMES,
    SWEEP_FILES,
    Manifest,
    read_run_config,
)
from robustify.jobs.withdrawal import (
    ORIGINALS_DIRECTORY,
    restore_originals,
    withdraw_pass,
    withdraw_sweep_table,
)

LOCK_FILE = ".robustify.lock"
REPORT_INPUT_KEYS = ("gate.baseline", "attack.report")
INPUT_KEYS = ("model", "data.path", "threat.lexicon", "attack.surrogate", *REPORT_INPUT_KEYS)

type InputPaths = Sequence[tuple[str, str]]
"""The configuration key and the path of each file or directory that a run reads."""


class DirectoryLockedError(UsageError):
    """Another run holds the lock on the output directory."""


def create_default_path() -> Path:
    """Return a new path under outputs/ for a run that has no `output` setting."""
    # The suffix distinguishes runs that start in the same second, as sweep agents do.
    return Path("outputs") / f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}"


def discard_progress(directory: Path) -> None:
    """Delete the checkpoints and evaluated examples that a finished run no longer needs."""
    shutil.rmtree(directory / PROGRESS_DIRECTORY, ignore_errors=True)


@dataclass
class RunDirectory:
    """The output directory of one job.

    Attributes:
        path: The directory.
        command: `train` or `evaluate`. Only `train` archives a previous export.
        input_paths: The paths that the run reads, and therefore must not archive.
        parent: The multirun's directory, if this job is part of one.
    """

    path: Path
    command: str
    input_paths: InputPaths = ()
    parent: SweepDirectory | None = None
    is_prepared: bool = field(default=False, init=False)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the directory's lock, withdraw its previous pass, and record new files on exit.

        Raises:
            UsageError: The path is not a writable directory, or another run holds the lock.
        """
        is_new = not self.path.exists()
        try:
            with _lock_directory(self.path):
                self._withdraw_passes()
                try:
                    yield
                finally:
                    if self.is_prepared:
                        self._record_files()
        except DirectoryLockedError:
            is_new = False
            raise
        finally:
            if is_new and [path.name for path in self.path.glob("*")] == [LOCK_FILE]:
                shutil.rmtree(self.path, ignore_errors=True)

    def withdraw_previous_pass(self) -> None:
        """Withdraw the previous pass without keeping the lock, unless a run is in progress."""
        if (self.path / "report.json").exists() or self._list_previous_jobs():
            with suppress(DirectoryLockedError), self.lock():
                pass

    def check_previous_files(self) -> None:
        """Raise `UsageError` unless `prepare_for_run` moves only unneeded earlier outputs."""
        if self.parent and not self.parent.is_prepared:
            self.parent.check_previous_files()
        for directory in (*self._list_previous_jobs(), self.path):
            manifest, names = Manifest.load(directory), self._list_existing_names(directory)
            if used_input := self._find_input(directory, names):
                raise UsageError(f"This run would replace {used_input}. Choose another output.")
            for name in names:
                if not manifest.is_written_by_run(directory, name):
                    raise UsageError(
                        f"{directory / name} was not written by robustify, or has been modified. "
                        f"Move it, or choose another output than {self.path}."
                    )

    def prepare_for_run(self, lexicon_files: Mapping[str, str] | None = None) -> None:
        """Archive the previous run and reserve this run's file names.

        Call this with the lock held, after the job has been validated.

        Args:
            lexicon_files: The run's lexicon files by hash, which `attack=replay` looks up.

        Raises:
            UsageError: `check_previous_files` fails.
        """
        self.check_previous_files()
        if self.parent and not self.parent.is_prepared:
            self.parent.prepare_except(self.path)
        self._archive_runs(self._list_previous_jobs(), lexicon_files)

    @property
    def _output_names(self) -> tuple[str, ...]:
        return (*RESULT_NAMES, *SWEEP_FILES, *(EXPORT_NAMES if self.command == "train" else ()))

    def _list_existing_names(self, directory: Path) -> list[str]:
        return [name for name in self._output_names if (directory / name).exists()]

    def _list_previous_jobs(self) -> list[Path]:
        """Return the job directories of a finished multirun in this directory."""
        return _list_job_directories(self.path) if (self.path / "sweep.md").exists() else []

    def _find_input(self, directory: Path, names: Collection[str]) -> str | None:
        """Return the `key=path` of an input that moving `names` would make unavailable."""
        moved_paths = [(directory / name).resolve() for name in names]
        for key, value in self.input_paths if names else ():
            path = Path(value).expanduser().resolve()
            is_report = key in REPORT_INPUT_KEYS and path == directory.resolve()
            if is_report or any(map(path.is_relative_to, moved_paths)):
                return f"{key}={value}"
        return None

    def _withdraw_passes(self) -> None:
        has_withdrawn_job = False
        for directory in self._list_previous_jobs():
            if not self._find_input(directory, ["report.json"]):
                with _lock_directory(directory):
                    has_withdrawn_job |= withdraw_pass(directory)
        if has_withdrawn_job:
            withdraw_sweep_table(self.path)
        if not self._find_input(self.path, ["report.json"]):
            withdraw_pass(self.path)

    def _archive_runs(
        self, job_directories: Sequence[Path], lexicon_files: Mapping[str, str] | None = None
    ) -> None:
        for directory in job_directories:
            with _lock_directory(directory):
                self._archive_run(directory).save(directory)
        manifest = self._archive_run(self.path)
        manifest.reserved_names += self._output_names
        manifest.lexicon_files |= lexicon_files or {}
        manifest.save(self.path)
        self.is_prepared = True

    def _archive_run(self, directory: Path) -> Manifest:
        """Move the run in `directory` to a new `earlier` directory; return the updated manifest."""
        manifest, names = Manifest.load(directory), self._list_existing_names(directory)
        has_originals = (directory / ORIGINALS_DIRECTORY).exists()
        if names == [CONFIG_FILE] and read_run_config(directory) and not has_originals:
            # A config alone belongs to an interrupted run, which this one may resume.
            (directory / CONFIG_FILE).unlink()
        elif names or has_originals:
            archive = _find_unused_path(directory / "earlier")
            archive.mkdir()
            for name in names:
                (directory / name).rename(archive / name)
            restore_originals(directory, archive)
            archived_manifest = Manifest(lexicon_files=manifest.lexicon_files)
            archived_manifest.record_files(archive, names)
            archived_manifest.save(archive)
            print(f"Moved the earlier run in {directory} to {archive}.", file=sys.stderr)
        for name in self._output_names:
            manifest.remove_name(name)
        return manifest

    def _record_files(self) -> None:
        manifest = Manifest.load(self.path)
        manifest.record_files(self.path, manifest.reserved_names)
        with suppress(OSError):  # on a full disk, the saved reservation still identifies the files
            manifest.save(self.path)


class SweepDirectory(RunDirectory):
    """The output directory of a multirun, which is prepared together with its first valid job."""

    def get_job_directory(self, index: int) -> RunDirectory:
        return RunDirectory(self.path / str(index), self.command, self.input_paths, self)

    def prepare_except(self, locked_path: Path) -> None:
        """Archive the previous runs, except in the job directory that the caller has locked."""
        self._archive_runs([path for path in self._list_previous_jobs() if path != locked_path])

    def _list_previous_jobs(self) -> list[Path]:
        return _list_job_directories(self.path)


def _list_job_directories(directory: Path) -> list[Path]:
    """Return the numbered subdirectories that contain files of a run."""
    return [
        path
        for path in sorted(directory.glob("[0-9]*"))
        if path.name.isdecimal() and path.is_dir() and Manifest.load(path) != Manifest()
    ]


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(directory / LOCK_FILE, timeout=0))
        except Timeout:
            raise DirectoryLockedError(
                f"output={directory} is in use by another run. "
                "Wait for it to finish, or choose another output."
            ) from None
        except OSError as error:
            raise UsageError(
                f"output={directory} is not a writable directory ({error.strerror}). "
                "Choose another output."
            ) from None
        yield


def _find_unused_path(path: Path) -> Path:
    numbered_paths = (path.with_name(f"{path.name}-{index}") for index in count(2))
    return next(candidate for candidate in chain([path], numbered_paths) if not candidate.exists())
