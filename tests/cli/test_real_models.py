"""Evaluations of a model from the Hugging Face Hub."""

import math
import os
import socket
import subprocess
import sys
from pathlib import Path

import transformers

from robustify import read_examples
from robustify.cli.main import run_command_line

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SETTINGS = [f"model={DISTILBERT}", "data=english_reviews", "output=run", "logger=none"]


def test_adversarial_examples_respect_edit_budget_and_are_misclassified():
    assert (
        run_command_line(
            ["evaluate", *SETTINGS, "threat=words", "eval.samples=12", "eval.queries=30"]
        )
        == 0
    )
    rows = [row for row in read_examples("run") if row["status"] == "broken"]
    assert rows
    classifier = transformers.pipeline("text-classification", model=DISTILBERT)
    for row in rows:
        word_pairs = list(zip(row["input"].split(), row["adversarial"].split(), strict=True))
        changed_count = sum(original != perturbed for original, perturbed in word_pairs)
        assert 0 < changed_count <= math.ceil(len(word_pairs) / 4)
        prediction = classifier(row["adversarial"])[0]["label"]
        assert classifier.model.config.label2id[prediction] != row["label"]


def test_cached_model_is_evaluated_when_hub_is_unreachable():
    transformers.pipeline("text-classification", model=DISTILBERT)  # populates the cache
    script = Path(__file__).parents[2] / "evaluate.py"
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        environment = os.environ | {"HF_ENDPOINT": endpoint, "NO_PROXY": "*"}
        command = [sys.executable, script, *SETTINGS, "eval.samples=2", "eval.queries=4"]
        subprocess.run(command, env=environment, check=True, timeout=120)
    assert len(list(read_examples("run"))) >= 2
