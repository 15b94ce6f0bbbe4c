"""Compare the default text threat with other attackers, on the same rows.

Each attacker's result is cached in OUTPUT/NAME.json; delete that file to repeat its run.
Processor seconds include loading the model and, for DeepWordBug, starting its interpreter.
DeepWordBug runs as TextAttack defines it, without the query and edit budgets of the others.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import robustify
from benchmarks.text.independent_attacker import QUERY_BUDGET, attack_rows
from benchmarks.text.runs import Results, print_table, read_results
from robustify.data.loading import load_corpus
from robustify.threats import EvasionThreat, WordThreat

ATTACKERS = ("default", "independent", "words", "natural_typos", "deepwordbug")
ENGLISH_ATTACKER_OPTIONS = {"natural_typos": "typo_lexicon", "deepwordbug": "peer"}
SAMPLE_FILENAME = "rows.csv"

type Rows = list[tuple[str, int]]


def write_rows(path: Path, rows: Iterable[tuple[str, int | str]]) -> None:
    """Write `rows` as a CSV file with the columns `text` and `label`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])


def load_sample(options: argparse.Namespace) -> Rows:
    """Return the stratified sample with the model's class indices, and write it on first use."""
    victim = robustify.as_victim(options.model)
    path = options.output / SAMPLE_FILENAME
    if not path.exists():
        corpus = victim.align_labels(load_corpus(path=options.data, seed=options.seed))
        split = corpus.splits["test"]
        sample = split.select(split.compute_stratified_order(options.seed)[: options.rows])
        write_rows(path, [(row.input, victim.label_names[row.label]) for row in sample])
    with path.open(newline="", encoding="utf-8") as file:
        return [
            (row["text"], victim.label_names.index(row["label"])) for row in csv.DictReader(file)
        ]


def run_robustify(name: str, options: argparse.Namespace) -> Results:
    """Evaluate under the threat of the attacker `name`, and write the run to OUTPUT/NAME/."""
    if name == "default":
        threat = EvasionThreat(language=options.language, seed=options.seed)
    elif name == "natural_typos":
        threat = WordThreat(language="en", lexicon=options.typo_lexicon)
    else:
        threat = WordThreat(language=options.language)
    directory = options.output / name
    shutil.rmtree(directory, ignore_errors=True)  # a resumed run would have a partial duration
    robustify.evaluate(
        options.model,
        options.output / SAMPLE_FILENAME,
        threat=threat,
        queries=QUERY_BUDGET,
        samples=None,
        seed=options.seed,
        output=directory,
    )
    return read_results(directory)


def run_independent_attacker(rows: Rows, options: argparse.Namespace) -> Results:
    """Attack `rows` with independent_attacker.py, in float32."""
    predict = robustify.as_victim(options.model).eval().create_predictor(low_precision=False)
    return [
        {
            "is_correct": result.is_correct,
            "is_successful": result.adversarial_text is not None,
            "edits": result.edit_count,
            "queries": result.query_count,
            "adversarial": result.adversarial_text,
        }
        for result in attack_rows(predict, rows, options.language, options.seed)
    ]


def run_deepwordbug(rows: Rows, options: argparse.Namespace) -> Results:
    """Attack `rows` with TextAttack's DeepWordBug, in the interpreter `options.peer`."""
    script = Path(__file__).with_name("textattack_peer.py")
    with TemporaryDirectory() as directory:
        rows_path, result_path = Path(directory, SAMPLE_FILENAME), Path(directory, "result.json")
        write_rows(rows_path, rows)  # the peer requires class indices
        paths = [rows_path, os.devnull, result_path]  # this job does not read the lexicon
        subprocess.run([options.peer, script, "deepwordbug", options.model, *paths], check=True)
        return json.loads(result_path.read_text())


def get_processor_seconds() -> float:
    """Return the user and system time of this process and its terminated children."""
    return sum(os.times()[:4])


def measure_attacker(name: str, rows: Rows, options: argparse.Namespace) -> dict[str, Any]:
    """Return the attacker's `results` and `seconds`, cached in OUTPUT/NAME.json."""
    path = options.output / f"{name}.json"
    if not path.exists():
        start_time = get_processor_seconds()
        if name == "independent":
            results = run_independent_attacker(rows, options)
        elif name == "deepwordbug":
            results = run_deepwordbug(rows, options)
        else:
            results = run_robustify(name, options)
        seconds = get_processor_seconds() - start_time
        path.write_text(json.dumps({"seconds": seconds, "results": results}))
    return json.loads(path.read_text())


def format_measurement(name: str, results: Results, seconds: float) -> list[str]:
    """Return a table row. Edits average over successes, and queries over attacked rows."""
    query_counts = [row["queries"] for row in results if row["is_correct"]]
    edit_counts = [row["edits"] for row in results if row["is_successful"]]
    return [
        name,
        f"{len(query_counts) / len(results):.1%}",
        f"{(len(query_counts) - len(edit_counts)) / len(results):.1%}",
        f"{fmean(edit_counts):.2f}" if edit_counts else "n/a",
        f"{fmean(query_counts):.0f}" if query_counts else "n/a",
        f"{seconds:.1f}",
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True, help="a CSV file of test rows")
    parser.add_argument("--language", choices=["en", "zh"], required=True)
    parser.add_argument("--rows", type=int, required=True, help="the sample size")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--attackers", nargs="+", choices=ATTACKERS, help="default: all that apply")
    parser.add_argument("--typo-lexicon", type=Path, help="the TSV file for natural_typos")
    parser.add_argument("--peer", help="a Python interpreter that has TextAttack")
    options = parser.parse_args()
    if options.rows < 1:
        parser.error(f"--rows must be at least 1; got {options.rows}.")
    unavailable_attackers = {
        name: option.replace("_", "-")
        for name, option in ENGLISH_ATTACKER_OPTIONS.items()
        if options.language != "en" or not getattr(options, option)
    }
    if options.attackers is None:
        options.attackers = [name for name in ATTACKERS if name not in unavailable_attackers]
    for name, option in unavailable_attackers.items():
        if name in options.attackers:
            parser.error(f"--attackers {name} requires --language en and --{option}.")
    return options


def check_cached_settings(options: argparse.Namespace) -> None:
    """Record the settings in the output directory, and exit if the recorded settings differ."""
    keys = ("model", "data", "language", "rows", "seed")
    settings = {key: str(getattr(options, key)) for key in keys}
    path = options.output / "settings.json"
    if not (options.output / SAMPLE_FILENAME).exists():
        path.write_text(json.dumps(settings))
    elif (cached_settings := json.loads(path.read_text())) != settings:
        raise SystemExit(f"--output has results for {cached_settings}. Use another directory.")


def main() -> None:
    options = parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    check_cached_settings(options)
    rows = load_sample(options)
    table_rows = [
        format_measurement(name, **measure_attacker(name, rows, options))
        for name in options.attackers
    ]
    metric_names = ["Clean accuracy", "Robust accuracy", "Mean edits", "Mean queries"]
    print_table(["Attacker", *metric_names, "Processor seconds"], table_rows)


if __name__ == "__main__":
    main()
