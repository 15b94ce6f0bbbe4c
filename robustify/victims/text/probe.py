"""Selection of the optimizations that reproduce a transformers model's reference prediction.

The reference is the model's own forward pass on one unpadded row, in the dtype of its weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustify.runtime.batch_splitting import is_out_of_memory
from robustify.victims.batch_probe import ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE
from robustify.victims.text.batching import BatchClassifier, EncodedText, classify_batches
from robustify.victims.text.forward_pass import (
    MODEL_ERRORS,
    Batching,
    ForwardPassError,
    ForwardPlan,
    has_sparse_attention,
)
from robustify.victims.text.packed import is_packable

PROBE_LENGTHS = (3, 9, 9, 14, 33)
"""Token counts of the probe rows. Two equal counts test batches without padding, and the
shortest row detects convolutions whose receptive field at the classified token includes padding."""
MAX_PROBE_TOKEN_ID = 5000
LOW_PRECISION_RELATIVE_TOLERANCE = 0.05
"""The largest bfloat16 error that a search accepts, as a fraction of the largest logit."""
HALF_DTYPES = (torch.bfloat16, torch.float16)
QUANTIZATION_MODULES = ("torch.ao.nn.", "bitsandbytes.", "optimum.quanto.")


def create_probe_inputs(model: Any, tokenizer: Any, position_limit: int) -> list[tuple[str, int]]:
    """Return fixed pseudo-random texts, each with the token count to truncate it to."""
    vocabulary_size = getattr(model.config.get_text_config(), "vocab_size", len(tokenizer))
    id_count = min(len(tokenizer), vocabulary_size, MAX_PROBE_TOKEN_ID)
    token_ids = np.setdiff1d(np.arange(id_count), tokenizer.all_special_ids)
    samples = np.random.default_rng(0).choice(token_ids, (len(PROBE_LENGTHS), max(PROBE_LENGTHS)))
    lengths = [min(length, position_limit - 1) for length in PROBE_LENGTHS[:-1]]
    lengths.append(min(PROBE_LENGTHS[-1], position_limit))
    return [
        (" ".join(tokenizer.decode([token_id]).strip() for token_id in sample), length)
        for sample, length in zip(samples.tolist(), lengths, strict=True)
    ]


@dataclass
class Probe:
    """Compare forward plans with the reference. The model must be in eval mode.

    Attributes:
        model: The transformers model.
        rows: The encoded probe inputs, shortest first.
        create_classifier: Builds the forward pass for a plan.
    """

    model: Any
    rows: Sequence[EncodedText]
    create_classifier: Callable[[ForwardPlan], BatchClassifier]

    def select_exact_plan(self) -> ForwardPlan:
        """Return the fastest plan that equals the reference up to float32 rounding.

        Raises:
            UsageError: The reference forward pass fails or returns no class logits.
        """
        reference = self.compute_logits(ForwardPlan())
        # Low-precision rounding depends on the batch, and can match on the probe rows by chance.
        if _has_half_precision(self.model) or _is_quantized(self.model):
            return ForwardPlan()
        tolerance = _compute_tolerance(reference, RELATIVE_TOLERANCE)
        packed_plan = ForwardPlan(Batching.RIGHT_PADDED, allows_packing=True, tolerance=tolerance)
        if is_packable(self.model) and self._is_accurate(packed_plan, reference):
            return packed_plan
        return self._select_batching(reference, tolerance)

    def select_fast_plan(self, exact_plan: ForwardPlan) -> ForwardPlan:
        """Return a plan that approximates `exact_plan` within the low-precision tolerance."""
        if _is_quantized(self.model):
            return exact_plan
        reference = self.compute_logits(exact_plan)
        tolerance = _compute_tolerance(reference, LOW_PRECISION_RELATIVE_TOLERANCE)
        if _has_half_precision(self.model):
            return self._select_batching(reference, tolerance)
        plan = replace(exact_plan, low_precision=True, tolerance=tolerance)
        return plan if self._is_accurate(plan, reference) else exact_plan

    @torch.no_grad()
    def get_accepted_rows(self) -> Sequence[EncodedText]:
        """Return `rows`, without the shortest if it is below the model's minimum input length."""
        try:
            self.create_classifier(ForwardPlan())(self.rows[:1])
        except ForwardPassError:  # CANINE and Funnel downsample their input
            return self.rows[1:]
        return self.rows

    @torch.no_grad()
    def compute_logits(self, plan: ForwardPlan) -> Tensor:
        """Return the float32 logits of the probe rows under `plan`, shape `(N, C)`."""
        classifier = self.create_classifier(plan)
        return classify_batches(classifier, self.rows, classifier.group_rows(self.rows)).float()

    def _select_batching(self, reference: Tensor, tolerance: float) -> ForwardPlan:
        candidates = [Batching.EQUAL_LENGTH]
        # A sparse model changes `attention_type` at lengths above `max(PROBE_LENGTHS)`.
        if not has_sparse_attention(self.model):
            candidates = [Batching.RIGHT_PADDED, Batching.LEFT_PADDED, *candidates]
        plans = (ForwardPlan(batching, tolerance=tolerance) for batching in candidates)
        return next((plan for plan in plans if self._is_accurate(plan, reference)), ForwardPlan())

    def _is_accurate(self, plan: ForwardPlan, reference: Tensor) -> bool:
        try:
            logits = self.compute_logits(plan)
        except MODEL_ERRORS as error:
            if is_out_of_memory(error):
                raise
            return False
        return bool(((logits - reference).abs() <= plan.tolerance).all())


def _compute_tolerance(reference: Tensor, relative_tolerance: float) -> float:
    return ABSOLUTE_TOLERANCE + relative_tolerance * reference.abs().max().item()


def _has_half_precision(model: Any) -> bool:
    return any(parameter.dtype in HALF_DTYPES for parameter in model.parameters())


def _is_quantized(model: Any) -> bool:
    return getattr(model.config, "quantization_config", None) is not None or any(
        type(module).__module__.startswith(QUANTIZATION_MODULES) for module in model.modules()
    )
