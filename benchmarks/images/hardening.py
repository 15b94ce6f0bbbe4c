"""Training recipes for the small CNN, and ART's PGD trainer on the same network and data.

python -m benchmarks.images.hardening mnist cifar10 art

The environment variable `SEEDS` selects the seeds; the default is `0 1 2`.
`art` requires `pip install --no-deps six adversarial-robustness-toolbox==1.20.1`.
"""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.images.common import (
    CACHE_DIRECTORY,
    TableRow,
    cache_result,
    load_image_corpus,
    run_experiments,
    stack_examples,
)
from benchmarks.text.runs import find_exported_model, run_command, time_training
from robustify.evaluation.report import Report
from robustify.victims.image.cnn import SmallCnn

SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "0 1 2").split()]
EPS_BY_DATASET = {"mnist": "0.3", "cifar10": "8/255"}
RECIPES = {"fgsm": "attack=fgsm", "pgd": "attack=pgd", "clean_control": "attack=none"}
ART_EPOCH_COUNT = 10


def evaluate_export(run_directory: Path, dataset_directory: Path) -> Report:
    """Evaluate the model in `run_directory` with `attack=auto`."""
    return run_command(
        run_directory / "auto",
        "evaluate",
        f"threat.eps={EPS_BY_DATASET[dataset_directory.name]} eval.samples=300",
        model=find_exported_model(run_directory),
        data=dataset_directory,
    )


def compare_recipes(dataset: str, data_directory: Path) -> Iterator[TableRow]:
    """Train and evaluate each recipe with each seed."""
    for recipe, settings in RECIPES.items():
        for seed in SEEDS:
            run_directory = CACHE_DIRECTORY / "hardening" / dataset / f"{recipe}-{seed}"
            report, seconds = time_training(
                run_directory,
                f"victim=cnn threat.eps={EPS_BY_DATASET[dataset]} seed={seed} {settings}",
                data=data_directory / dataset,
            )
            yield {
                "recipe": recipe,
                "seed": seed,
                "clean": report.split_clean_accuracy,
                "robust": evaluate_export(run_directory, data_directory / dataset).robust_accuracy,
                "seconds": seconds,
            }


def train_with_art(run_directory: Path, dataset_directory: Path, seed: int) -> float:
    """Train with ART's seven-step PGD, AdamW and linear rate decay; return the duration."""
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import PyTorchClassifier

    torch.manual_seed(seed)
    np.random.seed(seed)
    corpus = load_image_corpus(dataset_directory)
    victim = SmallCnn(corpus.classes, image_size=32)
    images, labels = stack_examples(list(corpus.splits["train"].map(victim.prepare_input)))
    optimizer = torch.optim.AdamW(victim.parameters(), 0.001, fused=True)
    classifier = PyTorchClassifier(
        victim, torch.nn.CrossEntropyLoss(), (3, 32, 32), 10, optimizer, clip_values=(0, 1)
    )
    trainer = AdversarialTrainerMadryPGD(classifier, 1, 64, eps=8 / 255, eps_step=2 / 255)
    trainer.attack.set_params(verbose=False, batch_size=64)
    start_time = time.perf_counter()
    for epoch in range(ART_EPOCH_COUNT):
        optimizer.param_groups[0]["lr"] = 0.001 * (1 - epoch / ART_EPOCH_COUNT)
        trainer.fit(images.numpy(), np.eye(10, dtype=np.float32)[labels])
    seconds = time.perf_counter() - start_time
    victim.save(run_directory / "model")
    return seconds


def evaluate_art(data_directory: Path) -> Iterator[TableRow]:
    """Train with ART on CIFAR-10 with the first seed, and evaluate the result."""
    seed, dataset_directory = SEEDS[0], data_directory / "cifar10"
    run_directory = CACHE_DIRECTORY / "hardening/cifar10" / f"art-{seed}"
    seconds = cache_result(
        f"art-trainer-{seed}", partial(train_with_art, run_directory, dataset_directory, seed)
    )
    report = evaluate_export(run_directory, dataset_directory)
    yield {"clean": report.clean_accuracy, "robust": report.robust_accuracy, "seconds": seconds}


if __name__ == "__main__":
    experiments = {dataset: partial(compare_recipes, dataset) for dataset in EPS_BY_DATASET}
    run_experiments(__doc__, experiments | {"art": evaluate_art})
