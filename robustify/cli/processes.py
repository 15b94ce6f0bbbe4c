"""Distributed jobs, whose processes are started by robustify, by torchrun or by SLURM's srun."""

import gc
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from robustify.errors import UsageError
from robustify.jobs.defaults import Config

PROCESS_GROUP_TIMEOUT = timedelta(days=1)
"""The timeout of collective operations, which block until every rank's attacks finish."""
_STORE_PATH_VARIABLE = "ROBUSTIFY_RENDEZVOUS"
_INTERACTIVE_JOB_NAMES = ("interactive", "bash", "sh", "zsh", "fish", "csh", "tcsh", "ksh")

type EntryPoint = Callable[[list[str]], None]


def get_world_size() -> int:
    """Return the number of processes that a launcher has started on this command."""
    if "RANK" in os.environ and os.environ.get("WORLD_SIZE"):
        return int(os.environ["WORLD_SIZE"])
    if "SLURM_STEP_NUM_TASKS" not in os.environ or _is_interactive_slurm_shell():
        return 1
    return int(os.environ["SLURM_STEP_NUM_TASKS"])


def is_rank_zero() -> bool:
    rank = os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0"))
    return get_world_size() == 1 or int(rank) == 0


def get_requested_process_count(trainer: Config) -> int:
    """Return the number of processes to start on this machine if no launcher has started any."""
    if trainer.get("num_nodes", 1) != 1:
        raise UsageError(
            f"trainer.num_nodes={trainer['num_nodes']} needs a launcher. Use torchrun or srun."
        )
    if trainer["devices"] in ("auto", -1):
        import torch

        return max(torch.cuda.device_count(), 1) if _is_cuda_selected(trainer) else 1
    from robustify.validation import PositiveInt, validate_value  # too slow to import for --help

    try:
        return validate_value("trainer.devices", trainer["devices"], PositiveInt)
    except UsageError as error:
        remedy = "Use a number of processes or auto, and select GPUs with CUDA_VISIBLE_DEVICES."
        raise UsageError(f"{error} {remedy}") from None


def get_placement_options(trainer: Config) -> Config:
    """Return the options that describe the running processes to Lightning's `Trainer`."""
    world_size = get_world_size()
    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", world_size)) if world_size > 1 else 1
    return {
        "accelerator": "cuda" if _is_cuda_selected(trainer) else "cpu",
        "devices": local_world_size,
        "num_nodes": world_size // local_world_size,
    }


def join_process_group(trainer: Config) -> None:
    """Connect this process to the others that the launcher started."""
    import torch

    if "RANK" not in os.environ:
        os.environ |= _read_slurm_variables()
    if is_cuda := _is_cuda_selected(trainer):
        local_rank, gpu_count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if local_rank >= gpu_count:
            raise UsageError(
                f"LOCAL_RANK={local_rank} has no GPU, because there are only {gpu_count}. "
                f"Set trainer.devices={gpu_count}."
            )
        torch.cuda.set_device(local_rank)
    # A store instead of a file:// URL, in which torch does not decode percent-encoded characters.
    store_path, world_size = os.environ.get(_STORE_PATH_VARIABLE), get_world_size()
    torch.distributed.init_process_group(
        "nccl" if is_cuda else "gloo",
        timeout=PROCESS_GROUP_TIMEOUT,
        world_size=world_size,
        rank=int(os.environ["RANK"]),
        store=torch.distributed.FileStore(store_path, world_size) if store_path else None,
    )
    if not is_rank_zero():
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115


def leave_process_group() -> None:
    """Destroy the process group, which can abort the process if left to interpreter shutdown."""
    import torch

    torch.distributed.barrier()
    gc.collect()  # a finished trainer holds the group in a reference cycle
    torch.distributed.destroy_process_group()


def spawn_processes(entry_point: EntryPoint, arguments: list[str], world_size: int) -> int:
    """Run `entry_point(arguments)` in `world_size` processes; return the first nonzero status."""
    from torch import multiprocessing

    with TemporaryDirectory() as store_directory:
        variables = {
            "WORLD_SIZE": str(world_size),
            _STORE_PATH_VARIABLE: str(Path(store_directory, "rendezvous")),
        }
        spawn_context = multiprocessing.spawn(
            _run_rank, (entry_point, arguments, variables), world_size, join=False
        )
        try:
            while not spawn_context.join(grace_period=10):
                pass
        except multiprocessing.ProcessExitedException as error:
            return error.exit_code if error.exit_code > 0 else 128 - error.exit_code
        except multiprocessing.ProcessRaisedException as error:
            print(error, file=sys.stderr)
            return 1
        finally:
            for process in spawn_context.processes:
                process.terminate()  # SIGTERM lets the process save a checkpoint
            for process in spawn_context.processes:
                process.join()
    return 0


def _run_rank(
    rank: int, entry_point: EntryPoint, arguments: list[str], variables: dict[str, str]
) -> None:
    import torch

    os.environ |= variables | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
    torch.set_num_threads(max(torch.get_num_threads() // get_world_size(), 1))
    entry_point(arguments)


def _is_cuda_selected(trainer: Config) -> bool:
    from robustify.jobs.environment import select_device_type

    return select_device_type(trainer["accelerator"]) == "cuda"


def _is_interactive_slurm_shell() -> bool:
    """Return whether the command was typed in a shell such as `srun -n4 --pty bash`.

    The shell inherits the step's variables, but no other task runs the command. Lightning checks
    the job name alone, which would also match `srun robustify` inside an interactive allocation.
    """
    if os.environ.get("SLURM_TASK_PID") == str(os.getpid()):
        return False
    job_name = Path(os.environ.get("SLURM_JOB_NAME", "")).name
    return job_name in _INTERACTIVE_JOB_NAMES or "SLURM_PTY_PORT" in os.environ


def _read_slurm_variables() -> dict[str, str]:
    """Return SLURM's description of this task as the variables that torchrun would set."""
    from pytorch_lightning.plugins.environments import SLURMEnvironment

    slurm = SLURMEnvironment(auto_requeue=False)
    variables = {
        "RANK": slurm.global_rank(),
        "LOCAL_RANK": slurm.local_rank(),
        "GROUP_RANK": slurm.node_rank(),
        "WORLD_SIZE": get_world_size(),
        "LOCAL_WORLD_SIZE": get_world_size() // int(os.environ["SLURM_STEP_NUM_NODES"]),
        "MASTER_ADDR": slurm.main_address,
        "MASTER_PORT": slurm.main_port,
    }
    return {name: str(value) for name, value in variables.items()}
