"""ISMA and its paper's three baselines, against four victims on three Chinese data sets."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from benchmarks.text.runs import (
    TRAINING_ONLY_SETTINGS,
    create_parser,
    print_table,
    run_command,
    run_in_parallel,
)
from robustify.reporting.examples import read_examples
from robustify.threats.text.segmentation import find_word_spans

DATASETS = ("chnsenticorp_hotel", "online_shopping", "waimai")
VICTIMS = ("bert", "transformer", "lstm", "textcnn")
COMPARISON_SETTINGS = {
    "cwordattacker": "attack=cwordattacker",
    "wordhandling": "attack=wordhandling",
    "textfooler": "attack=textfooler",
    "isma": "attack=isma threat=words",
}
ABLATION_SETTINGS = {
    "random search": "attack=random threat=words",
    "isma, sememes only": "attack=isma threat=words threat.lookalikes=false",
    "random search, sememes only": "attack=random threat=words threat.lookalikes=false",
}
ATTACK_SETTINGS = COMPARISON_SETTINGS | ABLATION_SETTINGS
QUERY_BUDGET = 100


def measure_attacks(
    victim: str, dataset: str, attacks: Sequence[str], data_directory: Path, output_directory: Path
) -> list[dict[str, Any]]:
    """Train `victim` on `dataset`, and return the metrics of each attack; BERT skips ablations."""
    directory, is_bert = output_directory / dataset / victim, victim == "bert"
    data_path = data_directory / dataset
    settings = f"attack=none threat=words victim={victim} training.warmup_epochs=0"
    settings += f" {TRAINING_ONLY_SETTINGS}"
    settings += " victim.max_length=64" if is_bert else " trainer.max_epochs=3"
    subset_path = write_subset(data_path, directory / "data", 3000 if is_bert else 12000)
    run_command(directory, "train", settings, data=subset_path)
    rows = []
    for attack in attacks:
        if is_bert and attack in ABLATION_SETTINGS:
            continue
        attack_directory = directory / attack.replace(",", "").replace(" ", "_")
        settings = f"{ATTACK_SETTINGS[attack]} eval.queries={QUERY_BUDGET}"
        settings += f" eval.samples={100 if is_bert else 200}"
        report = run_command(
            attack_directory, "evaluate", settings, model=directory / "model", data=data_path
        )
        examples = [row for row in read_examples(attack_directory) if row["status"] == "broken"]
        edit_rates = [row["size"] / len(find_word_spans(row["input"], "zh")) for row in examples]
        histogram = enumerate(report.wmd_histogram or [])
        rows.append(
            {
                "dataset": dataset,
                "victim": victim,
                "attack": attack,
                "clean": 100 * report.clean_accuracy,
                "drop": 100 * (report.clean_accuracy - report.robust_accuracy),
                "queries": report.attacks[0].mean_queries,
                "edit rate": 100 * fmean(edit_rates),
                "wmd": fmean(row["wmd"] for row in examples),
                **{f"bin {index}": 100 * fraction for index, fraction in histogram},
            }
        )
    return rows


def write_subset(source_directory: Path, directory: Path, training_row_count: int) -> Path:
    """Write a sample of the training split, with minimal validation and test splits."""
    directory.mkdir(parents=True, exist_ok=True)
    for split, row_count in {"train": training_row_count, "validation": 20, "test": 20}.items():
        table = pd.read_csv(source_directory / f"{split}.csv", keep_default_na=False)
        sample = table.sample(min(row_count, len(table)), random_state=0)
        sample.to_csv(directory / f"{split}.csv", index=False)
    return directory


def print_dataframe(table: pd.DataFrame, decimals: int = 1) -> None:
    """Print `table` and its index as Markdown."""
    table = table.round(decimals).reset_index()
    print_table(list(table.columns), table.to_numpy().tolist())


def print_comparison(results: pd.DataFrame) -> None:
    """Print each attack's accuracy drop on each victim, and its mean metrics."""
    comparison = results[results.attack.isin(list(COMPARISON_SETTINGS))]
    if comparison.empty:
        return
    accuracy_drops = comparison.pivot(
        index=["dataset", "victim", "clean"], columns="attack", values="drop"
    )
    print_dataframe(accuracy_drops[comparison.attack.unique().tolist()])
    mean_metrics = comparison.groupby("attack", sort=False).mean(numeric_only=True)
    print_dataframe(mean_metrics.drop(columns="clean"), decimals=2)


def print_ablation(results: pd.DataFrame) -> None:
    """Print the mean metrics of ISMA and its ablations, if any ablation ran."""
    if results.attack.isin(list(ABLATION_SETTINGS)).any():
        is_ablation = (results.victim != "bert") & results.attack.isin(["isma", *ABLATION_SETTINGS])
        ablation = results[is_ablation].groupby("attack", sort=False)
        print_dataframe(ablation[["drop", "queries", "edit rate"]].mean())


def main() -> None:
    parser = create_parser(__doc__, "isma")
    parser.add_argument("--victims", nargs="+", default=VICTIMS)
    parser.add_argument(
        "--attacks", nargs="+", choices=ATTACK_SETTINGS, default=list(ATTACK_SETTINGS)
    )
    options = parser.parse_args()
    jobs = [
        (victim, dataset, options.attacks, options.data, options.output)
        for victim in options.victims
        for dataset in DATASETS
    ]
    outputs = run_in_parallel(measure_attacks, jobs, options.workers)
    results = pd.DataFrame([row for rows in outputs for row in rows])
    if results.empty:
        parser.error("--attacks names only ablations, which do not run on --victims bert.")
    print_comparison(results)
    print_ablation(results)


if __name__ == "__main__":
    main()
