"""Jobs in two CPU processes, compared with single-process jobs."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from robustify import read_examples, read_report
from robustify.cli import processes
from robustify.cli.main import run_command_line
from tests import tiny

PROJECT_ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 300
# Every spawned process imports this module. Rank zero terminates the launcher in its fifth step.
TERMINATING_SITECUSTOMIZE = """
import os, signal, sys

if "--multiprocessing-fork" in sys.orig_argv:
    from robustify.training.callback import AdversarialExamples
    original_hook = AdversarialExamples.on_train_batch_start

    def terminate_launcher(self, trainer, *arguments):
        if trainer.is_global_zero and trainer.global_step == 4:
            os.kill(os.getppid(), signal.SIGTERM)
        original_hook(self, trainer, *arguments)

    AdversarialExamples.on_train_batch_start = terminate_launcher
"""


@pytest.fixture(scope="module")
def textcnn_directory(tmp_path_factory):
    """A native model, so that the processes do not import transformers."""
    directory = tmp_path_factory.mktemp("toy") / "textcnn"
    tiny.fit_victim(tiny.create_native_victim("textcnn")).save(directory)
    return directory


@pytest.fixture
def settings(toy_settings, textcnn_directory):
    overrides = "precision=32 eval.samples=11 eval.queries=40 trainer.accelerator=cpu"
    return [*toy_settings, f"model={textcnn_directory}", *overrides.split()]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def launch_with_robustify(arguments, **variables):
    temporary_directory = Path("临时 files").absolute()  # not ASCII, and with a space
    temporary_directory.mkdir(exist_ok=True)
    environment = os.environ | {"TMPDIR": str(temporary_directory)} | variables
    return [subprocess.Popen([sys.executable, *arguments, "trainer.devices=2"], env=environment)]


def launch_with_torchrun(arguments):
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    return [subprocess.Popen([sys.executable, "-m", "torch.distributed.run", *options, *arguments])]


def launch_with_slurm(arguments):
    variables = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1", "SLURM_NODEID": "0"}
    variables |= {"SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": find_free_port()}
    return [
        subprocess.Popen(
            [sys.executable, *arguments],
            env=os.environ | variables | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
        )
        for rank in "01"
    ]


def wait_for_statuses(launched_processes):
    return [process.wait(TIMEOUT_SECONDS) for process in launched_processes]


@pytest.mark.parametrize(
    ("launch", "expected_statuses"),
    [(launch_with_robustify, [3]), (launch_with_torchrun, [1]), (launch_with_slurm, [3, 0])],
)
def test_distributed_evaluation_equals_single_process(settings, launch, expected_statuses):
    settings = [*settings, "gate.min_robust_accuracy=0.99"]
    assert run_command_line(["evaluate", *settings, "output=single"]) == 3
    assert wait_for_statuses(launch([PROJECT_ROOT / "evaluate.py", *settings])) == expected_statuses
    assert list(read_examples("run")) == list(read_examples("single"))
    assert read_report("run").gate == read_report("single").gate


def test_ddp_training_hardens_one_model_and_resumes_after_sigterm(settings, capfd):
    settings = [*settings, "eval.samples=47"]
    training_settings = "training.batch_size=16 training.validations=1 trainer.max_epochs=6"
    arguments = [PROJECT_ROOT / "train.py", *settings, *training_settings.split()]
    reference_arguments = [*arguments, "output=reference", "logger=wandb"]
    assert wait_for_statuses(launch_with_robustify(reference_arguments)) == [0]
    reference = read_report("reference")
    assert reference.robust_accuracy > reference.before.robust_accuracy
    assert len(list(Path("reference/wandb").glob("offline-run-*"))) == 1
    assert run_command_line(["evaluate", *settings, "model=reference/model", "output=single"]) == 0
    assert list(read_examples("reference")) == list(read_examples("single"))

    Path("hook").mkdir()
    Path("hook/sitecustomize.py").write_text(TERMINATING_SITECUSTOMIZE)
    search_path = os.pathsep.join(["hook", str(PROJECT_ROOT)])
    assert wait_for_statuses(launch_with_robustify(arguments, PYTHONPATH=search_path)) == [143]
    assert wait_for_statuses(launch_with_robustify(arguments)) == [0]
    assert "Resuming" in capfd.readouterr().err
    assert read_report("run").hashes == reference.hashes


@pytest.mark.parametrize(
    ("variables", "expected_world_size"),
    [
        ({"SLURM_JOB_NAME": "train"}, 4),
        ({"SLURM_JOB_NAME": "bash"}, 1),
        ({"SLURM_JOB_NAME": "zsh"}, 1),
        ({"SLURM_JOB_NAME": "interactive"}, 1),
        ({"SLURM_JOB_NAME": "debugging", "SLURM_PTY_PORT": "1234"}, 1),
        ({"SLURM_JOB_NAME": "interactive", "SLURM_TASK_PID": "{pid}"}, 4),
    ],
)
def test_interactive_slurm_shell_runs_one_process(monkeypatch, variables, expected_world_size):
    for name, value in (variables | {"SLURM_STEP_NUM_TASKS": "4"}).items():
        monkeypatch.setenv(name, value.format(pid=os.getpid()))
    assert processes.get_world_size() == expected_world_size
