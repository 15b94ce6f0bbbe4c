"""Where a job writes its files and messages, and which processes run it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from robustify.errors import UsageError
from robustify.jobs.defaults import Config
from robustify.jobs.manifest import PROGRESS_DIRECTORY
from robustify.jobs.progress import ProgressReporter
from robustify.jobs.run_directory import RunDirectory
from robustify.reporting.tracking import Tracker, open_tracker
from robustify.runtime.distributed import DistributedContext


@dataclass(frozen=True, kw_only=True)
class JobContext:
    """The outputs and processes of one job.

    Attributes:
        directory: The output directory, locked by the caller on rank zero; None writes no files.
        progress: Receives messages and progress.
        distributed: The processes that run the job.
        config: A command's settings, which are saved as config.yaml and logged to W&B.
        tracker_group: The W&B group of a multirun.
    """

    directory: RunDirectory | None = None
    progress: ProgressReporter = field(default_factory=ProgressReporter)
    distributed: DistributedContext = field(default_factory=DistributedContext)
    config: Config = field(default_factory=dict)
    tracker_group: str | None = None

    @property
    def output_path(self) -> Path | None:
        """The directory to write results to; None on ranks that write none."""
        return self.directory.path if self.directory and self.distributed.is_rank_zero else None

    @property
    def progress_path(self) -> Path | None:
        """The directory in which all ranks store checkpoints and per-example results."""
        return self.directory.path / PROGRESS_DIRECTORY if self.directory else None

    def open_tracker(self) -> AbstractContextManager[Tracker]:
        """Start the job's W&B run; tracking is disabled without a `logger` config."""
        return open_tracker(
            self.directory.path if self.directory else Path(),
            self.config,
            job_type=self.directory.command if self.directory else "evaluate",
            is_rank_zero=self.distributed.is_rank_zero,
            group=self.tracker_group,
            **self.config.get("logger", {"mode": "disabled"}),
        )


def run_checked_on_rank_zero(distributed: DistributedContext, action: Callable[[], object]) -> None:
    """Call `action` on rank zero, and raise its `UsageError` on every rank so that none hangs."""

    def capture_error() -> UsageError | None:
        try:
            action()
        except UsageError as error:
            return error
        return None

    if error := distributed.run_on_rank_zero(capture_error):
        raise error
