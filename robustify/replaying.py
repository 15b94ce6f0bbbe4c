"""`attack=replay`: create the replay attack from an earlier run's output directory."""

from pathlib import Path

from robustify.attacks.replay import Replay
from robustify.errors import UsageError
from robustify.reporting.examples import read_adversarial_examples
from robustify.reporting.files import read_report


def load_replay(report: str | Path | None, partial: bool = False) -> Replay:
    """Load the adversarial examples of an earlier run as an attack.

    Args:
        report: The earlier run's output directory, or its report.json.
        partial: Whether to skip adversarial examples outside the threat, instead of rejecting them.

    Returns:
        The attack that proposes those adversarial examples.

    Raises:
        UsageError: `report` is not a finished run, or its saved examples do not match its report.
    """
    if report is None:
        raise UsageError("attack=replay needs the run to replay. Set attack.report=DIRECTORY.")
    earlier_report = read_report(report)
    path = Path(report).expanduser()
    directory = path if path.is_dir() else path.parent
    adversarial_examples = read_adversarial_examples(directory, earlier_report.modality)
    if adversarial_examples.keys() != set(earlier_report.outcomes["broken"]):
        raise UsageError(
            f"The examples saved in attack.report={directory} do not match its report.json. "
            "Evaluate that model again."
        )
    return Replay(
        adversarial_examples=adversarial_examples,
        example_ids=[example_id for ids in earlier_report.outcomes.values() for example_id in ids],
        earlier_threat=earlier_report.threat,
        report_directory=directory,
        partial=partial,
    )
