"""Query a victim in eval mode with parameter gradients disabled."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TypeGuard

import torch
from torch import nn

from robustify.runtime.batch_splitting import BatchSplitter
from robustify.runtime.precision import autocast, use_full_float32, uses_bfloat16
from robustify.victims.base import Predictor, Victim


class Oracle:
    """The predictors for one state of a victim's weights.

    Args:
        victim: A victim inside `freeze_module`.
        low_precision: Whether `predict_fast` computes in bfloat16.
    """

    def __init__(self, victim: Victim, low_precision: bool) -> None:
        self.victim = victim
        self.low_precision = low_precision
        self.forward_splitter, self.backward_splitter = BatchSplitter(), BatchSplitter()

    @cached_property
    def predict_float32(self) -> Predictor:
        """The predictor for verdicts, which match the model's at batch size 1."""
        return self.victim.create_reference_predictor(self._batched_predictor)

    @cached_property
    def predict_fast(self) -> Predictor:
        """The predictor for searches."""
        if self.low_precision:
            return self._add_batch_splitting(self.victim.create_predictor(low_precision=True))
        return self._batched_predictor

    def to_float32(self) -> Oracle:
        """Return an oracle for the same weights that also searches in float32."""
        oracle = Oracle(self.victim, low_precision=False)
        oracle._batched_predictor = self._batched_predictor
        return oracle

    def to_batched(self) -> Oracle:
        """Return an oracle whose `predict_float32` is batched, for diagnostics but not verdicts.

        It saves one call per input on a deployed model, which may be a remote service.
        """
        oracle = Oracle(self.victim, self.low_precision)
        oracle._batched_predictor = oracle.predict_float32 = self._batched_predictor
        oracle.predict_fast = self.predict_fast
        oracle.backward_splitter = self.backward_splitter
        return oracle

    @cached_property
    def _batched_predictor(self) -> Predictor:
        return self._add_batch_splitting(self.victim.create_predictor(low_precision=False))

    def _add_batch_splitting(self, predict: Predictor) -> Predictor:
        # Capturing `self` would form a reference cycle that retains each step's weight copy.
        splitter = self.forward_splitter
        return lambda inputs: torch.cat(
            splitter.map(lambda rows: predict(inputs[rows]), len(inputs))
        )


@contextmanager
def open_oracle(victim: Victim, precision: str | int = "auto") -> Iterator[Oracle]:
    """Freeze `victim` and yield its oracle.

    Args:
        victim: The victim to query.
        precision: `"auto"` searches in bfloat16 if the hardware and the model support it;
            `32` never does.

    Raises:
        UsageError: `precision` has another value.
    """
    device = victim.device
    with use_reference_mode(victim, device):
        low_precision = (
            uses_bfloat16(precision, device)
            and victim.differentiable
            and victim.supports_low_precision
        )
        yield Oracle(victim, low_precision)


@contextmanager
def use_reference_mode(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Freeze `module`, and disable TF32 and the caller's autocast on `device`."""
    with freeze_module(module), use_full_float32(), autocast(device, low_precision=False):
        yield


@contextmanager
def freeze_module(module: nn.Module) -> Iterator[None]:
    """Temporarily put `module` in eval mode with gradients only for its inputs.

    This also works under inference mode. Modes, `requires_grad` and buffers are restored on exit.
    """
    trainable_parameters = [weight for weight in module.parameters() if weight.requires_grad]
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            _use_eval_mode(module),
            _use_buffer_copies(module),
        ):
            for parameter in trainable_parameters:
                parameter.requires_grad_(False)
            yield
    finally:
        for parameter in trainable_parameters:
            parameter.requires_grad_(True)


@contextmanager
def _use_eval_mode(module: nn.Module) -> Iterator[None]:
    modes = {submodule: submodule.training for submodule in module.modules()}
    dropout_rates = {layer: layer.dropout for layer in modes if _is_cudnn_rnn(layer)}
    try:
        _set_modes(dict.fromkeys(modes, False))
        # cuDNN has a backward pass only in training mode, which is equivalent without dropout.
        for layer in dropout_rates:
            layer.train().dropout = 0.0
        yield
    finally:
        _set_modes(modes)
        for layer, dropout_rate in dropout_rates.items():
            layer.dropout = dropout_rate


def _set_modes(modes: dict[nn.Module, bool]) -> None:
    """Call `train`, which some layers override to merge weights, and then set each flag exactly."""
    for submodule, training in modes.items():
        if submodule.training != training:
            with suppress(NotImplementedError):  # raised by `torch.export` modules
                submodule.train(training)
    for submodule, training in modes.items():
        if submodule.training != training:
            submodule.training = training


@contextmanager
def _use_buffer_copies(module: nn.Module) -> Iterator[None]:
    """Protect persistent buffers, which quantization observers update even in eval mode."""
    original_buffers = [
        (submodule._buffers, name, buffer)
        for submodule in module.modules()
        for name, buffer in submodule._buffers.items()
        if buffer is not None and name not in submodule._non_persistent_buffers_set
    ]
    try:
        for buffers, name, buffer in original_buffers:
            buffers[name] = buffer.clone()
        yield
    finally:
        for buffers, name, buffer in original_buffers:
            current_buffer = buffers[name]
            # A surrogate may have been moved to the victim's device inside the context.
            buffers[name] = buffer if current_buffer is None else buffer.to(current_buffer.device)


def _is_cudnn_rnn(layer: nn.Module) -> TypeGuard[nn.RNNBase]:
    is_rnn = type(layer) in (nn.LSTM, nn.GRU, nn.RNN)
    return is_rnn and any(parameter.is_cuda for parameter in layer.parameters())
