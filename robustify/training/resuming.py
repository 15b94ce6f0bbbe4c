"""Periodic checkpoints from which interrupted training resumes."""

import signal
import time
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from robustify.training.batch_loader import BatchLoader
from robustify.training.state_files import save_state_file

MIN_CHECKPOINT_INTERVAL_SECONDS = 5.0
"""The minimum interval between checkpoints."""
MAX_CHECKPOINT_TIME_FRACTION = 0.02
"""The maximum fraction of time spent on saving, which lengthens the interval for large models."""


class StreamingCheckpointIO(TorchCheckpointIO):
    """Write directly to disk. Lightning's writer buffers the checkpoint: 1.6 GB for BERT."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        save_state_file(checkpoint, Path(path))


class PeriodicCheckpoint(Callback):
    """Save periodically, and defer SIGTERM and SIGINT until the current step is saved.

    Args:
        path: The checkpoint file.
        loader: The training loader, whose position the checkpoint stores.
    """

    def __init__(self, path: Path, loader: BatchLoader) -> None:
        self.path = path
        self.loader = loader
        self._previous_handlers: dict[int, Any] = {}
        self._pending_signal: int | None = None

    # Lightning does not restore a loader's own state once a scheduler has requested its length.
    def state_dict(self) -> dict[str, int]:
        return {"next_batch_index": self.loader.next_batch_index}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.loader.next_batch_index = state["next_batch_index"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._next_save_time = time.monotonic() + MIN_CHECKPOINT_INTERVAL_SECONDS
        self._last_step = trainer.global_step
        if current_thread() is main_thread():
            for signal_number in (signal.SIGTERM, signal.SIGINT):
                self._previous_handlers[signal_number] = signal.signal(
                    signal_number, self._defer_signal
                )

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._last_step == trainer.global_step:  # gradients are still being accumulated
            return
        self._last_step = trainer.global_step
        start_time, is_interrupted = time.monotonic(), self._pending_signal is not None
        is_due = is_interrupted or start_time > self._next_save_time
        if trainer.strategy.reduce_boolean_decision(is_due, all=False):
            trainer.save_checkpoint(self.path)
            end_time = time.monotonic()
            interval = max(
                MIN_CHECKPOINT_INTERVAL_SECONDS,
                (end_time - start_time) / MAX_CHECKPOINT_TIME_FRACTION,
            )
            self._next_save_time = end_time + interval
        if is_interrupted:
            self._restore_signal_handling()

    def on_train_end(self, *_: Any) -> None:
        self._restore_signal_handling()

    def on_exception(self, *_: Any) -> None:
        self._pending_signal = None
        self._restore_signal_handling()

    def _defer_signal(self, signal_number: int, _frame: Any) -> None:
        is_second_sigint = self._pending_signal == signal_number == signal.SIGINT
        self._pending_signal = signal_number
        if is_second_sigint:
            self._restore_signal_handling()

    def _restore_signal_handling(self) -> None:
        """Reinstall the previous handlers, and raise the pending signal if there is one."""
        while self._previous_handlers:
            signal.signal(*self._previous_handlers.popitem())
        signal_number, self._pending_signal = self._pending_signal, None
        if signal_number:
            signal.raise_signal(signal_number)
