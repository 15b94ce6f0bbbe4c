"""The commands' exit statuses."""

import os
import sys
from collections.abc import Iterable
from enum import IntEnum

from robustify.errors import UsageError
from robustify.evaluation.report import Report
from robustify.reporting.formatting import escape_unprintable


class ExitStatus(IntEnum):
    SUCCESS = 0
    CRASH = 1
    USAGE_ERROR = 2
    GATE_NOT_PASSED = 3
    INTERRUPTED = 130
    TERMINATED = 143


def get_verdict_status(reports: Iterable[Report]) -> ExitStatus:
    """Return the exit status of a command whose jobs all finished with `reports`."""
    if all(report.gate.verdict in ("pass", "unset") for report in reports):
        return ExitStatus.SUCCESS
    if os.environ.get("WANDB_SWEEP_ID"):
        # An agent counts any nonzero status as a crash, and stops the sweep after a few.
        print(
            "The verdict is not a pass. The exit status is 0 only because WANDB_SWEEP_ID is set.",
            file=sys.stderr,
        )
        return ExitStatus.SUCCESS
    return ExitStatus.GATE_NOT_PASSED


def report_usage_error(error: UsageError) -> ExitStatus:
    """Print `error` on one line, and return its exit status."""
    print(f"error: {escape_unprintable(str(error))}", file=sys.stderr)
    return ExitStatus.USAGE_ERROR
