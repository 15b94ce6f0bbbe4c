"""Measure hardware utilization, overheads and scaling. Run it on an otherwise idle machine.

python -m benchmarks.limits throughput overhead startup gate scaling attacks stages steps

Text workloads use `threat=words`, unless the attack has its own threat.
"""

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as in the CLI

import numpy as np
import pandas as pd
import torch

import robustify
from benchmarks.images.common import CACHE_DIRECTORY, run_experiments, train_small_cnn
from benchmarks.text.runs import (
    SST2_MODEL,
    TRAINING_ONLY_SETTINGS,
    run_command,
)
from robustify.attacks.text.isma import Isma
from robustify.cli import config_groups, factories
from robustify.cli.config import create_job_config
from robustify.data.examples import Split
from robustify.data.loading import load_corpus
from robustify.evaluation.cascade import Cascade
from robustify.reporting.files import write_report
from robustify.runtime import onednn
from robustify.runtime.precision import uses_bfloat16
from robustify.threats import WordThreat
from robustify.training.module import Classifier
from robustify.victims.base import Victim
from robustify.victims.loading import load_victim
from robustify.victims.text.packed import PackedClassifier

OUTPUT_DIRECTORY = Path("outputs/benchmarks/limits")
VIT_MODEL = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
ENGLISH_DATASETS = ("sst2", "imdb")
TEXT_DATASETS = (*ENGLISH_DATASETS, "waimai", "chnsenticorp_hotel")
CHINESE_ONLY_ATTACKS = ("cwordattacker", "wordhandling")
ZOO_QUERIES_PER_STEP = 260
# A layer has 12 projections of 768 x 768. The last applies only 3 to tokens after the first.
BERT_FLOPS_PER_TOKEN = 2 * 768**2 * (11 * 12 + 3)
# A small intermediate process, because a child inherits its parent's peak memory.
MONITOR_PROGRAM = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
status = subprocess.run([sys.executable, *sys.argv[1:]], capture_output=True).returncode
peak_kilobytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(status, time.perf_counter() - start_time, peak_kilobytes / 2**20)
"""

type Row = dict[str, Any]


@dataclass
class CallRecord:
    """The duration and the arguments of one method call."""

    seconds: float
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def train_textcnn(data_directory: Path, dataset: str) -> Path:
    """Return the path of a cached TextCNN, trained for 120 steps."""
    settings = (
        f"attack=none threat=words victim=textcnn training.warmup_epochs=0 {TRAINING_ONLY_SETTINGS}"
    )
    directory = OUTPUT_DIRECTORY / dataset
    run_command(
        directory, "train", f"{settings} trainer.max_steps=120", data=data_directory / dataset
    )
    return directory / "model"


def train_cifar_cnn(data_directory: Path) -> Path:
    """Return the path of a cached small CIFAR-10 CNN."""
    train_small_cnn(
        data_directory / "cifar10", "plain", image_size=32, channels=(8, 16), epoch_count=12
    )
    return CACHE_DIRECTORY / "cifar10-plain"


def create_word_threat(dataset: str) -> WordThreat:
    """Return the word threat for the language of `dataset`."""
    return WordThreat(language="en" if dataset in ENGLISH_DATASETS else "zh")


def time_call[Result](
    function: Callable[..., Result], *args: Any, **kwargs: Any
) -> tuple[Result, float]:
    """Return the result of a call and its wall-clock seconds."""
    start_time = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start_time


def measure_process(*arguments: str) -> Row:
    """Return a Python process's exit status, duration in seconds and peak memory in GB."""
    output = subprocess.check_output([sys.executable, "-c", MONITOR_PROGRAM, *arguments])
    return dict(zip(("exit", "seconds", "GB"), map(float, output.split()), strict=True))


def measure_evaluation_process(model: Path | str, data_path: Path, settings: str) -> Row:
    """Measure `evaluate.py` as a whole process."""
    with TemporaryDirectory() as directory:
        paths = [f"model={model}", f"data.path={data_path}", f"output={directory}"]
        row = measure_process("evaluate.py", *paths, *settings.split())
        return row | {"attack_seconds": robustify.read_report(directory).attack_seconds}


