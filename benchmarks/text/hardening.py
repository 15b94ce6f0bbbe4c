"""Compare the default recipe with a clean control and random augmentation, under `threat=words`.

python -m benchmarks.text.hardening textcnn distilbert bert

Each recipe starts from the same fine-tuned model and trains for the same number of steps. The
first table uses `attack=auto`. The second evaluates 100 of the rows with other searches and with
unseen substitutes.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import robustify
from benchmarks.text.runs import (
    LAST_CHECKPOINT_SETTINGS,
    LEXICON_FILE,
    SST2_MODEL,
    TRAINING_ONLY_SETTINGS,
    create_parser,
    find_exported_model,
    format_with_interval,
    print_table,
    run_command,
    run_in_parallel,
    time_training,
)
from robustify.threats.text.base import TextThreat
from robustify.threats.text.chinese.paper_edits import HomophoneThreat
from robustify.threats.text.space import Slot
from robustify.threats.text.words import WordThreat


class Workload(NamedTuple):
    """The data, the training attack and the seeds of one victim."""

    dataset: str
    default_attack: str
    seeds: tuple[int, ...]


WORKLOADS = {
    "textcnn": Workload("waimai", "isma", (0, 1, 2)),
    "bert": Workload("waimai", "isma", (0,)),
    "distilbert": Workload("sst2", "hotflip", (0,)),
}
BASELINE_SETTINGS = {
    "control": f"attack=none {LAST_CHECKPOINT_SETTINGS}",
    "random": f"attack=random objective=mixed training.blend=0 {LAST_CHECKPOINT_SETTINGS}",
}
SAMPLE_COUNT = 300
GENERALIZATION_SAMPLE_COUNT = 100


class UnseenSubstituteThreat(TextThreat):
    """The substitutes of `threat` that `threat=words` lacks at the same position."""

    name, unit = "unseen", "words"

    def __init__(self, threat: TextThreat, language: str) -> None:
        super().__init__(max_edits=threat.max_edits)
        self.threat = threat
        self.training_threat = WordThreat(language=language)

    def cut(self, text: str) -> tuple[list[Slot], int]:
        training_slots, _ = self.training_threat.cut(text)
        seen_edits = {(slot.start, option) for slot in training_slots for option in slot.options}
        slots, unit_count = self.threat.cut(text)
        unseen_slots = []
        for slot in slots:
            options = [option for option in slot.options if (slot.start, option) not in seen_edits]
            if options:
                unseen_slots.append(Slot(slot.start, slot.end, tuple(options)))
        return unseen_slots, unit_count


@dataclass(frozen=True)
class Experiment:
    """One recipe, applied to one victim with one seed."""

    victim: str
    recipe: str
    seed: int
    data_directory: Path
    output_directory: Path

    @property
    def dataset_path(self) -> Path:
        return self.data_directory / WORKLOADS[self.victim].dataset

    @property
    def directory(self) -> Path:
        recipe_name = self.recipe.replace("=", "-").replace(" ", "_")
        return self.output_directory / self.victim / f"{recipe_name}-{self.seed}"

    @property
    def model_path(self) -> Path:
        return find_exported_model(self.directory)

    def evaluate_model(self, name: str, settings: str) -> robustify.Report:
        """Evaluate the hardened model into the subdirectory `name`."""
        paths = {"model": self.model_path, "data": self.dataset_path}
        return run_command(self.directory / name, "evaluate", f"threat=words {settings}", **paths)


def fine_tune_model(experiment: Experiment) -> Path | str:
    """Return the clean model from which all recipes of this victim and seed start."""
    victim, seed = experiment.victim, experiment.seed
    if victim == "distilbert":
        return SST2_MODEL
    directory = experiment.output_directory / victim / f"start-{seed}"
    settings = (
        f"attack=none victim={victim} training.warmup_epochs=0 seed={seed} {TRAINING_ONLY_SETTINGS}"
    )
    run_command(directory, "train", f"threat=words {settings}", data=experiment.dataset_path)
    return directory / "model"


def measure_recipe(experiment: Experiment) -> dict[str, Any]:
    """Harden the model, and return its training time and its accuracies."""
    attack = WORKLOADS[experiment.victim].default_attack
    default_settings = f"attack={attack} {experiment.recipe.removeprefix('default')}"
    settings = BASELINE_SETTINGS.get(experiment.recipe, default_settings)
    training_report, seconds = time_training(
        experiment.directory,
        f"threat=words {settings} seed={experiment.seed}",
        model=fine_tune_model(experiment),
        data=experiment.dataset_path,
    )
    report = experiment.evaluate_model("auto", f"eval.samples={SAMPLE_COUNT}")
    return {
        "victim": experiment.victim,
        "recipe": experiment.recipe,
        "seconds": seconds,
        "clean": training_report.split_clean_accuracy,
        "robust": report.robust_accuracy,
        "success": report.success_rate,
        "test_row_count": training_report.split_samples,
        "attacked_row_count": report.clean_accuracy * SAMPLE_COUNT,
    }


def measure_generalization(experiment: Experiment) -> dict[str, Any]:
    """Return attack success under searches and substitutes that training did not use."""
    directory = experiment.directory

    def measure_success_rate(name: str, settings: str) -> float:
        settings += f" eval.samples={GENERALIZATION_SAMPLE_COUNT}"
        return experiment.evaluate_model(name, settings).success_rate

    row: dict[str, Any] = {"victim": experiment.victim, "recipe": experiment.recipe}
    row["greedy"] = measure_success_rate("greedy", "attack=greedy")
    example_ids = {example["id"] for example in robustify.read_examples(directory / "greedy")}
    statuses = [
        example["status"]
        for example in robustify.read_examples(directory / "auto")
        if example["id"] in example_ids
    ]
    row["auto"] = statuses.count("broken") / (len(statuses) - statuses.count("misclassified"))
    if not (directory / "unseen/report.json").exists():
        robustify.evaluate(
            experiment.model_path,
            experiment.dataset_path,
            samples=GENERALIZATION_SAMPLE_COUNT,
            threat=create_unseen_threat(experiment),
            output=directory / "unseen",
        )
    row["unseen substitutes"] = robustify.read_report(directory / "unseen").success_rate
    # Baselines skip this run: a larger query budget can only increase their attack success rate.
    if experiment.recipe not in BASELINE_SETTINGS:
        row["auto, 800 queries"] = measure_success_rate("800_queries", "eval.queries=800")
    return row


def create_unseen_threat(experiment: Experiment) -> UnseenSubstituteThreat:
    """Use the benchmark lexicon for English, and homophones for Chinese."""
    if WORKLOADS[experiment.victim].dataset == "sst2":
        lexicon_path = experiment.data_directory / LEXICON_FILE
        return UnseenSubstituteThreat(WordThreat(language="en", lexicon=lexicon_path), "en")
    return UnseenSubstituteThreat(HomophoneThreat(language="zh"), "zh")


def print_recipe_table(rows: list[dict[str, Any]]) -> None:
    """Print the mean of each recipe over its seeds, with the confidence intervals of one run."""
    groups = pd.DataFrame(rows).groupby(["victim", "recipe"], sort=False)
    table = groups.mean().reset_index()
    sample_counts = {
        "success": table.pop("attacked_row_count").astype(int),
        "robust": [SAMPLE_COUNT] * len(table),
        "clean": table.pop("test_row_count").astype(int),
    }
    for column, counts in sample_counts.items():
        table[column] = list(map(format_with_interval, table[column], counts, strict=True))
    table["success by seed"] = [
        " ".join(f"{rate:.1%}" for rate in rates) for _, rates in groups["success"]
    ]
    print_table(list(table.columns), table.round(3).to_numpy().tolist())


def main() -> None:
    parser = create_parser(__doc__, "hardening")
    parser.add_argument("victims", nargs="+", choices=WORKLOADS)
    parser.add_argument(
        "--recipes", nargs="+", default=["control", "random", "default"], help="names or key=value"
    )
    parser.add_argument(
        "--checks", nargs="*", default=["control", "default"], help="recipes of the second table"
    )
    options = parser.parse_args()
    base_experiments = [
        Experiment(victim, "default", seed, options.data, options.output)
        for victim in options.victims
        for seed in WORKLOADS[victim].seeds
    ]
    run_in_parallel(fine_tune_model, zip(base_experiments), options.workers)
    experiments = [
        replace(base, recipe=recipe) for base in base_experiments for recipe in options.recipes
    ]
    print_recipe_table(run_in_parallel(measure_recipe, zip(experiments), options.workers))
    if jobs := [(experiment,) for experiment in experiments if experiment.recipe in options.checks]:
        table = pd.DataFrame(run_in_parallel(measure_generalization, jobs, options.workers))
        table = table.groupby(["victim", "recipe"], sort=False).mean().reset_index()
        print_table(list(table.columns), table.round(3).to_numpy().tolist())


if __name__ == "__main__":
    main()
