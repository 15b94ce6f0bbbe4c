"""Time robustify and other libraries on the same examples. Run it on an otherwise idle machine.

python -m benchmarks.speed --peer PYTHON [words characters transfer image_auto zoo]

PYTHON is an interpreter that has TextAttack (see text/textattack_peer.py). The image libraries
are installed in robustify's environment:
pip install --no-deps six torchattack==1.7.2 pyautoattack==0.2.0
pip install --no-deps adversarial-robustness-toolbox==1.20.1

The examples are divided into three shards. A speedup is computed over all examples, and its range
over the shards.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as in the CLI; also applies to peers

import numpy as np
import torch
from torch import Tensor

import robustify
from benchmarks.images.common import (
    load_splits,
    predict_classes,
    select_correct_examples,
    stack_examples,
    time_attack,
    train_small_cnn,
)
from benchmarks.text.runs import (
    DEFAULT_DATA_DIRECTORY,
    LEXICON_FILE,
    SST2_MODEL,
    SST2_SAMPLE_FILE,
    print_table,
    run_textattack,
)
from robustify.attacks.image.pna_patchout import PnaPatchOut
from robustify.attacks.image.zoo import Zoo
from robustify.data.examples import Example
from robustify.data.loading import load_corpus
from robustify.threats.base import Threat
from robustify.threats.image.ball import L2, Linf, compute_l2_norms
from robustify.threats.text.characters import CharacterThreat
from robustify.threats.text.words import WordThreat
from robustify.victims.loading import load_victim

SHARD_COUNT = 3
PRECISIONS = ("auto", "32")
PILOT_QUERY_BUDGET = 48


@dataclass
class Measurement:
    """One run of a workload. Each comparison yields the peer's measurement first."""

    name: str
    shard_seconds: list[float]
    outcome: str


def split_into_shards[Item](items: list[Item]) -> list[list[Item]]:
    """Divide `items` into `SHARD_COUNT` interleaved shards."""
    return [items[index::SHARD_COUNT] for index in range(SHARD_COUNT)]


def time_shards(
    function: Callable[[list[Example]], Iterable[Any]], shards: list[list[Example]]
) -> tuple[list[Any], list[float]]:
    """Return the concatenated results of `function`, and its duration on each shard."""
    results: list[Any] = []
    shard_seconds = []
    for shard in shards:
        start_time = time.perf_counter()
        results.extend(function(shard))
        shard_seconds.append(time.perf_counter() - start_time)
    return results, shard_seconds


def evaluate_text_shards(
    data_path: Path, create_threat: Callable[[], Threat], query_budget: int, precision: str
) -> list[robustify.Report]:
    """Evaluate the SST-2 model on each shard of `data_path`."""
    victim, corpus = load_victim(SST2_MODEL), load_corpus(path=data_path, seed=0)
    reports = []
    for index in range(SHARD_COUNT):
        shard = corpus.splits["test"].select(slice(index, None, SHARD_COUNT))
        report = robustify.evaluate(
            victim,
            replace(corpus, splits={"test": shard}),
            threat=create_threat(),
            queries=query_budget,
            precision=precision,
        )
        reports.append(report)
    return reports


