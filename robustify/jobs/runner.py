"""The steps common to all jobs, from validation to the written reports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import yaml

from robustify.evaluation.gate import merge_verdicts
from robustify.evaluation.report import Report
from robustify.jobs.context import JobContext, run_checked_on_rank_zero
from robustify.jobs.manifest import CONFIG_FILE, THREATS_DIRECTORY
from robustify.jobs.threats import get_lexicon_files
from robustify.reporting.files import write_report
from robustify.reporting.tracking import Tracker
from robustify.runtime.atomic_files import write_atomically
from robustify.threats.base import Threat


class Job(Protocol):
    """An `EvaluationJob` or a `TrainingJob`."""

    @property
    def context(self) -> JobContext: ...

    @property
    def threats(self) -> Mapping[str, Threat]: ...

    def validate_settings(self) -> None:
        """Raise `UsageError` if the job cannot run. No file is written."""

    def create_reports(self, tracker: Tracker) -> dict[str, Report]:
        """Run the job, and return a report for each of `threats`."""


def run_job(job: Job) -> Report:
    """Validate `job`, archive the previous run, run the job and write its reports.

    Args:
        job: The job, whose output directory the caller has locked.

    Returns:
        The report on the first threat, with the worst verdict over all threats.

    Raises:
        UsageError: A setting or an input is invalid.
    """
    context, directory = job.context, job.context.directory
    job.validate_settings()
    if directory:
        run_checked_on_rank_zero(context.distributed, directory.check_previous_files)
    with context.open_tracker() as tracker:
        if directory:
            lexicon_files = get_lexicon_files(job.threats.values())
            run_checked_on_rank_zero(
                context.distributed, lambda: directory.prepare_for_run(lexicon_files)
            )
        if context.output_path and context.config:
            config_text = yaml.safe_dump(context.config, allow_unicode=True, sort_keys=False)
            write_atomically(context.output_path / CONFIG_FILE, config_text)
        other_reports = job.create_reports(tracker)
        report = merge_verdicts(other_reports.pop(next(iter(job.threats))), other_reports)
        if context.output_path:
            context.progress.set_status("Writing the reports")
            for name, other_report in other_reports.items():
                write_report(other_report, get_threat_directory(context.output_path, name))
            write_report(report, context.output_path)
            tracker.log_report(report, other_reports)
    return report


def get_threat_directory(output_path: Path, threat_name: str) -> Path:
    """Return the directory for the results under a threat other than the first."""
    return output_path / THREATS_DIRECTORY / threat_name
