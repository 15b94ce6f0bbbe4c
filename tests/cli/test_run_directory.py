"""Locking of the output directory, archiving of previous runs, and write failures."""

import errno
import os
import shutil
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest
import torch

import robustify
from robustify import read_report
from robustify.jobs.disk_errors import DiskFullError, translate_disk_errors
from robustify.jobs.manifest import MANIFEST_FILE
from robustify.jobs.run_directory import RunDirectory
from tests import tiny

PASSING_SETTINGS = ("attack=none", "gate.min_clean_accuracy=0.1")
SHORT_TRAINING = ("trainer.max_steps=1", "eval.samples=4", "eval.queries=4", "attack=none")


def read_files(directory):
    paths = (path for path in Path(directory).rglob("[!.]*") if path.is_file())
    return {
        path.relative_to(directory): path.read_bytes()
        for path in paths
        if ".withdrawn" not in path.parts
    }


def write_user_file(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("written by the user")


def test_locked_directory_rejects_command_and_api_call(run_command, toy_bert, capsys):
    with RunDirectory(Path("run"), "evaluate").lock():
        assert run_command("evaluate", *PASSING_SETTINGS) == 2
        assert "in use by another run" in capsys.readouterr().err
        assert run_command("evaluate", "-m", "seed=1,2", *PASSING_SETTINGS) == 2
        with pytest.raises(robustify.UsageError, match="in use by another run"):
            robustify.evaluate(toy_bert, tiny.create_reviews(4), output="run")
    assert run_command("evaluate", *PASSING_SETTINGS) == 0


def test_directory_stays_locked_during_evaluation(run_command):
    statuses = []

    def predict(texts):
        if not statuses:
            statuses.append(run_command("evaluate", *PASSING_SETTINGS))
        return [[0.0, 2.0 if "good" in text else -2.0] for text in texts]

    robustify.evaluate(predict, tiny.create_reviews(4), attack=None, output="run")
    assert statuses == [2]


@pytest.mark.parametrize("setting", ["attack=typo", "model=./missing", "eval.queries=0"])
def test_invalid_command_changes_no_file(run_command, setting):
    assert run_command("evaluate", "attack=none") == 0
    files = read_files("run")
    assert run_command("train", setting) == 2
    assert read_files("run") == files


@pytest.mark.parametrize("arguments", ["gate.min_robust_accuracy 0.9", "data.path=missing.csv"])
def test_invalid_command_invalidates_previous_pass_without_moving_files(run_command, arguments):
    assert run_command("evaluate", *PASSING_SETTINGS) == 0
    files = read_files("run")
    assert run_command("evaluate", *arguments.split()) == 2
    assert read_files("run").keys() == files.keys()
    assert read_report("run").gate.verdict == "inconclusive"
    assert ElementTree.parse("run/junit.xml").find(".//failure") is not None
    assert "withdrawn" in Path("run/summary.md").read_text()
    assert run_command("evaluate", *PASSING_SETTINGS) == 0
    assert read_files("run/earlier") == files


@pytest.mark.parametrize("arguments", ["-m seed=1,2 --config-dir missing", "model=./missing"])
def test_invalid_command_invalidates_passes_of_multirun(run_command, arguments):
    assert run_command("evaluate", "-m", "seed=1,2", *PASSING_SETTINGS) == 0
    assert run_command("evaluate", *arguments.split()) == 2
    assert {read_report(f"run/{index}").gate.verdict for index in (0, 1)} == {"inconclusive"}
    assert "withdrawn" in Path("run/sweep.md").read_text()
    assert run_command("evaluate", "-m", "seed=1", *PASSING_SETTINGS) == 0
    assert not Path("run/1/report.json").exists()
    assert {read_report(f"run/{index}/earlier").gate.verdict for index in (0, 1)} == {"pass"}
    assert "withdrawn" not in Path("run/earlier/sweep.md").read_text()


@pytest.mark.parametrize("name", ["examples.jsonl", "config.yaml", "junit.xml", "images/cat.png"])
@pytest.mark.parametrize("has_earlier_run", [False, True])
def test_user_file_is_never_moved_or_replaced(run_command, capsys, name, has_earlier_run):
    if has_earlier_run:
        assert run_command("evaluate", *PASSING_SETTINGS) == 0
    write_user_file(f"run/{name}")
    assert run_command("evaluate", *PASSING_SETTINGS) == 2
    assert "not written by robustify" in capsys.readouterr().err
    assert Path("run", name).read_text() == "written by the user"


def test_user_config_in_directory_of_killed_run_is_not_deleted(run_command):
    Path("run").mkdir()
    RunDirectory(
        Path("run"), "evaluate"
    ).prepare_for_run()  # reserves the names, as a killed run did
    write_user_file("run/config.yaml")
    assert run_command("evaluate", *PASSING_SETTINGS) == 0
    assert Path("run/earlier/config.yaml").read_text() == "written by the user"


def test_train_archives_exported_model_but_not_model_of_user(run_command):
    assert run_command("train", *SHORT_TRAINING) == 0
    assert run_command("evaluate", "attack=none") == 0
    assert run_command("train", *SHORT_TRAINING) == 0
    assert Path("run/earlier-2/model/config.json").exists()
    assert run_command("evaluate", "attack=none", "output=other") == 0
    write_user_file("other/model/weights.bin")
    assert run_command("train", *SHORT_TRAINING, "output=other") == 2
    assert Path("other/model/weights.bin").exists()


def test_run_without_manifest_is_recognized_and_archived(run_command):
    assert run_command("evaluate", *PASSING_SETTINGS) == 0
    files = read_files("run")
    Path("run", MANIFEST_FILE).unlink()
    write_user_file("run/notes.txt")
    assert run_command("evaluate", *PASSING_SETTINGS) == 0
    assert read_files("run/earlier") == files


def test_run_does_not_move_or_modify_its_own_inputs(run_command, bert_directory):
    assert run_command("evaluate", "gate.min_robust_accuracy=0.01") == 0
    files = read_files("run")
    assert run_command("evaluate", "gate.baseline=run/report.json") == 2
    assert read_files("run") == files
    assert run_command("evaluate", "-m", "seed=1,2", "attack=none") == 0
    shutil.copytree(bert_directory, "run/1/model")
    assert run_command("train", "-m", f"model={bert_directory},run/1/model", *SHORT_TRAINING) == 2
    assert Path("run/1/model").is_dir()


def test_full_disk_is_reported_in_one_line(run_command, monkeypatch, capsys):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("robustify.jobs.runner.write_report", raise_disk_full)
        assert run_command("evaluate", *PASSING_SETTINGS) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: No space left on device")
    assert run_command("evaluate", *PASSING_SETTINGS) == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_torch_error_on_full_disk_is_translated():
    with pytest.raises(DiskFullError), translate_disk_errors(None):
        torch.save(torch.zeros(100_000), "/dev/full")
