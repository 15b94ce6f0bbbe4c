"""Withdrawal of an earlier `pass`, so that CI cannot attribute it to a run that fails.

An earlier run is archived only after the new command has been validated. Until then its files
stay at their paths and remain usable as a baseline, but their verdict is `inconclusive`.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from robustify.errors import UsageError
from robustify.jobs.manifest import REPORT_FILES, THREATS_DIRECTORY, Manifest
from robustify.runtime.atomic_files import write_atomically

ORIGINALS_DIRECTORY = ".withdrawn"
"""Holds the unmodified files of a withdrawn pass, which are later copied to the archive."""
WITHDRAWAL_REASON = (
    "This report belongs to an earlier run, whose verdict was withdrawn when another run was "
    "started in the same output directory. That run has not produced a verdict."
)


def withdraw_pass(directory: Path) -> bool:
    """Rewrite each `pass` of the run in `directory` as `inconclusive`.

    Returns:
        Whether there was a pass to withdraw.
    """
    report_directories = [directory, *directory.glob(f"{THREATS_DIRECTORY}/*")]
    passed_directories = list(filter(_has_passed, report_directories))
    if not passed_directories:
        return False
    manifest = Manifest.load(directory)
    names = [
        name
        for name in (*REPORT_FILES, THREATS_DIRECTORY)
        if manifest.is_written_by_run(directory, name)
    ]
    try:
        for report_directory in passed_directories:
            if report_directory == directory:
                _withdraw_report(directory, report_directory, set(names) & set(REPORT_FILES))
            elif THREATS_DIRECTORY in names:
                _withdraw_report(directory, report_directory, set(REPORT_FILES))
    finally:
        if names:
            manifest.record_files(directory, names)
            manifest.save(directory)
    return bool(names)


def withdraw_sweep_table(directory: Path) -> None:
    """Prepend `WITHDRAWAL_REASON` to a multirun's sweep.md."""
    manifest, path = Manifest.load(directory), directory / "sweep.md"
    if path.is_file() and manifest.is_written_by_run(directory, path.name):
        _copy_original(directory, path)
        write_atomically(path, f"**{WITHDRAWAL_REASON}**\n\n{path.read_text('utf-8')}")
        manifest.record_files(directory, [path.name])
        manifest.save(directory)


def restore_originals(directory: Path, archive: Path) -> None:
    """Replace the withdrawn files that were moved to `archive` by their unmodified copies."""
    originals_directory = directory / ORIGINALS_DIRECTORY
    if originals_directory.is_dir():
        shutil.copytree(originals_directory, archive, dirs_exist_ok=True)
        shutil.rmtree(originals_directory)


def _has_passed(directory: Path) -> bool:
    try:
        return json.loads((directory / "report.json").read_bytes())["gate"]["verdict"] == "pass"
    except OSError, ValueError, KeyError, TypeError:
        return False


def _withdraw_report(directory: Path, report_directory: Path, names: set[str]) -> None:
    from robustify.reporting.files import read_report, write_report

    paths = [path for name in names if (path := report_directory / name).is_file()]
    try:
        for path in paths:
            _copy_original(directory, path)
        if len(paths) == len(REPORT_FILES):
            report = read_report(report_directory)
            gate = replace(report.gate, verdict="inconclusive", reasons=[WITHDRAWAL_REASON])
            write_report(replace(report, gate=gate), report_directory)
            return
    except OSError, UsageError:
        pass  # the disk is full or the run is incomplete; renaming works in both cases
    for path in paths:
        path.replace(path.with_name(f"{path.name}.withdrawn"))


def _copy_original(directory: Path, path: Path) -> None:
    backup_path = directory / ORIGINALS_DIRECTORY / path.relative_to(directory)
    if not backup_path.exists():
        backup_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, backup_path)
