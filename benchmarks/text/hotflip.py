"""HotFlip on AG News: beam, greedy and random search, and the paper's training methods."""

from pathlib import Path

import pandas as pd

from benchmarks.text.runs import (
    TRAINING_ONLY_SETTINGS,
    create_parser,
    print_table,
    run_command,
    run_in_parallel,
)
from robustify.evaluation.report import Report
from robustify.reporting.examples import read_examples

THREAT_SETTINGS = "threat=characters threat.alphabet=letters"
TRAINING_SETTINGS = {
    "hotflip": "attack=hotflip",
    "hotflip as in the paper": "attack=hotflip attack.training.random_start=0 "
    "attack.training.character_passes=1",
    "none": "attack=none",
    "embedding noise": "attack=none training.embedding_noise=0.1",
    "random edits": "attack=random",
}
SEARCH_SETTINGS = {
    "beam": "attack=hotflip",
    "greedy": "attack=hotflip attack.beam=1",
    "random": "attack=random eval.queries=400",
}


def train_and_attack_model(
    method: str, data_directory: Path, output_directory: Path, split: str
) -> tuple[Report, dict[str, Path]]:
    """Train with `method`, and return its report and the run directory of each search."""
    directory, data_path = output_directory / method.replace(" ", "_"), data_directory / "ag_news"
    settings = (
        f"victim=charcnn_lstm {TRAINING_SETTINGS[method]} {THREAT_SETTINGS} threat.max_edits=0.2 "
        f"{TRAINING_ONLY_SETTINGS} training.warmup_epochs=3 trainer.max_epochs=5"
    )
    report = run_command(directory, "train", settings, data=data_path)
    searches = SEARCH_SETTINGS if method == "none" else ["beam"]
    search_directories = {search: directory / split / search for search in searches}
    for search, search_directory in search_directories.items():
        settings = (
            f"{SEARCH_SETTINGS[search]} {THREAT_SETTINGS} eval.samples=200 data.test_split={split}"
        )
        run_command(
            search_directory, "evaluate", settings, model=directory / "model", data=data_path
        )
    return report, search_directories


def format_attack_metrics(directory: Path) -> list[str]:
    """Return a run's success rate, fraction of characters changed and mean query count."""
    attacked_rows = pd.DataFrame(read_examples(directory)).query("status != 'misclassified'")
    adversarial_rows = attacked_rows.query("status == 'broken'")
    edit_rate = (adversarial_rows["size"] / adversarial_rows["input"].str.len()).mean()
    success_rate = len(adversarial_rows) / len(attacked_rows)
    return [f"{success_rate:.1%}", f"{edit_rate:.1%}", f"{attacked_rows['queries'].mean():.0f}"]


def main() -> None:
    parser = create_parser(__doc__, "hotflip")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    jobs = [(method, options.data, options.output, options.split) for method in TRAINING_SETTINGS]
    outputs = run_in_parallel(train_and_attack_model, jobs, options.workers)
    results = dict(zip(TRAINING_SETTINGS, outputs, strict=True))
    columns = ["Success", "Characters changed", "Mean queries"]
    _, undefended_directories = results["none"]
    print_table(
        ["Search", *columns],
        [[search, *format_attack_metrics(path)] for search, path in undefended_directories.items()],
    )
    rows = []
    for method, (report, directories) in results.items():
        assert report.split_clean_accuracy is not None
        clean_error = f"{1 - report.split_clean_accuracy:.2%}"
        rows.append([method, clean_error, *format_attack_metrics(directories["beam"])])
    print_table(["Training", "Clean error", *columns], rows)


if __name__ == "__main__":
    main()
