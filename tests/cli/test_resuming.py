"""Resuming of runs that were stopped by a signal."""

import gc
import re
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
import pytorch_lightning as pl
from safetensors.torch import load_file

from robustify import read_examples, read_report
from robustify.cli.main import main
from robustify.evaluation.cascade import Cascade
from robustify.training.callback import AdversarialExamples
from robustify.victims.base import Victim
from tests import tiny

POOL_SIZE, TEST_ROW_COUNT, STEP_COUNT = 8, 48, 32
TRAINING_SETTINGS = (
    *("precision=32", "eval.samples=8", "eval.queries=20", "training.queries=4"),
    *("training.batch_size=32", "training.validations=1", "trainer.max_epochs=4"),
)
EVALUATE_POOL = (Cascade, "evaluate_examples")
START_BATCH = (AdversarialExamples, "on_train_batch_start")
# Saves a checkpoint after every step, and kills its own process when step 20 starts.
SELF_KILLING_PROGRAM = """
import signal, sys
from robustify.cli.main import main
from robustify.training import resuming
from robustify.training.callback import AdversarialExamples

resuming.MIN_CHECKPOINT_INTERVAL_SECONDS, resuming.MAX_CHECKPOINT_TIME_FRACTION = 0, 1e9
original_hook = AdversarialExamples.on_train_batch_start

def kill_process(self, trainer, *arguments):
    if trainer.global_step == 19:
        signal.raise_signal(signal.SIGKILL)
    original_hook(self, trainer, *arguments)

AdversarialExamples.on_train_batch_start = kill_process
main(sys.argv[1:])
"""
NORMALIZING_MODULE = """
REPLACEMENTS = {replacements}
def predict(texts):
    rows = [[REPLACEMENTS.get(word, word) for word in text.split()] for text in texts]
    flags = [any(word in {positive_words} for word in row) for row in rows]
    return [[float(not is_positive), float(is_positive)] for is_positive in flags]
"""


@pytest.fixture
def run_until_signal(toy_settings, monkeypatch):
    """A function that runs a command in-process, with a signal before one call of a method."""

    def run_main(command, settings, method, *, completed_calls, signal_number=signal.SIGINT):
        original_method, call_indices = getattr(*method), count()

        def raise_signal_once(*arguments):
            if next(call_indices) == completed_calls:
                signal.raise_signal(signal_number)
            return original_method(*arguments)

        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.setattr(*method, raise_signal_once)
            patch.setattr(gc, "set_threshold", lambda *_: None)
            main([command, *toy_settings, *settings])
        assert exit_info.value.code == 128 + signal_number
        assert not Path("run/report.json").exists()

    interrupt_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    termination_handler = signal.getsignal(signal.SIGTERM)
    yield run_main
    signal.signal(signal.SIGINT, interrupt_handler)
    signal.signal(signal.SIGTERM, termination_handler)


@pytest.fixture
def small_pools(monkeypatch):
    monkeypatch.setattr(Victim, "pool_size", POOL_SIZE)


def record_calls(monkeypatch, method):
    calls, original_method = [], getattr(*method)

    def record_call(*arguments, **keywords):
        calls.append(arguments)
        return original_method(*arguments, **keywords)

    monkeypatch.setattr(*method, record_call)
    return calls


def count_examples(pool_calls):
    return sum(len(examples) for _, examples, *_ in pool_calls)


def swap_labels(text):
    return re.sub("negative|positive", lambda match: tiny.CLASSES[match[0] == "negative"], text)


@pytest.mark.usefixtures("small_pools")
def test_interrupted_evaluation_resumes_to_same_results(run_command, run_until_signal, monkeypatch):
    settings = ["precision=32", "eval.queries=30"]
    assert run_command("evaluate", *settings, "output=reference") == 0
    run_until_signal("evaluate", settings, EVALUATE_POOL, completed_calls=3)
    calls = record_calls(monkeypatch, EVALUATE_POOL)
    assert run_command("evaluate", *settings) == 0
    assert count_examples(calls) == TEST_ROW_COUNT - 3 * POOL_SIZE
    assert list(read_examples("run")) == list(read_examples("reference"))
    assert not Path("run/.unfinished").exists()


