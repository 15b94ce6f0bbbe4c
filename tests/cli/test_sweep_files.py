"""The files in conf/sweep, run through the command line that W&B's agent builds from them."""

from pathlib import Path

import pytest
import yaml
from wandb.sdk.launch.sweeps.utils import create_sweep_command, create_sweep_command_args

from robustify import read_report
from robustify.cli.main import run_command_line
from robustify.jobs.defaults import CONFIG_DIRECTORY
from tests.wandb_files import read_history

SWEEP_FILES = sorted(CONFIG_DIRECTORY.glob("sweep/*.yaml"))
SHORT_SETTINGS = (
    "data.train_rows=40 data.validation_rows=10 eval.samples=4 eval.queries=6 trainer.max_steps=1"
)


@pytest.mark.parametrize("path", SWEEP_FILES, ids=lambda path: path.stem)
def test_agent_command_runs_and_logs_sweep_metric(path, monkeypatch):
    sweep = yaml.safe_load(path.read_text())
    parameters = {
        key: spec["values"][-1] if "values" in spec else spec["max"] / 300
        for key, spec in sweep["parameters"].items()
    }
    agent_arguments = {key: {"value": value} for key, value in parameters.items()}
    macros = create_sweep_command_args({"args": agent_arguments})
    command = [
        argument
        for item in create_sweep_command(sweep["command"])
        for argument in (macros.get(item[2:-1], []) if item.startswith("${") else [item])
    ]
    assert command[0] == "robustify"
    monkeypatch.setenv("WANDB_SWEEP_ID", "local")
    monkeypatch.setenv("WANDB_RUN_ID", "trial")
    assert run_command_line([*command[1:], *SHORT_SETTINGS.split(), "output=run"]) == 0
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    for key, value in parameters.items():
        section, _, name = key.rpartition(".")
        assert config[section or "choices"][name] == value
    assert any(sweep["metric"]["name"] in row for row in read_history(Path("run")))
    assert list(Path("run/wandb").glob("offline-run-*-trial"))


def test_failed_gate_is_not_a_crash_under_agent(run_command, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "local")
    assert run_command("evaluate", "attack=none", "gate.min_clean_accuracy=0.99") == 0
    assert read_report("run").gate.verdict == "fail"
    assert run_command("evaluate", "attack=typo") == 2
