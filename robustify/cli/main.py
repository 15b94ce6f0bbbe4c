"""The entry point of `robustify train` and `robustify evaluate`."""

import gc
import os
import signal
import sys
from typing import Any, NoReturn

from omegaconf import OmegaConf

from robustify.cli import config_groups
from robustify.cli.arguments import CommandLine
from robustify.cli.config import create_job_config
from robustify.cli.exit_status import ExitStatus, report_usage_error
from robustify.cli.launching import Terminated, launch_jobs, withdraw_previous_pass
from robustify.errors import UsageError

USAGE = """\
robustify train [key=value ...]      harden a classifier, then evaluate it
robustify evaluate [key=value ...]   evaluate a classifier

  robustify train attack=isma victim=bert
  robustify train attack=isma model=./my-bert data.path=reviews.csv
  robustify evaluate model=./my-bert data.path=test.csv gate.min_robust_accuracy=0.6
  robustify train -m attack=isma,hotflip seed=1,2

  model=        a directory, a Hugging Face name, timm/NAME, an ONNX file or file.py:function
  data.path=    a file, a directory of splits or of images, or a Hub data set
  eval.samples=, eval.queries=, threat.*, gate.*, trainer.*, precision=, seed=, output=

  A stopped run resumes when its command is run again with the same output=.

  -m                 run every combination of comma-separated values
  --cfg job          print every setting and exit
  --config-dir DIR   also search DIR for options and experiment files

Exit status: 0 pass or unset, 3 fail or inconclusive, 1 or 2 error, 143 terminated.
"""


def main(arguments: list[str] | None = None) -> NoReturn:
    """Configure the process, run the command line `arguments` (default: `sys.argv`) and exit."""
    # Huge pages avoid most of torch's page faults, which take a fifth of a CPU training step.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    gc.set_threshold(50_000)  # searches allocate many small objects and few reference cycles
    signal.signal(signal.SIGTERM, _raise_termination)
    try:
        status = run_command_line(sys.argv[1:] if arguments is None else arguments)
    except Terminated:
        status = ExitStatus.TERMINATED
    except KeyboardInterrupt:
        status = ExitStatus.INTERRUPTED
    sys.exit(int(status))


def run_command_line(arguments: list[str]) -> int:
    """Run a command line in this process, and return its exit status."""
    command = arguments[0] if arguments else ""
    command_line = CommandLine.parse(arguments[1:])
    requests_help = command_line.requests_help or command in ("-h", "--help")
    try:
        if not requests_help and not command_line.requests_config:
            withdraw_previous_pass(command, command_line)
        with config_groups.open_config_groups(command_line.config_directory):
            if requests_help or command not in ("train", "evaluate"):
                _print_usage()
                return ExitStatus.SUCCESS if requests_help else ExitStatus.USAGE_ERROR
            if command_line.requests_config:
                configs = [create_job_config(command, job) for job in command_line.expand_jobs()]
                print("---\n".join(map(OmegaConf.to_yaml, configs)))
                return ExitStatus.SUCCESS
            return launch_jobs(command, command_line, arguments, main)
    except UsageError as error:
        return report_usage_error(error)


def _print_usage() -> None:
    print(USAGE)
    for group in config_groups.TRAINING_GROUPS:
        print(f"{group}= {', '.join(config_groups.list_options(group))}")


def _raise_termination(*_: Any) -> NoReturn:
    raise Terminated