@pytest.mark.parametrize(
    ("signal_number", "saved_step_count"),
    [(signal.SIGTERM, 12), (signal.SIGINT, 16), (signal.SIGKILL, 19)],  # 16 ends an epoch
)
def test_stopped_training_resumes_to_same_weights(
    run_command,
    run_until_signal,
    toy_settings,
    monkeypatch,
    capsys,
    signal_number,
    saved_step_count,
):
    # With one validation the final weights are exported, not a checkpoint from before the signal.
    settings = [*TRAINING_SETTINGS, *["training.validations=3"] * (signal_number == signal.SIGKILL)]
    calls = record_calls(monkeypatch, START_BATCH)
    assert run_command("train", *settings, "output=reference") == 0
    if signal_number == signal.SIGKILL:
        command = [sys.executable, "-c", SELF_KILLING_PROGRAM, "train", *toy_settings, *settings]
        assert subprocess.run(command, timeout=120).returncode == -signal.SIGKILL
    else:
        options = {"completed_calls": saved_step_count - 1, "signal_number": signal_number}
        run_until_signal("train", settings, START_BATCH, **options)
        assert "output=run" in capsys.readouterr().err
    del calls[STEP_COUNT:]
    assert run_command("train", *settings) == 0
    batches = [batch["inputs"] for *_, batch, _ in calls]
    assert batches[STEP_COUNT:] == batches[saved_step_count:STEP_COUNT]
    actual_weights, expected_weights = (
        load_file(f"{name}/model/model.safetensors") for name in ("run", "reference")
    )
    assert all(
        actual_weights[name].allclose(tensor, atol=1e-6)
        for name, tensor in expected_weights.items()
    )
    assert read_report("run").outcomes == read_report("reference").outcomes


@pytest.mark.usefixtures("small_pools")
@pytest.mark.parametrize(
    "change", ["seed=1", "eval.queries=31", "threat.max_edits=0.5", "model", "tokenizer"]
)
def test_results_under_other_settings_are_not_reused(
    run_command, run_until_signal, toy_bert, monkeypatch, change
):
    settings = ["model=bert", "eval.queries=30"]
    toy_bert.save(Path("bert"))
    run_until_signal("evaluate", settings, EVALUATE_POOL, completed_calls=3)
    if change == "model":
        toy_bert.embedding.weight.data[-1] += 1  # a token that occurs in no clean example
    elif change == "tokenizer":
        toy_bert.tokenizer.add_tokens(["unseen"])
    else:
        settings.append(change)
    toy_bert.save(Path("bert"))
    calls = record_calls(monkeypatch, EVALUATE_POOL)
    assert run_command("evaluate", *settings) == 0
    assert count_examples(calls) == TEST_ROW_COUNT


def test_resumed_multirun_does_not_retrain_finished_jobs(
    run_command, run_until_signal, monkeypatch
):
    settings = ["-m", "seed=1,2", *TRAINING_SETTINGS, "trainer.max_steps=2"]
    # The first job evaluates before training, in validation and after training.
    run_until_signal("train", settings, EVALUATE_POOL, completed_calls=3)
    first_report, fit_calls = read_report("run/0"), record_calls(monkeypatch, (pl.Trainer, "fit"))
    assert run_command("train", *settings) == 0
    assert len(fit_calls) == 1
    assert read_report("run/0").hashes == first_report.hashes
    assert not list(Path("run").rglob(".unfinished"))


@pytest.mark.usefixtures("small_pools")
def test_results_of_function_are_not_reused(run_command, run_until_signal):
    def write_module(replacements):
        source = NORMALIZING_MODULE.format(
            replacements=replacements, positive_words=tiny.SENTIMENT_WORDS[1]
        )
        Path("serving.py").write_text(source)

    settings = ["model=serving.py:predict", "victim.label_names=[negative,positive]"]
    write_module(
        {synonym: word for word in tiny.SENTIMENT_WORDS[1] for synonym in tiny.SYNONYMS[word]}
    )
    run_until_signal("evaluate", settings, EVALUATE_POOL, completed_calls=5)
    write_module({})  # removes the defense without changing any clean example's scores
    assert run_command("evaluate", *settings) == 0
    assert run_command("evaluate", *settings, "output=reference") == 0
    assert read_report("run").outcomes == read_report("reference").outcomes


@pytest.mark.parametrize(
    ("pattern", "edit_text"),
    [
        ("reviews/*.csv", swap_labels),
        ("reviews/train.csv", lambda text: text.replace("film", "FILM")),
        ("bert/config.json", swap_labels),
    ],
    ids=["data labels", "letter case", "model labels"],
)
def test_training_on_other_inputs_is_not_reused(
    run_command,
    run_until_signal,
    bert_directory,
    reviews_directory,
    monkeypatch,
    pattern,
    edit_text,
):
    shutil.copytree(bert_directory, "bert")
    shutil.copytree(reviews_directory, "reviews")
    settings = [*TRAINING_SETTINGS, "model=bert", "data.path=reviews", "trainer.max_steps=1"]
    # The first two calls are the evaluation before training and the validation.
    run_until_signal("train", settings, EVALUATE_POOL, completed_calls=2)
    assert list(Path("run/.unfinished").rglob("train.pt"))
    for path in Path().glob(pattern):
        path.write_text(edit_text(path.read_text()))
    calls = record_calls(monkeypatch, START_BATCH)
    assert run_command("train", *settings) == 0
    assert calls
