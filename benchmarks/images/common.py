"""Helpers of the image benchmarks: arguments, data, small CNNs and a result cache."""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from benchmarks.text.runs import DEFAULT_DATA_DIRECTORY
from robustify.attacks.base import Attack
from robustify.attacks.image.bim import Pgd
from robustify.attacks.runner import run_attack
from robustify.attacks.state import AttackState
from robustify.data.examples import SPLIT_NAMES, Corpus, Example, Split
from robustify.data.loading import load_corpus
from robustify.threats.base import Threat
from robustify.threats.image.ball import Linf
from robustify.training.augmentation import augment_images
from robustify.victims.base import Victim
from robustify.victims.image.cnn import SmallCnn
from robustify.victims.oracle import open_oracle

CACHE_DIRECTORY = Path("outputs/benchmarks/images")
type TableRow = dict[str, Any]
type Experiment = Callable[[Path], Iterable[TableRow]]
"""Maps the data directory to the rows of a result table."""


def run_experiments(description: str | None, experiments: Mapping[str, Experiment]) -> None:
    """Run the experiments named on the command line, and print a table for each."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("experiments", nargs="+", choices=experiments)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY)
    arguments = parser.parse_args()
    for name in arguments.experiments:
        table = pd.DataFrame(experiments[name](arguments.data))
        print(f"\n{name}\n{table.round(3).to_string(index=False)}", flush=True)


def cache_result(key: str, function: Callable[[], Any]) -> Any:
    """Return the JSON result of `function`, which is called only on a cache miss for `key`."""
    path = CACHE_DIRECTORY / f"{key}.json"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(function()))
    return json.loads(path.read_text())


def create_states(attack: Attack, threat: Threat, examples: Sequence[Example]) -> list[AttackState]:
    """Create a state with the attack's default query budget for each example."""
    query_budget = attack.get_default_query_budget(threat)
    return [AttackState(example, query_limit=query_budget) for example in examples]


def time_attack(
    attack: Attack,
    victim: Victim,
    threat: Threat,
    examples: Sequence[Example],
    precision: str | int = "auto",
) -> tuple[Tensor, list[AttackState], float]:
    """Return the attack's 8-bit images, shape `(N, 3, H, W)`, its states and its duration."""
    states = create_states(attack, threat, examples)
    attack.validate_compatibility(victim, threat)
    start_time = time.perf_counter()
    with open_oracle(victim, precision) as oracle:
        images = torch.stack(run_attack(attack, oracle, threat, states))
    return images, states, time.perf_counter() - start_time


def predict_classes(victim: Victim, images: Tensor) -> Tensor:
    """Return the float32 predictions, shape `(N,)`, for `images` of shape `(N, 3, H, W)`."""
    return victim.decision_rule.predict(victim.eval().create_predictor(low_precision=False)(images))


def stack_examples(examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    """Return the images, shape `(N, 3, H, W)`, and the labels, shape `(N,)`."""
    images = torch.stack([example.input for example in examples])
    return images, torch.tensor([example.label for example in examples])


@cache
def load_image_corpus(directory: Path) -> Corpus:
    """Load the train, validation and test splits in `directory`."""
    return load_corpus(path=directory, seed=0, splits=SPLIT_NAMES)


def load_splits(directory: Path) -> Mapping[str, Split]:
    """Return the splits in `directory` by name."""
    return load_image_corpus(directory).splits


def select_correct_examples(victim: Victim, split: Split, example_count: int) -> list[Example]:
    """Return `example_count` correctly classified examples, in a seeded stratified order."""
    candidates = split.select(split.compute_stratified_order(0)[: 4 * example_count])
    examples = list(candidates.map(victim.prepare_input))
    images, labels = stack_examples(examples)
    return list(compress(examples, predict_classes(victim, images) == labels))[:example_count]


def train_small_cnn(
    directory: Path,
    name: str,
    *,
    image_size: int,
    channels: Sequence[int],
    hidden_size: int = 64,
    epoch_count: int = 8,
    eps: float = 0.0,
    seed: int = 0,
) -> SmallCnn:
    """Train a CNN on the data in `directory`, against PGD if `eps` is set; cached by `name`."""
    path = CACHE_DIRECTORY / f"{directory.name}-{name}"
    if path.exists():
        return SmallCnn.load(path)
    torch.manual_seed(seed)
    corpus = load_image_corpus(directory)
    victim = SmallCnn(corpus.classes, image_size=image_size, channels=channels, hidden=hidden_size)
    images, labels = stack_examples(list(corpus.splits["train"].map(victim.prepare_input)))
    batches = [rows for _ in range(epoch_count) for rows in torch.randperm(len(images)).split(100)]
    optimizer = torch.optim.AdamW(victim.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=len(batches))
    attack = Pgd(steps=3, step_size=0.6)
    for step, rows in enumerate(batches):
        inputs = augment_images(images[rows], shift=0.06, flip=directory.name == "cifar10")
        radius = eps * min(1, 3 * step / len(batches))
        if radius >= 1 / 255:
            examples = map(Example, rows.tolist(), inputs, labels[rows].tolist(), strict=True)
            states = [
                AttackState(example, step, training=True, query_limit=6) for example in examples
            ]
            with open_oracle(victim) as oracle:
                inputs = torch.stack(run_attack(attack, oracle, Linf(radius), states))
        cross_entropy(victim(inputs), labels[rows]).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    victim.save(path)
    return SmallCnn.load(path)
