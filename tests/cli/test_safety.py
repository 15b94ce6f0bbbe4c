"""Loading a model runs none of its code, and a run on local files opens no connection."""

import json
import shutil
import socket
from pathlib import Path

import pytest
import torch

from robustify.cli.main import run_command_line
from tests import tiny_images

MARKER_FILE = Path("code_was_executed")


class MarkerPayload:
    """Creates `MARKER_FILE` when it is unpickled."""

    def __reduce__(self):
        return MARKER_FILE.touch, ()


@pytest.fixture
def connection_attempts(monkeypatch):
    """The addresses of all attempted lookups and connections, each of which fails."""
    addresses = []

    def reject_connection(*address, **_):
        addresses.append(address)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", reject_connection)
    monkeypatch.setattr(socket.socket, "connect", reject_connection)
    return addresses


@pytest.mark.parametrize("library", ["transformers", "timm"])
def test_pickled_weights_run_no_code(toy_settings, bert_directory, library, capsys):
    if library == "timm":
        tiny_images.create_vit().save(Path("model"))
    else:
        shutil.copytree(bert_directory, "model")
    Path("model/model.safetensors").unlink()
    torch.save({"weight": MarkerPayload()}, "model/pytorch_model.bin")
    settings = ["data=digits"] if library == "timm" else toy_settings
    assert run_command_line(["evaluate", *settings, "model=model"]) == 2
    assert "load" in capsys.readouterr().err
    assert not MARKER_FILE.exists()


def test_code_in_model_directory_is_not_run(run_command, bert_directory, monkeypatch):
    shutil.copytree(bert_directory, "model")
    Path("model/custom.py").write_text(f"open('{MARKER_FILE}', 'w')")
    config = json.loads(Path("model/config.json").read_text())
    classes = {"AutoConfig": "custom.Config", "AutoModelForSequenceClassification": "custom.Model"}
    config |= {"model_type": "custom", "auto_map": classes}
    Path("model/config.json").write_text(json.dumps(config))
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    assert run_command("evaluate", "model=model") == 2
    assert not MARKER_FILE.exists()


def test_training_on_local_files_opens_no_connection(run_command, connection_attempts):
    assert run_command("train", "trainer.max_steps=1", "eval.samples=4", "eval.queries=6") == 0
    assert not connection_attempts


def test_cached_model_is_evaluated_without_network(
    run_command, bert_directory, monkeypatch, connection_attempts
):
    commit, repository = "0" * 40, Path("cache/models--someone--toy")
    shutil.copytree(bert_directory, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("cache").absolute()))
    assert run_command("evaluate", "model=someone/toy", "attack=none") == 0
    assert len(connection_attempts) <= 2  # one probe, and no retries for each file