def count_queries(report: robustify.Report) -> float:
    """Return the total number of queries of all attacks."""
    return sum(attack.attacked * attack.mean_queries for attack in report.attacks)


def predict_labels(victim: Victim, texts: list[str]) -> list[int]:
    """Return the victim's float32 predictions."""
    return victim.decision_rule.predict(
        victim.create_predictor(low_precision=False)(texts)
    ).tolist()


@contextmanager
def record_search_calls(owner: type, method_name: str) -> Iterator[list[CallRecord]]:
    """Record the calls of a method that fall within a report's `attack_seconds`."""
    records: list[CallRecord] = []
    method, evaluate_examples = getattr(owner, method_name), Cascade.evaluate_examples

    def record_call(*args: Any, **kwargs: Any) -> Any:
        result, seconds = time_call(method, *args, **kwargs)
        records.append(CallRecord(seconds, args, kwargs))
        return result

    def evaluate_with_recording(*args: Any, **kwargs: Any) -> Any:
        with patch.object(owner, method_name, record_call):
            return evaluate_examples(*args, **kwargs)

    with patch.object(Cascade, "evaluate_examples", evaluate_with_recording):
        yield records


def measure_throughput(data_directory: Path) -> Iterator[Row]:
    """Compare ISMA searches on BERT with the fastest 1024 x 768 x 3072 matrix multiplication.

    The first search also includes loading the lexicon and allocating memory.
    """
    victim = load_victim("google-bert/bert-base-chinese", new_labels=("0", "1"))
    victim.untrained = False  # the operation count does not depend on the head's weights
    texts = iter(pd.read_csv(data_directory / "waimai/test.csv")["text"])
    for precision, text_count in (("auto", 32), ("auto", 128), ("32", 32)):
        gflops = _measure_search_gflops(victim, list(islice(texts, text_count)), precision)
        dtype = torch.bfloat16 if uses_bfloat16(precision, victim.device) else torch.float32
        peak_gflops = _measure_peak_gflops(dtype)
        yield {
            "precision": precision,
            "texts": text_count,
            "GFLOP/s": gflops,
            "peak": peak_gflops,
            "utilization": gflops / peak_gflops,
        }


def _measure_search_gflops(victim: Victim, texts: list[str], precision: str) -> float:
    rows = list(zip(texts, predict_labels(victim, texts), strict=True))
    threat = create_word_threat("waimai")
    with record_search_calls(PackedClassifier, "__call__") as calls:
        report = robustify.evaluate(
            victim, rows, threat=threat, attack=Isma(), queries=40, precision=precision
        )
    token_count = sum(int(call.kwargs["attention_mask"].sum()) for call in calls)
    return token_count * BERT_FLOPS_PER_TOKEN / report.attack_seconds / 1e9


def _measure_peak_gflops(dtype: torch.dtype) -> float:
    rows, weight = torch.randn(1024, 768).to(dtype), torch.randn(3072, 768).to(dtype)
    multiply = partial(onednn.compute_linear, rows, onednn.reorder_weight(weight))
    return 2 * 1024 * 768 * 3072 / (min(timeit.repeat(multiply, number=10)) / 10) / 1e9


def measure_overhead(data_directory: Path) -> Iterator[Row]:
    """Measure the fraction of a TextCNN search that is spent outside the network."""
    for dataset in TEXT_DATASETS:
        victim = load_victim(train_textcnn(data_directory, dataset))
        for attack in ("auto", Isma()):
            threat = create_word_threat(dataset)  # a new threat has an empty cache
            with record_search_calls(type(victim), "classify") as calls:
                report = robustify.evaluate(
                    victim, data_directory / dataset, threat=threat, attack=attack, samples=128
                )
            yield {
                "data": dataset,
                "attack": getattr(attack, "name", attack),
                "queries per second": count_queries(report) / report.attack_seconds,
                "overhead": 1 - sum(call.seconds for call in calls) / report.attack_seconds,
            }


