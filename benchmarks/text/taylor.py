"""The Taylor attack on SST-2, under its paper's unconstrained threat and under a lexicon."""

from pathlib import Path

from benchmarks.text.runs import (
    TRAINING_ONLY_SETTINGS,
    create_parser,
    print_table,
    run_command,
    run_in_parallel,
)


def measure_victim(victim: str, data_directory: Path, output_directory: Path) -> list[str]:
    """Train `victim`, attack it under both threats, and return a table row."""
    directory, data_path = output_directory / victim, data_directory / "sst2"
    settings = f"attack=none victim={victim} trainer.max_epochs=3 training.warmup_epochs=0"
    run_command(directory, "train", f"{settings} {TRAINING_ONLY_SETTINGS}", data=data_path)
    settings = "attack=taylor eval.samples=500"
    paths = {"model": directory / "model", "data": data_path}
    vocabulary_report = run_command(directory / "vocabulary", "evaluate", settings, **paths)
    words_report = run_command(directory / "words", "evaluate", f"{settings} threat=words", **paths)
    accuracies = (
        vocabulary_report.clean_accuracy,
        vocabulary_report.robust_accuracy,
        words_report.robust_accuracy,
    )
    return [victim, *(f"{value:.1%}" for value in accuracies), f"{vocabulary_report.mean_size:.2f}"]


def main() -> None:
    options = create_parser(__doc__, "taylor").parse_args()
    jobs = [(victim, options.data, options.output) for victim in ("textcnn", "lstm")]
    print_table(
        ["Victim", "Clean", "Any word", "English synonyms", "Words changed (any word)"],
        run_in_parallel(measure_victim, jobs, options.workers),
    )


if __name__ == "__main__":
    main()
