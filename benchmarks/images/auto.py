"""`attack=auto` against AutoAttack's standard suite, on the same small CNNs and images.

python -m benchmarks.images.auto plain hardened

Requires `pip install --no-deps pyautoattack==0.2.0`.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import torch

from benchmarks.images.common import (
    TableRow,
    cache_result,
    create_states,
    load_splits,
    predict_classes,
    run_experiments,
    stack_examples,
    train_small_cnn,
)
from robustify.attacks.image.suite import create_image_suite
from robustify.attacks.runner import find_adversarial_examples
from robustify.data.examples import Example
from robustify.threats.image.ball import L2, Ball, Linf
from robustify.victims.base import Victim
from robustify.victims.oracle import freeze_module, open_oracle

IMAGE_COUNT = 200


def time_suite(find_robust_ids: Callable[[], list[int]]) -> dict[str, Any]:
    """Return the robust ids and the CPU seconds, which depend less on load than wall time does."""
    start_time = time.process_time()
    return {"ids": find_robust_ids(), "seconds": time.process_time() - start_time}


def run_auto_suite(
    victim: Victim, threat: Ball, examples: Sequence[Example], precision: str | int
) -> list[int]:
    """Return the ids of the `examples` that are robust to `attack=auto`."""
    with open_oracle(victim, precision) as oracle:
        for attack in create_image_suite(victim, threat):
            states = create_states(attack, threat, examples)
            successes = find_adversarial_examples(attack, oracle, threat, states)
            examples = [state.example for state in states if state not in successes]
    return [example.id for example in examples]


def run_autoattack(victim: Victim, threat: Ball, examples: Sequence[Example]) -> list[int]:
    """Return the ids of the `examples` that are robust to pyautoattack's standard suite."""
    from pyautoattack import AutoAttack

    images, labels = stack_examples(examples)
    norm = threat.name.capitalize()
    with freeze_module(victim):
        attack = AutoAttack(victim, norm=norm, eps=threat.eps, seed=0, device=torch.device("cpu"))
        images, _ = attack.run_standard_evaluation(images, labels, batch_size=IMAGE_COUNT)
    return [example.id for example in compress(examples, predict_classes(victim, images) == labels)]


def compare_suites(directory: Path, name: str, victim: Victim, threat: Ball) -> Iterator[TableRow]:
    """Yield both suites' robust accuracy and time, for each precision of `attack=auto`."""
    split = load_splits(directory)["test"]
    sample = list(split.sample(IMAGE_COUNT, seed=0).map(victim.prepare_input))
    images, labels = stack_examples(sample)
    examples = list(compress(sample, predict_classes(victim, images) == labels))
    key = f"auto-{name}-{threat.name}"
    run_peer = partial(run_autoattack, victim, threat, examples)
    peer_result = cache_result(f"{key}-peer", partial(time_suite, run_peer))
    for precision in ("auto", 32):
        run_suite = partial(run_auto_suite, victim, threat, examples, precision)
        result = cache_result(f"{key}-{precision}", partial(time_suite, run_suite))
        yield {
            "model": name,
            "eps": threat.eps,
            "precision": precision,
            "clean": len(examples) / IMAGE_COUNT,
            "auto": len(result["ids"]) / IMAGE_COUNT,
            "peer": len(peer_result["ids"]) / IMAGE_COUNT,
            "peer_only_successes": len(set(result["ids"]) - set(peer_result["ids"])),
            "seconds": result["seconds"],
            "peer_seconds": peer_result["seconds"],
        }


def evaluate_plain_cnn(data_directory: Path) -> Iterator[TableRow]:
    """Compare the suites on a CNN without hardening."""
    directory = data_directory / "cifar10"
    victim = train_small_cnn(directory, "plain", image_size=32, channels=(8, 16), epoch_count=12)
    yield from compare_suites(directory, "plain", victim, Linf("4/255"))


def evaluate_hardened_cnn(data_directory: Path) -> Iterator[TableRow]:
    """Compare the suites on a CNN trained against PGD."""
    directory = data_directory / "cifar10"
    victim = train_small_cnn(directory, "hardened", image_size=32, channels=(8, 16), eps=8 / 255)
    for threat in (Linf("8/255"), L2(0.5)):
        yield from compare_suites(directory, "hardened", victim, threat)


if __name__ == "__main__":
    run_experiments(__doc__, {"plain": evaluate_plain_cnn, "hardened": evaluate_hardened_cnn})
