"""The forward pass of a transformers classifier, under a given batching strategy."""

import copy
import logging
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from reprlib import repr as abbreviate
from typing import Any

import torch
from torch import Tensor

from robustify.errors import UsageError
from robustify.runtime.batch_splitting import is_out_of_memory
from robustify.runtime.precision import autocast, use_precision
from robustify.victims.outputs import select_scores
from robustify.victims.text.batching import BatchClassifier, EncodedText, pad_rows
from robustify.victims.text.packed import PackedClassifier

MAX_PADDED_LENGTH = 512
"""Longer rows are never padded: rotary scaling can depend on the padded length of a batch."""
MODEL_ERRORS = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""Not `Exception`: activation checkpointing stops its recomputation by raising one."""


class ForwardPassError(UsageError):
    """The model raised an exception, or did not return one row of logits for each input."""


class Batching(Enum):
    """How rows are combined into batches, in order of decreasing throughput."""

    RIGHT_PADDED = auto()
    LEFT_PADDED = auto()
    EQUAL_LENGTH = auto()
    SINGLE_ROW = auto()


@dataclass(frozen=True)
class ForwardPlan:
    """The optimizations that a forward pass may use. The default is the reference: none.

    Attributes:
        batching: How rows are combined.
        allows_packing: Whether `PackedClassifier` may replace the model's own forward pass.
        low_precision: Whether matrix products run in bfloat16.
        tolerance: The logit error that the probe allowed when it selected this plan.
    """

    batching: Batching = Batching.SINGLE_ROW
    allows_packing: bool = False
    low_precision: bool = False
    tolerance: float = 0.0


class TransformersClassifier(BatchClassifier):
    """Run a transformers model on encoded texts without modifying it.

    Args:
        model: A sequence classifier, optionally wrapped by PEFT.
        tokenizer: The model's tokenizer.
        input_names: The keys that `tokenizer` returns, with `input_ids` first. An encoded position
            has one value for each, except `attention_mask`.
        plan: The optimizations to use.
        device: The device of the inputs.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        input_names: Sequence[str],
        plan: ForwardPlan,
        device: torch.device,
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.input_names = input_names
        self.plan = plan
        self.device = device
        self._packed = PackedClassifier(model, plan.low_precision) if plan.allows_packing else None
        self._pad_token_id = get_pad_token_id(model.config)
        self._eos_token_id = None
        if getattr(model.config, "is_encoder_decoder", False):
            self._eos_token_id = getattr(model.config, "eos_token_id", None)

    def __call__(self, batch: Sequence[EncodedText]) -> Tensor:
        pad_token_id = self._select_pad_token_id(batch[0])
        inputs = self.create_inputs(batch, pad_token_id)
        if self._packed:
            return self._packed(**inputs)
        model = self.model
        if self._pad_token_id is None and len(batch) > 1:
            model = _copy_with_pad_token(model, pad_token_id)
        set_precision = autocast if self.plan.batching is Batching.SINGLE_ROW else use_precision
        try:
            with (
                set_precision(self.device, self.plan.low_precision),
                _preserve_attention_type(model),
            ):
                output = model(**inputs)
        except MODEL_ERRORS as error:
            if is_out_of_memory(error):
                raise
            text = self.tokenizer.decode([position[0] for position in batch[0]])
            raise ForwardPassError(
                f"The model raised {type(error).__name__} on the input {abbreviate(text)} "
                f"({len(batch[0])} tokens): {error}. Check that model(**tokenizer(text, "
                "return_tensors='pt')) works for this text and that the tokenizer is the model's."
            ) from error
        return _extract_logits(output, len(batch), len(model.config.id2label))

    def create_mask(self, batch: Sequence[EncodedText]) -> Tensor:
        mask = super().create_mask(batch)
        return mask.flip(1) if self.plan.batching is Batching.LEFT_PADDED else mask

    def create_inputs(self, batch: Sequence[EncodedText], pad_token_id: int) -> dict[str, Tensor]:
        """Return the model's keyword arguments for `batch`, each of shape `(N, L)`."""
        mask = self.create_mask(batch)
        columns = torch.tensor([position for row in batch for position in row], device=self.device)
        names = [name for name in self.input_names if name != "attention_mask"]
        inputs = {
            name: pad_rows(column, mask, pad_token_id if name == "input_ids" else 0)
            for name, column in zip(names, columns.T, strict=True)
        }
        if "attention_mask" in self.input_names:
            inputs["attention_mask"] = mask.long()
        return inputs

    def _get_group_key(self, index: int, row: EncodedText) -> Hashable:
        if self.plan.batching is Batching.SINGLE_ROW:
            return index
        if self._packed:
            return None
        is_padded = self.plan.batching is not Batching.EQUAL_LENGTH
        length = None if is_padded and len(row) <= MAX_PADDED_LENGTH else len(row)
        # BART and T5 reject a batch whose rows differ in their number of EOS tokens.
        eos_count = None
        if self._eos_token_id is not None:
            eos_count = sum(position[0] == self._eos_token_id for position in row)
        return length, eos_count, self._select_pad_token_id(row)

    def _select_pad_token_id(self, row: EncodedText) -> int:
        if self._pad_token_id is not None:
            return self._pad_token_id
        # A decoder classifies the last token that is not padding, so the two IDs must differ.
        return 1 if row[-1][0] == 0 else 0


def get_pad_token_id(config: Any) -> int | None:
    """Return the configured pad token ID, or None if it is missing or outside the vocabulary."""
    config = config.get_text_config()
    token_id = getattr(config, "pad_token_id", None)
    if token_id is None or not 0 <= token_id < getattr(config, "vocab_size", token_id + 1):
        return None
    return token_id


def _copy_with_pad_token(model: Any, pad_token_id: int) -> Any:
    """Return a shallow copy of `model`, which shares its layers but has its own config."""
    model_copy = copy.copy(model)
    model_copy.config = copy.deepcopy(model.config)
    model_copy.config.get_text_config().pad_token_id = pad_token_id
    return model_copy


def has_sparse_attention(model: Any) -> bool:
    """Return whether `model` selects its attention type by sequence length, as BigBird does."""
    return getattr(model.config, "attention_type", None) == "block_sparse"


@contextmanager
def _preserve_attention_type(model: Any) -> Iterator[None]:
    """Undo BigBird's permanent switch to full attention, which one short input triggers."""
    if not has_sparse_attention(model):
        yield
        return
    modules = [module for module in model.modules() if hasattr(module, "attention_type")]
    snapshots = [(module, module.attention_type, dict(module._modules)) for module in modules]
    logger = logging.getLogger(type(modules[0]).__module__)
    was_disabled, logger.disabled = logger.disabled, True  # it warns on every switch
    try:
        yield
    finally:
        logger.disabled = was_disabled
        for module, attention_type, children in snapshots:
            module.attention_type = attention_type
            module._modules.update(children)


def _extract_logits(output: Any, row_count: int, class_count: int) -> Tensor:
    """Return the logits of a `ModelOutput`, a dictionary, a tuple or a tensor."""
    logits = select_scores(output, row_count, class_count)
    if not isinstance(logits, Tensor):
        raise ForwardPassError(
            f"The model returned a {type(output).__name__} without logits. "
            "Pass a sequence classification model."
        )
    shape = (row_count, class_count)
    if logits.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ForwardPassError(
            f"The model returned logits of shape {tuple(logits.shape)}; expected {shape} for "
            f"{row_count} input(s) and the {class_count} classes of config.id2label. "
            "Pass a sequence classification model whose id2label matches its head."
        )
    return logits.reshape(shape)