def compare_text_search(
    options: argparse.Namespace, job: str, create_threat: Callable[[], Threat]
) -> Iterator[Measurement]:
    """Time robustify at the lowest eval.queries that matches the peer's success count."""
    rows = run_textattack(options.peer, job, options.data)
    peer_queries = [row["queries"] for row in rows if row["is_correct"]]
    attacked_count = len(peer_queries)
    peer_success_count = sum(row["is_successful"] for row in rows)
    yield Measurement(
        f"TextAttack {job}",
        [sum(row["seconds"] for row in shard) for shard in split_into_shards(rows)],
        f"{peer_success_count} of {attacked_count} successful, {np.mean(peer_queries):.1f} queries",
    )
    data_path = options.data / SST2_SAMPLE_FILE
    pilot_report = robustify.evaluate(
        SST2_MODEL, data_path, threat=create_threat(), queries=PILOT_QUERY_BUDGET
    )
    target_accuracy = pilot_report.clean_accuracy - peer_success_count / pilot_report.samples + 1e-9
    sufficient_budgets = [
        int(budget)
        for budget, accuracy in pilot_report.curves["queries"]
        if accuracy <= target_accuracy
    ]
    initial_budget = min(sufficient_budgets, default=PILOT_QUERY_BUDGET)
    for precision in PRECISIONS:
        for query_budget in range(initial_budget, initial_budget + 10):
            # A new process has cold caches, like the peer process.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                arguments = (data_path, create_threat, query_budget, precision)
                reports = pool.submit(evaluate_text_shards, *arguments).result()
            success_count = sum(len(report.outcomes["broken"]) for report in reports)
            if success_count >= peer_success_count:
                break
        query_count = sum(
            attack.mean_queries * attack.attacked for report in reports for attack in report.attacks
        )
        yield Measurement(
            f"precision={precision}, eval.queries={query_budget}",
            [report.attack_seconds for report in reports],
            f"{success_count} of {attacked_count} successful, "
            f"{query_count / attacked_count:.1f} search queries",
        )


def compare_words(options: argparse.Namespace) -> Iterator[Measurement]:
    """Compare the suite with TextAttack's greedy search, on the same lexicon."""
    create_threat = partial(WordThreat, language="en", lexicon=options.data / LEXICON_FILE)
    return compare_text_search(options, "greedy", create_threat)


def compare_characters(options: argparse.Namespace) -> Iterator[Measurement]:
    """Compare the suite with TextAttack's DeepWordBug."""
    return compare_text_search(options, "deepwordbug", partial(CharacterThreat, language="en"))


def compare_transfer(options: argparse.Namespace) -> Iterator[Measurement]:
    """Compare PNA and PatchOut with torchattack's implementation, which uses momentum."""
    from benchmarks.images.transfer import (
        DEFAULT_TARGETS,
        THREAT,
        load_examples,
        load_model,
        run_torchattack,
    )

    shards = split_into_shards(load_examples(options.data, 0, 60))
    surrogate = load_model("vit_tiny")
    clean_images, labels = stack_examples([example for shard in shards for example in shard])

    def create_measurement(name: str, outputs: list[tuple[Tensor, float]]) -> Measurement:
        adversarial_images, transfer_rates = torch.cat([images for images, _ in outputs]), []
        for target in map(load_model, DEFAULT_TARGETS):
            is_correct = predict_classes(target, clean_images) == labels
            is_successful = predict_classes(target, adversarial_images) != labels
            transfer_rates.append(float(is_successful[is_correct].float().mean()))
        shard_seconds = [seconds for _, seconds in outputs]
        return Measurement(name, shard_seconds, f"{np.mean(transfer_rates):.1%} transfer rate")

    yield create_measurement(
        "torchattack", [run_torchattack(*stack_examples(shard)) for shard in shards]
    )
    attack = PnaPatchOut(mi=1, surrogate=surrogate)
    for precision in PRECISIONS:
        outputs = [
            time_attack(attack, surrogate, THREAT, shard, precision)[::2] for shard in shards
        ]
        yield create_measurement(f"precision={precision}", outputs)


def compare_image_suite(options: argparse.Namespace) -> Iterator[Measurement]:
    """Compare the image suite with AutoAttack, on a hardened CNN."""
    from benchmarks.images.auto import run_auto_suite, run_autoattack

    directory, threat, sample_count = options.data / "cifar10", Linf("8/255"), 300
    victim = train_small_cnn(
        directory,
        "hardened-default-size",
        image_size=32,
        channels=(32, 64),
        hidden_size=128,
        eps=8 / 255,
    )
    sample = list(
        load_splits(directory)["test"].sample(sample_count, seed=0).map(victim.prepare_input)
    )
    images, labels = stack_examples(sample)
    correct_examples = list(compress(sample, predict_classes(victim, images) == labels))
    suites = {"pyautoattack": partial(run_autoattack, victim, threat)} | {
        f"precision={precision}": partial(run_auto_suite, victim, threat, precision=precision)
        for precision in PRECISIONS
    }
    for name, find_robust_ids in suites.items():
        robust_ids, seconds = time_shards(find_robust_ids, split_into_shards(correct_examples))
        yield Measurement(name, seconds, f"{len(robust_ids) / sample_count:.1%} robust accuracy")


