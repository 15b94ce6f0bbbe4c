"""Launching of a command's jobs: their directories, their processes and multiruns."""

import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from robustify.cli import processes
from robustify.cli.arguments import CommandLine, Settings
from robustify.cli.config import UserSettings, create_job_config, get_process_settings
from robustify.cli.exit_status import ExitStatus, get_verdict_status, report_usage_error
from robustify.cli.jobs import execute_job
from robustify.errors import UsageError
from robustify.evaluation.report import Report
from robustify.jobs.disk_errors import translate_disk_errors
from robustify.jobs.manifest import PROGRESS_DIRECTORY
from robustify.jobs.progress import ProgressReporter
from robustify.jobs.run_directory import (
    INPUT_KEYS,
    RunDirectory,
    SweepDirectory,
    create_default_path,
    discard_progress,
)


class Terminated(BaseException):
    """Raised on SIGTERM, which Lightning would otherwise turn into exit status 0."""


def withdraw_previous_pass(command: str, command_line: CommandLine) -> None:
    """Invalidate a previous `pass` verdict in `output`, before the command can raise an error."""
    paths = command_line.get_paths()
    if "output" in paths and processes.is_rank_zero():
        directory = _create_directory(command, command_line, Path(paths["output"]), [])
        with translate_disk_errors(directory.path):
            directory.withdraw_previous_pass()


def launch_jobs(
    command: str, command_line: CommandLine, arguments: list[str], main: processes.EntryPoint
) -> int:
    """Run the jobs of `command_line`, and return the exit status.

    Args:
        command: `train` or `evaluate`.
        command_line: The parsed arguments.
        arguments: The unparsed arguments, which spawned processes receive.
        main: The function that spawned processes call.

    Raises:
        UsageError: A setting or an input is invalid, or the output directory is locked.
    """
    jobs = [UserSettings.load(command, overrides) for overrides in command_line.expand_jobs()]
    output = command_line.get_paths().get("output") or jobs[0].get_text("output")
    path = Path(output) if output else create_default_path()
    directory = _create_directory(command, command_line, path, jobs)
    with translate_disk_errors(directory.path), _print_resume_hint(directory.path):
        if processes.is_rank_zero():
            directory.withdraw_previous_pass()  # an experiment file may have set `output`
        trainer = get_process_settings(jobs)
        if processes.get_world_size() > 1:
            if not output:
                raise UsageError("Under torchrun or srun, set output=DIR to a shared directory.")
        elif (process_count := processes.get_requested_process_count(trainer)) > 1:
            create_job_config(command, jobs[0].overrides)  # reports an error once, not per rank
            rank_arguments = [*arguments, f"output={directory.path}"]
            return processes.spawn_processes(main, rank_arguments, process_count)
        progress = ProgressReporter(enabled=processes.is_rank_zero())
        with progress.run_heartbeat():
            if processes.get_world_size() > 1:
                progress.set_status(f"Waiting for {processes.get_world_size()} processes")
                processes.join_process_group(trainer)
            status = _run_jobs([job.overrides for job in jobs], directory, progress)
            if processes.get_world_size() > 1:
                processes.leave_process_group()
    return status if processes.is_rank_zero() else ExitStatus.SUCCESS


def _create_directory(
    command: str, command_line: CommandLine, path: Path, jobs: list[UserSettings]
) -> RunDirectory:
    input_paths = {
        (key, value)
        for key, text in command_line.get_paths().items()
        if key in INPUT_KEYS
        for value in (text, *text.split(","))  # in a multirun, commas separate paths
    }
    input_paths |= {
        (key, text) for job in jobs for key in INPUT_KEYS if (text := job.get_text(key))
    }
    directory_class = SweepDirectory if command_line.is_multirun else RunDirectory
    return directory_class(path.expanduser(), command, sorted(input_paths))


def _run_jobs(jobs: list[Settings], directory: RunDirectory, progress: ProgressReporter) -> int:
    with _lock_on_rank_zero(directory):
        if isinstance(directory, SweepDirectory):
            return _run_multirun(jobs, directory, progress)
        report = execute_job(jobs[0], directory, progress)
        if not processes.is_rank_zero():
            return ExitStatus.SUCCESS
        discard_progress(directory.path)
        return get_verdict_status([report])


def _run_multirun(jobs: list[Settings], sweep: SweepDirectory, progress: ProgressReporter) -> int:
    from robustify.reporting.console import print_sweep

    swept_keys = [key for key in jobs[0] if any(job[key] != jobs[0][key] for job in jobs)]
    directories = [sweep.get_job_directory(index) for index in range(len(jobs))]
    rows: list[tuple[str, Report | None]] = []
    error_statuses = []
    for job, directory in zip(jobs, directories, strict=True):
        report = None
        try:
            with _lock_on_rank_zero(directory):
                report = execute_job(job, directory, progress)
        except Exception as error:
            if processes.get_world_size() > 1:  # other ranks may be waiting in the failed job
                raise
            if isinstance(error, UsageError):
                error_statuses.append(report_usage_error(error))
            else:
                traceback.print_exc()
                error_statuses.append(ExitStatus.CRASH)
        label = " ".join(f"{key}={job[key]}" for key in swept_keys) or directory.path.name
        rows.append((label, report))
    if not processes.is_rank_zero():
        return ExitStatus.SUCCESS
    if sweep.is_prepared:  # otherwise no job was valid, and the previous table is retained
        print_sweep(rows, sweep.path)
    if error_statuses:
        return min(error_statuses)
    for directory in directories:
        discard_progress(directory.path)
    return get_verdict_status(report for _, report in rows if report)


@contextmanager
def _lock_on_rank_zero(directory: RunDirectory) -> Iterator[None]:
    with ExitStack() as stack:
        if processes.get_world_size() == 1:
            stack.enter_context(directory.lock())
        else:
            from robustify.jobs.context import run_checked_on_rank_zero
            from robustify.runtime.distributed import DistributedContext

            distributed = DistributedContext.get_current()
            run_checked_on_rank_zero(distributed, lambda: stack.enter_context(directory.lock()))
        yield


@contextmanager
def _print_resume_hint(path: Path) -> Iterator[None]:
    try:
        yield
    except Terminated, KeyboardInterrupt:
        patterns = (PROGRESS_DIRECTORY, f"*/{PROGRESS_DIRECTORY}")
        has_progress = any(any(path.glob(pattern)) for pattern in patterns)
        if has_progress and processes.get_world_size() == 1:
            setting = shlex.quote(f"output={path}")
            print(f"\nStopped. To resume, run the same command with {setting}", file=sys.stderr)
        raise
