"""Cached execution of robustify's commands, and other helpers of the text benchmarks."""

import argparse
import contextlib
import json
import multiprocessing
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from robustify.cli.main import run_command_line
from robustify.evaluation.report import Report
from robustify.evaluation.statistics import compute_interval
from robustify.reporting.examples import read_examples
from robustify.reporting.files import read_report

SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DEFAULT_DATA_DIRECTORY = Path("../shared/data")
SST2_SAMPLE_FILE = "t1.csv"
LEXICON_FILE = "lexicon/en_benchmark.tsv"
LAST_CHECKPOINT_SETTINGS = "training.validations=1 training.validation_samples=2"
# For benchmarks that evaluate the exported model separately.
MINIMAL_EVALUATION_SETTINGS = "eval.samples=2 eval.queries=1"
TRAINING_ONLY_SETTINGS = (
    f"{MINIMAL_EVALUATION_SETTINGS} {LAST_CHECKPOINT_SETTINGS} training.max_clean_drop=null"
)

type Results = list[dict[str, Any]]
"""One dictionary for each row, in the format that textattack_peer.py writes."""


def create_parser(description: str | None, name: str) -> argparse.ArgumentParser:
    """Create a parser with the common options; `name` is the default output subdirectory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY)
    parser.add_argument("--output", type=Path, default=Path("outputs/benchmarks") / name)
    parser.add_argument("--workers", type=int, default=2, help="single-threaded processes")
    return parser


def run_command(directory: Path, command: str, settings: str, **paths: Path | str) -> Report:
    """Run a robustify command, unless `directory` already contains its report.

    Args:
        directory: The output directory, which also receives `log.txt`.
        command: `train` or `evaluate`.
        settings: Space-separated `key=value` overrides.
        **paths: Overrides that may contain spaces. `data` sets `data.path`, and `lexicon` sets
            `threat.lexicon`, which selects `threat=words`.

    Returns:
        The run's report.

    Raises:
        RuntimeError: The command exits without writing a report.
    """
    if not (directory / "report.json").exists():
        directory.mkdir(parents=True, exist_ok=True)
        config_keys = {"data": "data.path", "lexicon": "threat.lexicon"}
        overrides = [f"{config_keys.get(key, key)}={path}" for key, path in paths.items()]
        with (
            (directory / "log.txt").open("w") as log,
            contextlib.redirect_stdout(log),
            contextlib.redirect_stderr(log),
        ):
            status = run_command_line(
                [command, *settings.split(), *overrides, f"output={directory}", "logger=none"]
            )
        # A run that exceeds training.max_clean_drop fails, but is still a valid measurement.
        if not (directory / "report.json").exists():
            raise RuntimeError(
                f"{command} {settings} exited with status {status}. See {directory / 'log.txt'}."
            )
    return read_report(directory)


def read_results(directory: Path) -> Results:
    """Return the outcome of each example of the run in `directory`, in the order of the ids."""
    return [
        {
            "is_correct": example["status"] != "misclassified",
            "is_successful": example["status"] == "broken",
            "edits": example.get("size"),
            "queries": example["queries"],
        }
        for example in sorted(read_examples(directory), key=lambda example: example["id"])
    ]


def find_exported_model(directory: Path) -> Path:
    """Return a training run's model, also if it exceeded `training.max_clean_drop`."""
    rejected_path = directory / "rejected-model"
    return rejected_path if rejected_path.exists() else directory / "model"


def time_training(directory: Path, settings: str, **paths: Path | str) -> tuple[Report, float]:
    """Train with a minimal evaluation, and return the report and the CPU seconds."""

    def run_training() -> float:
        start_time = time.process_time()
        run_command(directory, "train", f"{settings} {MINIMAL_EVALUATION_SETTINGS}", **paths)
        return time.process_time() - start_time

    seconds = cache_duration(directory, run_training)
    return read_report(directory), seconds


def cache_duration(directory: Path, function: Callable[[], float]) -> float:
    """Return the seconds that `function` returns, cached in the `directory` that it writes."""
    path = directory / "seconds.txt"
    if not path.exists():
        shutil.rmtree(directory, ignore_errors=True)  # a resumed run would have a partial duration
        path.write_text(str(function()))
    return float(path.read_text())


def run_textattack(
    python: str,
    job: str,
    data_directory: Path,
    rows_path: Path | None = None,
    export_directory: Path | None = None,
) -> Any:
    """Run a `job` of textattack_peer.py with the interpreter `python`, and return its result."""
    script = Path(__file__).with_name("textattack_peer.py")
    with NamedTemporaryFile() as result_file:
        rows_path = rows_path or data_directory / SST2_SAMPLE_FILE
        paths = [rows_path, data_directory / LEXICON_FILE, result_file.name]
        if export_directory:
            paths.append(export_directory)
        subprocess.run([python, script, job, SST2_MODEL, *paths], check=True)
        return json.load(result_file)


def run_in_parallel(
    function: Callable[..., Any], argument_tuples: Iterable[tuple], worker_count: int
) -> list[Any]:
    """Call `function` in single-threaded processes, faster than threads for small models."""
    os.environ |= {"OMP_NUM_THREADS": "1", "THP_MEM_ALLOC_ENABLE": "1"}
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(function, *arguments) for arguments in argument_tuples]
        return [future.result() for future in futures]


def format_with_interval(rate: float, sample_count: int) -> str:
    """Format `rate` as a percentage with its 95% confidence interval."""
    lower, upper = compute_interval(round(rate * sample_count), sample_count)
    return f"{rate:.1%} ({100 * lower:.1f} to {100 * upper:.1f})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, one row at a time."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
