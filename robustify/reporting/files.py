"""Writing a report's files to the output directory, and reading report.json."""

import json
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from robustify.errors import UsageError
from robustify.evaluation.report import SCHEMA_VERSION, Report
from robustify.reporting.html import render_html
from robustify.reporting.junit import render_junit
from robustify.reporting.markdown import render_summary
from robustify.reporting.strict_json import serialize_json
from robustify.runtime.atomic_files import write_atomically

REPORT_FILENAME = "report.json"
HTML_FILENAME = "report.html"
JUNIT_FILENAME = "junit.xml"
SUMMARY_FILENAME = "summary.md"


def write_report(report: Report, directory: Path) -> None:
    """Write `report` in every format. report.json is last, because it marks a finished run.

    Raises:
        UsageError: `directory` has no valid examples.jsonl.
    """
    # All formats are rendered before any is written, so that an error leaves no verdict on disk.
    contents = {
        HTML_FILENAME: render_html(report, directory),
        JUNIT_FILENAME: render_junit(report),
        SUMMARY_FILENAME: render_summary(report),
        REPORT_FILENAME: serialize_json({"schema": report.schema} | asdict(report), 2) + "\n",
    }
    for filename, content in contents.items():
        write_atomically(directory / filename, content)


def read_report(path_or_folder: Path | str) -> Report:
    """Read the report of a finished run, for example to use it as `Gate(baseline=)`.

    Args:
        path_or_folder: The path of a report.json, or the output directory that contains it.

    Returns:
        The report; a field that the file lacks has its default.

    Raises:
        UsageError: The file is unreadable, malformed, or of a newer schema.
    """
    path = Path(path_or_folder).expanduser()
    if path.is_dir():
        path /= REPORT_FILENAME
    usage_hint = f"Pass the output directory of a finished run, or its {REPORT_FILENAME}."
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {usage_hint}") from None
    except ValueError, RecursionError:
        raise UsageError(
            f"{path} is not a robustify report: it is not JSON. {usage_hint}"
        ) from None
    if not isinstance(fields, dict) or not isinstance(fields.get("schema"), int):
        raise UsageError(f"{path} is not a robustify report: it has no schema number. {usage_hint}")
    if fields["schema"] > SCHEMA_VERSION:
        raise UsageError(
            f"{path} has schema={fields['schema']}, from a newer robustify. Upgrade to read it."
        )
    try:
        return TypeAdapter(Report).validate_python(fields)
    except ValidationError as error:
        field_name = ".".join(map(str, error.errors()[0]["loc"]))
        raise UsageError(
            f"{path} is not a robustify report: {field_name} is missing or malformed. {usage_hint}"
        ) from None
