"""The base class of victims that wrap a user's or a library's torch image network."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from robustify.data.labels import get_class_names
from robustify.errors import UsageError
from robustify.runtime.batch_splitting import is_out_of_memory
from robustify.runtime.precision import autocast
from robustify.victims.base import PROBE_ROW_COUNT
from robustify.victims.batch_probe import BatchProbe, score_individually
from robustify.victims.hub import summarize_error
from robustify.victims.image.base import ImageVictim, Preprocessor
from robustify.victims.image.network_probes import (
    create_probe_images,
    has_linear_output,
    is_quantized,
)
from robustify.victims.oracle import freeze_module, use_reference_mode
from robustify.victims.outputs import (
    PROBABILITY_SUM_TOLERANCE,
    SIGMOID_OUTPUT_REASON,
    create_label_count_error,
    create_multi_label_error,
    is_in_unit_interval,
    is_normalized,
    reshape_scores,
    select_scores,
)

LOW_PRECISION_TOLERANCE = 0.1
"""The largest bfloat16 error that a search accepts, as a fraction of the centered logits."""
FLOAT32_SUM_TOLERANCE = 1e-3
EXTREME_IMAGE_COUNT = 12
EXTREME_IMAGE_GAIN = 200


class ModelCallError(UsageError):
    """The wrapped network raised an exception in its forward pass."""


class NetworkVictim(ImageVictim):
    """A torch network whose input format, output and batching are probed on construction.

    Args:
        model: The network. Its weights are shared, and it is not modified.
        preprocessor: The resizing and normalization that `model` expects.
        label_names: The class names; `None` uses the model's own.
        untrained: Whether the head is new.

    Raises:
        UsageError: `model` fails on images of this size, or is not a single-label classifier.
    """

    memory_formats: ClassVar[tuple[torch.memory_format, ...]] = (torch.contiguous_format,)
    """The input layouts to try, fastest first."""
    input_remedy: ClassVar[str] = "Check image_size."
    """The last sentence of the error for a failed forward pass."""

    def __init__(
        self,
        model: nn.Module,
        preprocessor: Preprocessor,
        label_names: Sequence[str] | None,
        *,
        untrained: bool = False,
    ) -> None:
        names = () if label_names is None else [str(name) for name in label_names]
        super().__init__(names, preprocessor.size, untrained=untrained)
        self.model: Any = model
        self.preprocessor = preprocessor.to(self.device)
        self.training = getattr(model, "training", False)
        self._memory_format = torch.contiguous_format
        self._input_dtype: torch.dtype | None = None  # None uses the weight dtype
        with use_reference_mode(model, self.device):
            self._probe_model()

    def forward(self, inputs: Tensor) -> Tensor:
        if self.batch_probe.is_batch_dependent and not self.model.training:
            return score_individually(self._forward_batch, inputs)
        return self._forward_batch(inputs)

    def float(self) -> Self:
        """Convert the weights to float32, and probe again if that changes their dtype."""
        previous_dtype = self._weight_dtype
        super().float()
        if previous_dtype != torch.float32:  # half-precision rounding can depend on the batch
            self.batch_probe = BatchProbe(PROBE_ROW_COUNT)
            vars(self).pop("supports_low_precision", None)
            with use_reference_mode(self.model, self.device):
                self._probe_model()
        return self

    def resize_image(self, image: Image.Image) -> Tensor:
        return self.preprocessor.resize_image(image)

    @cached_property
    def supports_low_precision(self) -> bool:
        """Whether the weights are float32, and bfloat16 autocast approximates the logits."""
        if self._weight_dtype != torch.float32:
            return False
        images = create_probe_images(self.size).to(self.device)
        with freeze_module(self.model), torch.no_grad():
            try:
                with autocast(self.device, low_precision=False):
                    expected_logits = self(images)
                with autocast(self.device, low_precision=True):
                    errors = self(images) - expected_logits
            except ModelCallError:
                return False
        max_error, logit_scale = (
            (values - values.mean(1, keepdim=True)).abs().max()
            for values in (errors, expected_logits)
        )
        return bool(max_error <= LOW_PRECISION_TOLERANCE * logit_scale)

    def _call_model(self, pixels: Tensor) -> Any:
        return self.model(pixels)

    def _get_default_label_names(self, class_count: int) -> list[str]:
        return get_class_names(class_count)

    @property
    def _weight_dtype(self) -> torch.dtype:
        dtypes = (weight.dtype for weight in self.model.parameters() if weight.is_floating_point())
        return next(dtypes, torch.float32)

    def _forward_batch(self, inputs: Tensor) -> Tensor:
        pixels = self.preprocessor(inputs).to(self._input_dtype or self._weight_dtype)
        try:
            output = self._call_model(pixels.contiguous(memory_format=self._memory_format))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise ModelCallError(
                f"The model failed on {len(inputs)} images of {self.height}x{self.width} pixels "
                f"({summarize_error(error)}). {self.input_remedy}"
            ) from error
        scores = select_scores(output, len(inputs), len(self.label_names) or None)
        if not isinstance(scores, Tensor | np.ndarray):
            raise UsageError(
                f"The model returned a {type(scores).__name__} without a tensor of scores. "
                f"Return logits of shape ({len(inputs)}, class_count)."
            )
        logits = reshape_scores(torch.as_tensor(scores), len(inputs)).float()
        if logits.shape[1] < 2:
            raise UsageError(
                "The model returns one score for each image, but must return a logit for each of "
                "two or more classes. To read that score as a binary decision, pass a function."
            )
        if self.label_names and logits.shape[1] != len(self.label_names):
            raise create_label_count_error(len(self.label_names), logits.shape[1])
        return logits

    def _probe_model(self) -> None:
        images = create_probe_images(self.size).to(self.device)
        with torch.no_grad():
            class_count = self._select_input_format(images[:1]).shape[1]
            self.label_names = self.label_names or tuple(self._get_default_label_names(class_count))
            try:
                scores = self.batch_probe.predict(self._forward_batch, images)
            except UsageError:  # traced and exported models may accept only batch size 1
                self.batch_probe.is_batch_dependent = True
                scores = self(images)
        differentiable_scores = None if is_quantized(self.model) else self._probe_gradient(images)
        self.differentiable = differentiable_scores is not None
        if differentiable_scores is None or not has_linear_output(differentiable_scores):
            self._reject_sigmoid_outputs(scores)

    def _select_input_format(self, image: Tensor) -> Tensor:
        """Select the first dtype and layout that the model accepts, and return its logits."""
        # A reduced-precision model that casts its own input receives unrounded pixels.
        is_float32 = self._weight_dtype == torch.float32
        dtypes = (None,) if is_float32 else (torch.float32, None)
        # Another layout selects other kernels, whose half-precision rounding differs.
        memory_formats = self.memory_formats if is_float32 else (torch.contiguous_format,)
        *preferred_formats, fallback_format = product(dtypes, memory_formats)
        for input_format in preferred_formats:
            self._input_dtype, self._memory_format = input_format
            try:
                return self._forward_batch(image)
            except ModelCallError:
                continue
        self._input_dtype, self._memory_format = fallback_format
        return self._forward_batch(image)

    def _probe_gradient(self, images: Tensor) -> Tensor | None:
        """Return scores with their autograd graph, or `None` if differentiation raises."""
        image = images[:1].clone().requires_grad_()
        try:
            scores = self._forward_batch(image)
            if scores.requires_grad:
                torch.autograd.grad(scores[0, 0], image, allow_unused=True)
        except (ModelCallError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            return None
        return scores

    @torch.no_grad()
    def _reject_sigmoid_outputs(self, scores: Tensor) -> None:
        if not is_in_unit_interval(scores.numpy(force=True)):
            return
        # Small logits can lie in [0, 1] by chance, but not for inputs far outside the pixel range.
        images = create_probe_images(self.size, EXTREME_IMAGE_COUNT).to(self.device)
        try:
            scores = torch.cat([scores, self(EXTREME_IMAGE_GAIN * (images - 0.5))])
        except ModelCallError:  # the model validates its input range
            scores = self(images.round())
        is_float32 = self._weight_dtype == torch.float32 and not is_quantized(self.model)
        # Two trained sigmoids sum to almost 1, whereas a float32 softmax is exact.
        tolerance = FLOAT32_SUM_TOLERANCE if is_float32 else PROBABILITY_SUM_TOLERANCE
        values = scores.numpy(force=True)
        if is_in_unit_interval(values) and not is_normalized(values, tolerance):
            raise create_multi_label_error(
                SIGMOID_OUTPUT_REASON,
                "If the highest score is the decision, return the logits before the sigmoid.",
            )
