"""The package as users install it, run outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[2]
PIP_COMMAND = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE_OPTIONS = ["--no-deps", "--no-build-isolation"]
HEADLINE_ARGUMENTS = "train attack=isma victim=bert output=run"
SHORT_SETTINGS = (
    "trainer.max_steps=1 training.batch_size=4 training.max_clean_drop=null "
    "data.train_rows=40 data.validation_rows=4 data.test_rows=4 eval.queries=8 "
    "training.validation_queries=4"
)


def install_package(source):
    """Install `source` into site/, and return the environment in which it is imported."""
    install_command = [*PIP_COMMAND, "install", *OFFLINE_OPTIONS, "--target", "site", source]
    subprocess.run(install_command, check=True)
    environment = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    program = "from robustify.jobs.defaults import CONFIG_DIRECTORY; print(CONFIG_DIRECTORY)"
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert Path(output.strip()).samefile("site/robustify/conf")
    return environment


def test_wheel_runs_shortened_headline_command():
    subprocess.run([*PIP_COMMAND, "wheel", *OFFLINE_OPTIONS, PROJECT_ROOT], check=True)
    environment = install_package(next(Path().glob("*.whl")))
    command = ["site/bin/robustify", *HEADLINE_ARGUMENTS.split(), *SHORT_SETTINGS.split()]
    subprocess.run(command, env=environment, check=True)
    config = json.loads(Path("run/model/config.json").read_text())
    assert (config["vocab_size"], config["id2label"]["1"]) == (21128, "positive")
    assert json.loads(Path("run/report.json").read_text())["before"]


@pytest.mark.skipif(not (PROJECT_ROOT / ".git").exists(), reason="requires a git checkout")
def test_installation_from_git_url_composes_headline_config():
    environment = install_package(f"git+{PROJECT_ROOT.as_uri()}")
    command = ["site/bin/robustify", *HEADLINE_ARGUMENTS.split(), "--cfg", "job"]
    assert "Isma" in subprocess.check_output(command, env=environment, text=True)
