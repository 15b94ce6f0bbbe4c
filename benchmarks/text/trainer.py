"""Compare hardening with TextAttack's Trainer: DistilBERT, 2,000 SST-2 rows and a fixed lexicon.

python -m benchmarks.text.trainer --peer PYTHON

Each trains for one epoch on one thread, and is then evaluated with `attack=auto`. robustify's time
includes loading, validation and the test split's clean accuracy; TextAttack's is training alone.
"""

import os
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import pandas as pd

from benchmarks.text.runs import (
    LEXICON_FILE,
    SST2_MODEL,
    cache_duration,
    create_parser,
    find_exported_model,
    format_with_interval,
    print_table,
    run_command,
    run_textattack,
    time_training,
)

TRAINING_ROW_COUNT = 2000
SAMPLE_COUNT = 300
ROBUSTIFY_SETTINGS = {
    "robustify": "attack=hotflip",
    "robustify-float32": "attack=hotflip precision=32",
}


def write_subset(data_directory: Path, directory: Path) -> Path:
    """Write SST-2 with a sample of its training split."""
    directory.mkdir(parents=True, exist_ok=True)
    for split in ("train", "validation", "test"):
        rows = pd.read_csv(data_directory / f"sst2/{split}.csv")
        if split == "train":
            rows = rows.sample(TRAINING_ROW_COUNT, random_state=0)
        rows.to_csv(directory / f"{split}.csv", index=False)
    return directory


def main() -> None:
    parser = create_parser(__doc__, "trainer")
    parser.add_argument("--peer", required=True, help="a Python interpreter that has TextAttack")
    options = parser.parse_args()
    subset_path = write_subset(options.data, options.output / "data")
    paths = {"data": subset_path, "lexicon": options.data / LEXICON_FILE}
    peer_directory = options.output / "textattack"
    train_peer = partial(
        run_textattack,
        options.peer,
        "trainer",
        options.data,
        subset_path / "train.csv",
        peer_directory / "model",
    )
    durations = {"textattack": cache_duration(peer_directory, train_peer)}
    for name, settings in ROBUSTIFY_SETTINGS.items():
        directory = options.output / name
        _, durations[name] = time_training(directory, settings, model=SST2_MODEL, **paths)
    rows = []
    for name, seconds in durations.items():
        directory, settings = options.output / name, f"eval.samples={SAMPLE_COUNT}"
        model = find_exported_model(directory)
        report = run_command(directory / "auto", "evaluate", settings, model=model, **paths)
        accuracies = (report.clean_accuracy, report.robust_accuracy)
        cells = [format_with_interval(accuracy, SAMPLE_COUNT) for accuracy in accuracies]
        rows.append([name, round(seconds), *cells])
    print_table(["Trainer", "Seconds", "Clean", "Robust"], rows)


if __name__ == "__main__":
    main()