def measure_startup(_data_directory: Path) -> Iterator[Row]:
    """Time `--help`, a configuration error, and loading each cached lexicon."""
    yield {"case": "--help", **measure_process("train.py", "--help")}
    yield {"case": "config error", **measure_process("train.py", "attack=isma", "victim=vit")}
    for language, text in (("zh", "味道很好"), ("en", "a good film")):
        program = (
            "import time; from robustify.threats.text.words import WordThreat; "
            f"start_time = time.perf_counter(); WordThreat(language={language!r}).space({text!r}); "
            "print(time.perf_counter() - start_time)"
        )
        subprocess.check_output([sys.executable, "-c", program])  # warms the cache
        seconds = float(subprocess.check_output([sys.executable, "-c", program]))
        yield {"case": f"{language} lexicon", "seconds": seconds}


def measure_gate(data_directory: Path) -> Iterator[Row]:
    """Time a gate on 200 SST-2 rows."""
    settings = "threat=words eval.samples=200 gate.min_robust_accuracy=0.1"
    yield measure_evaluation_process(SST2_MODEL, data_directory / "sst2", settings)


def measure_scaling(data_directory: Path) -> Iterator[Row]:
    """Measure how time and memory scale with the row count and the text length."""
    models = {
        "waimai": train_textcnn(data_directory, "waimai"),
        "cifar10": train_cifar_cnn(data_directory),
    }
    for dataset, model in models.items():
        for sample_count in (100, 1000):
            threat = "words" if dataset in TEXT_DATASETS else "linf"
            settings = f"threat={threat} eval.samples={sample_count}"
            row = measure_evaluation_process(model, data_directory / dataset, settings)
            yield {"data": dataset, "samples": sample_count, **row}
    words = " ".join(pd.read_csv(data_directory / "imdb/test.csv")["text"]).split()
    text, victim = " ".join(words[:5000]), load_victim(SST2_MODEL)
    rows = [(text, *predict_labels(victim, [text]))]
    report = robustify.evaluate(victim, rows, threat=create_word_threat("imdb"))
    query_count = count_queries(report)
    yield {"data": "5,000 words", "attack_seconds": report.attack_seconds, "queries": query_count}


def measure_attacks(data_directory: Path) -> Iterator[Row]:
    """Measure each attack's milliseconds per query, through the command line and the API."""
    workloads: list[tuple[str, Path | str, str, int, int]] = [
        ("imagenet_sample/labels.csv", VIT_MODEL, "image", 2, 24),
        ("cifar10", train_cifar_cnn(data_directory), "image", 16, 600),
        *((name, train_textcnn(data_directory, name), "text", 16, 100) for name in TEXT_DATASETS),
    ]
    with config_groups.open_config_groups():
        compatibilities = {
            attack: config_groups.get_compatibility("attack", attack)
            for attack in config_groups.list_options("attack")
        }
    for dataset, model, modality, sample_count, query_budget in workloads:
        for attack, compatibility in compatibilities.items():
            if (
                attack == "replay"
                or (attack != "auto" and compatibility.get("modality") != modality)
                or (attack in CHINESE_ONLY_ATTACKS and dataset in ENGLISH_DATASETS)
                or (attack.startswith("pna") and model != VIT_MODEL)
            ):
                continue
            queries = max(query_budget, ZOO_QUERIES_PER_STEP) if attack == "zoo" else query_budget
            settings = {"attack": attack, "eval.samples": sample_count, "eval.queries": queries}
            if modality == "text":
                settings["threat"] = compatibility.get("threat", "words")
            row = _time_command_and_api(model, data_directory / dataset, settings)
            yield {"data": dataset, "attack": attack, **row}


def _time_command_and_api(model: Path | str, data_path: Path, settings: dict[str, Any]) -> Row:
    with TemporaryDirectory() as directory:
        overrides = " ".join(f"{key}={value}" for key, value in settings.items())
        command_report = run_command(
            Path(directory), "evaluate", overrides, model=model, data=data_path
        )
    with config_groups.open_config_groups():
        settings = settings | {"model": model, "data.path": data_path}
        config = create_job_config("evaluate", {key: str(value) for key, value in settings.items()})
    victim, corpus = load_victim(model), load_corpus(path=data_path, seed=0)
    api_report = robustify.evaluate(
        victim,
        corpus,
        threat=factories.build_threat(config["threat"], corpus, victim),
        attack=factories.build_attack(config, victim) or "auto",
        **config["eval"],
    )
    query_count = max(count_queries(command_report), 1)
    return {
        "queries": query_count,
        "command": 1000 * command_report.attack_seconds / query_count,
        "API": 1000 * api_report.attack_seconds / query_count,
    }


