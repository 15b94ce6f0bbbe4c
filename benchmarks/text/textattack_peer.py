"""Run TextAttack's greedy search on the benchmark lexicon, its Trainer, or DeepWordBug.

This script is standalone and compatible with Python 3.11, because it needs its own environment:
pip install torch==2.13.0
pip install textattack==0.3.11 transformers==4.57.6 'huggingface-hub<1' 'datasets==4.*' nltk==3.8.1
NLTK_DATA must point to NLTK's data, such as conda-forge's nltk_data package.
"""

from __future__ import annotations

import argparse
import csv
import json
import math
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CACHE_DIRECTORY = tempfile.mkdtemp()
Path(CACHE_DIRECTORY, "post_install_check_3").touch()  # prevents a download on import
os.environ["TA_CACHE_DIR"] = CACHE_DIRECTORY
os.environ.setdefault("TRANSFORMERS_CACHE", str(Path.home() / ".cache/huggingface/hub"))

import textattack  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

QUERY_BUDGET = 200


class DynamicPaddingWrapper(textattack.models.wrappers.ModelWrapper):
    """Pad to the longest text of a batch. TextAttack's slower wrapper pads to 512 tokens."""

    def __init__(self, model_name: str) -> None:
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(model_name)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)

    @torch.no_grad()
    def __call__(self, texts: list[str]) -> torch.Tensor:
        return self.model(**self.tokenizer(texts, padding=True, return_tensors="pt")).logits


class LexiconWordSwap(textattack.transformations.WordSwap):
    """Replace a word by one of its candidates in a lexicon file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        entries = [line.split("\t") for line in path.read_text().splitlines()[1:]]
        self.lexicon = {word: candidates.split() for word, candidates in entries}

    def _get_replacement_words(self, word: str) -> list[str]:
        return self.lexicon.get(word, [])


class EditBudgetConstraint(textattack.constraints.Constraint):
    """Allow edits to a quarter of the words, rounded up."""

    def _check_constraint(self, perturbed: Any, original: Any) -> bool:
        return len(perturbed.all_words_diff(original)) <= math.ceil(original.num_words / 4)


def create_greedy_attack(wrapper: DynamicPaddingWrapper, lexicon_path: Path) -> textattack.Attack:
    """Create a greedy search over the same space as robustify's word threat on that lexicon."""
    goal_function = textattack.goal_functions.UntargetedClassification(
        wrapper, query_budget=QUERY_BUDGET
    )
    constraints = [
        textattack.constraints.pre_transformation.RepeatModification(),
        EditBudgetConstraint(compare_against_original=True),
    ]
    search_method = textattack.search_methods.GreedyWordSwapWIR("delete")
    return textattack.Attack(
        goal_function, constraints, LexiconWordSwap(lexicon_path), search_method
    )


def attack_rows(attack: textattack.Attack, rows: list[tuple[str, int]]) -> Iterator[dict[str, Any]]:
    """Yield the duration and the outcome of the attack on each row."""
    for text, label in rows:
        start_time = time.perf_counter()
        result = attack.attack(text, label)
        original_text = result.original_result.attacked_text
        yield {
            "seconds": time.perf_counter() - start_time,
            "is_correct": not isinstance(result, textattack.attack_results.SkippedAttackResult),
            "is_successful": isinstance(result, textattack.attack_results.SuccessfulAttackResult),
            "edits": len(result.perturbed_result.attacked_text.all_words_diff(original_text)),
            "queries": result.num_queries,
        }


def train_model(
    attack: textattack.Attack, rows: list[tuple[str, int]], export_directory: str
) -> float:
    """Train the fine-tuned model for one adversarial epoch, and return the CPU seconds."""
    settings = textattack.TrainingArgs(
        num_epochs=1,
        num_clean_epochs=0,
        per_device_train_batch_size=16,
        num_warmup_steps=0.06,  # the default of 500 exceeds the number of steps
        query_budget_train=QUERY_BUDGET,
        output_dir=CACHE_DIRECTORY,
        save_last=False,
    )
    training_set = textattack.datasets.Dataset(rows, input_columns=("text",))
    validation_set = textattack.datasets.Dataset(rows[:2], input_columns=("text",))
    wrapper, start_time = attack.goal_function.model, time.process_time()
    textattack.Trainer(
        wrapper, "classification", attack, training_set, validation_set, settings
    ).train()
    seconds = time.process_time() - start_time
    wrapper.model.save_pretrained(export_directory)
    wrapper.tokenizer.save_pretrained(export_directory)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["greedy", "deepwordbug", "trainer"])
    parser.add_argument("model_name")
    parser.add_argument("rows_path", type=Path)
    parser.add_argument("lexicon_path", type=Path)
    parser.add_argument("result_path", type=Path)
    parser.add_argument("export_directory", nargs="?", help="required for the trainer job")
    options = parser.parse_args()
    wrapper = DynamicPaddingWrapper(options.model_name)
    textattack.shared.utils.set_seed(0)
    with options.rows_path.open(newline="") as file:
        rows = [(row["text"], int(row["label"])) for row in csv.DictReader(file)]
    if options.job == "deepwordbug":
        attack = textattack.attack_recipes.DeepWordBugGao2018.build(wrapper)
    else:
        attack = create_greedy_attack(wrapper, options.lexicon_path)
    if options.job == "trainer":
        result: Any = train_model(attack, rows, options.export_directory)
    else:
        result = list(attack_rows(attack, rows))
    options.result_path.write_text(json.dumps(result))


if __name__ == "__main__":
    main()