def compare_zoo(options: argparse.Namespace) -> Iterator[Measurement]:
    """Time ZOO in float32 with the fewest steps that match ART's successes and mean L2 norm."""
    from art.attacks.evasion import ZooAttack
    from art.estimators.classification import PyTorchClassifier

    directory = options.data / "cifar10"
    victim = train_small_cnn(
        directory, "plain", image_size=32, channels=(8, 16), epoch_count=12
    ).eval()
    shards = split_into_shards(select_correct_examples(victim, load_splits(directory)["test"], 12))
    clean_images, labels = stack_examples([example for shard in shards for example in shard])
    np.random.seed(0)
    peer_attack = ZooAttack(
        PyTorchClassifier(victim, torch.nn.CrossEntropyLoss(), (3, 32, 32), 10),
        max_iter=100,
        binary_search_steps=3,
        initial_const=1.0,
        use_resize=False,
        use_importance=False,
        verbose=False,
    )

    def run_peer(shard: list[Example]) -> Tensor:
        return torch.from_numpy(peer_attack.generate(stack_examples(shard)[0].numpy()))

    def run_zoo(step_count: int, shard: list[Example]) -> Tensor:
        return time_attack(Zoo(steps=step_count), victim, L2(100), shard)[0]

    def measure_norms(
        attack_shard: Callable[[list[Example]], Tensor],
    ) -> tuple[Tensor, list[float]]:
        """Return each image's perturbation norm, infinite on failure, and the shard durations."""
        outputs, seconds = time_shards(attack_shard, shards)
        images = torch.stack(outputs).clamp(0, 1)
        is_successful = predict_classes(victim, images) != labels
        return compute_l2_norms(images - clean_images).where(is_successful, torch.inf), seconds

    peer_norms, peer_seconds = measure_norms(run_peer)
    is_peer_successful = peer_norms.isfinite()

    def describe_outcome(norms: Tensor) -> str:
        return (
            f"{int(norms.isfinite().sum())} of {len(labels)} successful, "
            f"mean L2 {norms[is_peer_successful].mean():.3f} where ART succeeds"
        )

    yield Measurement("ART", peer_seconds, describe_outcome(peer_norms))
    for step_count in (5, 7, 10, 14, 20, 28, 40, 56, 100):
        norms, seconds = measure_norms(partial(run_zoo, step_count))
        if norms[is_peer_successful].mean() <= peer_norms[is_peer_successful].mean():
            break
    yield Measurement(f"attack.steps={step_count}", seconds, describe_outcome(norms))


def format_rows(workload: str, measurements: Iterator[Measurement]) -> Iterator[list[str]]:
    """Yield a table row for each measurement, with its speedup over the first."""
    baseline = next(measurements)
    for measurement in (baseline, *measurements):
        seconds, speedup = sum(measurement.shard_seconds), ""
        if measurement is not baseline:
            ratios = np.divide(baseline.shard_seconds, measurement.shard_seconds)
            total_ratio = sum(baseline.shard_seconds) / seconds
            speedup = f"{total_ratio:.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
        yield [workload, measurement.name, measurement.outcome, f"{seconds:.1f}", speedup]


COMPARISONS = {
    "words": compare_words,
    "characters": compare_characters,
    "transfer": compare_transfer,
    "image_auto": compare_image_suite,
    "zoo": compare_zoo,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", choices=COMPARISONS)
    parser.add_argument("--peer", help="a Python interpreter that has TextAttack")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY)
    options = parser.parse_args()
    workloads = options.workloads or list(COMPARISONS)
    if not options.peer and {"words", "characters"} & set(workloads):
        parser.error("the words and characters workloads require --peer")
    print_table(
        ["Workload", "Run", "Outcome", "Seconds", "Speedup"],
        (row for name in workloads for row in format_rows(name, COMPARISONS[name](options))),
    )


if __name__ == "__main__":
    main()