def measure_stages(data_directory: Path) -> Iterator[Row]:
    """Time loading the data, writing a report, and a clean and an adversarial training step."""
    workloads: list[tuple[str, Path | str, str]] = [
        *((name, train_textcnn(data_directory, name), "isma") for name in TEXT_DATASETS),
        ("cifar10", train_cifar_cnn(data_directory), "fgsm"),
        ("imagenet_sample/labels.csv", VIT_MODEL, "fgsm"),
    ]
    for dataset, model, attack in workloads:
        data_path = data_directory / dataset
        _, loading_seconds = time_call(load_corpus, path=data_path, seed=0)
        is_text = dataset in TEXT_DATASETS
        threat = create_word_threat(dataset) if is_text else None
        with TemporaryDirectory() as directory:
            report = robustify.evaluate(
                model, data_path, threat=threat, samples=8, queries=8, output=directory
            )
            _, writing_seconds = time_call(write_report, report, Path(directory))
        overrides: dict[str, Any] = {"model": model, "data": data_path}
        if is_text:
            overrides["threat"] = "words"
        elif model == VIT_MODEL:  # the ImageNet sample has one image per class, too few to train on
            cifar_path = data_directory / "cifar10"
            overrides = {"victim": "vit", "victim.image_size": 224, "data": cifar_path}
        yield {
            "data": dataset,
            "model": str(model)[-24:],
            "attack": attack,
            "loading": loading_seconds,
            "report": writing_seconds,
            "clean step": _time_training_step("none", overrides),
            "adversarial step": _time_training_step(attack, overrides),
        }


def measure_steps(data_directory: Path) -> Iterator[Row]:
    """Compare a transformer's adversarial and clean training steps under `threat=words`."""
    settings = (
        f"attack=none threat=words victim=bert training.warmup_epochs=0 {TRAINING_ONLY_SETTINGS}"
    )
    directory = OUTPUT_DIRECTORY / "bert"
    run_command(
        directory, "train", f"{settings} trainer.max_steps=60", data=data_directory / "waimai"
    )
    workloads = [(directory / "model", "waimai", "isma"), (SST2_MODEL, "sst2", "hotflip")]
    for model, dataset, attack in workloads:
        overrides = {"model": model, "data": data_directory / dataset, "threat": "words"}
        clean_seconds = _time_training_step("none", overrides, step_count=21)
        adversarial_seconds = _time_training_step(attack, overrides, step_count=21)
        yield {
            "data": dataset,
            "attack": attack,
            "clean step": clean_seconds,
            "adversarial step": adversarial_seconds,
            "ratio": adversarial_seconds / clean_seconds,
        }


def _time_training_step(attack: str, overrides: dict[str, Any], step_count: int = 6) -> float:
    """Return the median interval between steps, and skip the untimed passes over whole splits."""
    end_times: list[float] = []

    def record_end_time(*_: Any) -> None:
        end_times.append(time.perf_counter())

    def create_constant_mask(_victim: Victim, split: Split, _distributed: Any) -> np.ndarray:
        return np.ones(len(split), dtype=bool)

    settings = f"attack={attack} trainer.max_steps={step_count} training.warmup_epochs=0"
    with (
        TemporaryDirectory() as directory,
        patch.object(Classifier, "on_train_batch_end", record_end_time),
        patch("robustify.training.hardening.compute_correct_mask", create_constant_mask),
        patch("robustify.training.validation_metrics.compute_correct_mask", create_constant_mask),
    ):
        run_command(Path(directory), "train", f"{settings} {TRAINING_ONLY_SETTINGS}", **overrides)
    return float(np.median(np.diff(end_times)))


BENCHMARKS = {
    "throughput": measure_throughput,
    "overhead": measure_overhead,
    "startup": measure_startup,
    "gate": measure_gate,
    "scaling": measure_scaling,
    "attacks": measure_attacks,
    "stages": measure_stages,
    "steps": measure_steps,
}


if __name__ == "__main__":
    run_experiments(__doc__, BENCHMARKS)
