"""Construction and execution of the Lightning `Trainer` for one training phase."""

import inspect
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from robustify.errors import UsageError
from robustify.runtime.distributed import DistributedContext
from robustify.training.batch_loader import BatchLoader
from robustify.training.module import Classifier
from robustify.training.resuming import StreamingCheckpointIO

SUPPORTED_PRECISIONS = ("32", "32-true", "16", "16-mixed", "bf16", "bf16-mixed")
"""The values of `trainer.precision` that keep the weights in float32."""

type ProgressCallback = Callable[[str, int, int], None]
"""A function of the phase name, the completed steps and the total steps."""


def create_trainer(
    options: dict[str, Any], distributed: DistributedContext, callbacks: Sequence[Callback] = ()
) -> Trainer:
    """Create a `Trainer` for processes that are already running.

    Args:
        options: `Trainer` arguments: the `trainer.*` configuration group.
        distributed: The process group.
        callbacks: Callbacks that run after any in `options`.

    Returns:
        The trainer, with Lightning's own checkpointing disabled.

    Raises:
        UsageError: An option is unknown or invalid, or training has no finite number of steps.
    """
    if unknown_names := options.keys() - inspect.signature(Trainer).parameters.keys():
        raise UsageError(f"Lightning's Trainer has no option {', '.join(sorted(unknown_names))}.")
    if (precision := str(options.get("precision") or 32)) not in SUPPORTED_PRECISIONS:
        raise UsageError(
            f"trainer.precision={precision} is not supported, because attacks and verdicts require "
            "float32 weights. Use bf16-mixed, 16-mixed or 32."
        )
    is_distributed = distributed.world_size > 1
    defaults = {
        "strategy": "ddp_find_unused_parameters_true" if is_distributed else "auto",
        # An explicit environment prevents Lightning from launching or detecting other processes.
        "plugins": [
            StreamingCheckpointIO(),
            TorchElasticEnvironment() if is_distributed else LightningEnvironment(),
        ],
        "use_distributed_sampler": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        # In a log file, the progress bar writes every update, or none until the phase ends.
        "enable_progress_bar": sys.stdout.isatty(),
    }
    try:
        all_callbacks = [*(options.get("callbacks") or ()), *callbacks]
        trainer = Trainer(**defaults | options | {"callbacks": all_callbacks})  # type: ignore[arg-type]
    except (ValueError, TypeError, MisconfigurationException) as error:
        raise UsageError(f"Lightning rejected the trainer settings: {error}") from error
    max_epochs = -1 if trainer.max_epochs is None else trainer.max_epochs
    is_unbounded = max_epochs < 0 and trainer.max_steps < 0
    if is_unbounded or 0 in (max_epochs, trainer.max_steps, trainer.limit_train_batches):
        raise UsageError(
            "The learning rate schedule requires a positive, finite number of steps; got "
            f"trainer.max_epochs={max_epochs}, trainer.max_steps={trainer.max_steps} and "
            f"trainer.limit_train_batches={trainer.limit_train_batches}. "
            "Set trainer.max_epochs or trainer.max_steps above 0."
        )
    return trainer


def fit_classifier(
    trainer: Trainer, classifier: Classifier, loader: BatchLoader, checkpoint_path: Path | None
) -> None:
    """Run `trainer.fit`, and restore the global random state and the victim's device afterwards.

    Args:
        trainer: The result of `create_trainer`.
        classifier: The module, whose victim is left in eval mode without gradients.
        loader: The training batches.
        checkpoint_path: A checkpoint to resume from, or None.

    Raises:
        SystemExit: The process received SIGTERM. The exit status is 143.
    """
    victim = classifier.victim
    original_device, training_device = victim.device, trainer.strategy.root_device
    cuda_devices = [training_device] if training_device.type == "cuda" else []
    # Lightning's SIGTERMException exits with status 0, and is not raised after the last step.
    with torch.random.fork_rng(cuda_devices), suppress(SIGTERMException):
        trainer.fit(classifier, loader, ckpt_path=checkpoint_path, weights_only=True)
    if trainer.interrupted or trainer.received_sigterm:
        raise SystemExit(128 + signal.SIGTERM)
    victim.untrained &= trainer.global_step == 0
    victim.zero_grad()
    victim.eval().to(original_device)  # Lightning moves it to the CPU
    loader.distributed.broadcast_buffers(victim)


class BatchSeeding(Callback):
    """Seed dropout for each batch, so that a resumed run samples the same masks."""

    def __init__(self, loader: BatchLoader) -> None:
        self.loader = loader

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        seed = self.loader.compute_batch_seed(self.loader.next_batch_index - 1)
        # torch.manual_seed would also reseed devices that `fit_classifier` does not restore.
        torch.default_generator.manual_seed(seed)
        if pl_module.device.type == "cuda":
            torch.cuda.default_generators[pl_module.device.index].manual_seed(seed)


class ProgressReporting(Callback):
    """Call `on_progress` after each batch."""

    def __init__(self, phase: str, on_progress: ProgressCallback) -> None:
        self.phase = phase
        self.on_progress = on_progress

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.on_progress(self.phase, trainer.global_step, int(trainer.estimated_stepping_batches))
