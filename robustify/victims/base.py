"""The base class of all victims."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from functools import wraps
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from robustify.data.examples import Corpus, Modality
from robustify.data.labels import align_corpus_labels
from robustify.errors import UsageError
from robustify.runtime.permissions import use_default_permissions
from robustify.runtime.precision import use_precision
from robustify.victims.batch_probe import BatchProbe, compute_rounding_tolerances
from robustify.victims.decision_rules import ArgmaxRule, DecisionRule
from robustify.victims.outputs import create_label_count_error
from robustify.victims.weights_hash import hash_state_dict

type Predictor = Callable[[Sequence[Any]], Tensor]
"""Maps `N` prepared inputs to float32 logits of shape `(N, C)` on the CPU."""

UNKNOWN_WEIGHTS_HASH = "unknown"
"""The weights hash of a victim without accessible weights, such as a function."""
PROBE_ROW_COUNT = 12
SMALL_MODEL_PARAMETER_COUNT = 10**7


class Victim(nn.Module, ABC):
    """A classifier together with its preprocessing and label names.

    Args:
        label_names: The class names, in the order of the logits.
        untrained: Whether the head is new, so that it must be trained before evaluation.
    """

    modality: ClassVar[Modality]
    decision_rule: DecisionRule = ArgmaxRule()
    differentiable: bool = True
    """False if the model returns only scores, as an ONNX file or a service does."""

    def __init__(self, label_names: Sequence[str], *, untrained: bool = False) -> None:
        super().__init__()
        self.label_names = tuple(label_names)
        self.untrained = untrained
        self.batch_probe = BatchProbe(PROBE_ROW_COUNT)

    def __init_subclass__(cls, **options: Any) -> None:
        """Wrap `save` to apply default file permissions; safetensors writes mode 0600."""
        super().__init_subclass__(**options)
        if save := vars(cls).get("save"):

            @wraps(save)
            def save_with_default_permissions(self: Victim, directory: str | Path) -> None:
                with use_default_permissions(Path(directory)):
                    save(self, Path(directory))

            cls.save = save_with_default_permissions  # type: ignore[method-assign]

    @abstractmethod
    def forward(self, inputs: Any) -> Tensor:
        """Return logits `(N, C)` for `N` texts, or for `(N, 3, H, W)` pixels in [0, 1]."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Export the weights, the preprocessing and the label names to `directory`."""

    @property
    def device(self) -> torch.device:
        """The device of the first parameter or buffer."""
        tensors = chain(self.parameters(), self.buffers())
        return next((tensor.device for tensor in tensors), torch.device("cpu"))

    @property
    def batch_size(self) -> int:
        """The maximum number of inputs in one forward pass."""
        return 64

    @property
    def pool_size(self) -> int:
        """The number of examples attacked concurrently, which bounds the work lost to a crash."""
        parameter_count = sum(parameter.numel() for parameter in self.parameters())
        is_small = 0 < parameter_count < SMALL_MODEL_PARAMETER_COUNT
        return 128 if self.device.type != "cpu" or is_small else 32

    @property
    def supports_low_precision(self) -> bool:
        """Whether a search may run the model under bfloat16 autocast."""
        return True

    def create_predictor(self, *, low_precision: bool) -> Predictor:
        """Create the fastest predictor, which is valid until the weights change.

        Args:
            low_precision: Whether to compute in bfloat16.

        Returns:
            A function from `N` prepared inputs to float32 logits of shape `(N, C)` on the CPU.
        """

        def compute_logits(inputs: Sequence[Any]) -> Tensor:
            batch_size = 1 if self.batch_probe.is_batch_dependent else self.batch_size
            with torch.no_grad(), use_precision(self.device, low_precision):
                logits = [
                    self(self.collate(inputs[start : start + batch_size])).float()
                    for start in range(0, len(inputs), batch_size)
                ]
            return torch.cat(logits).cpu() if logits else torch.empty(0, len(self.label_names))

        if low_precision or self.training:  # neither is expected to match batch size 1
            return compute_logits
        return lambda inputs: self.batch_probe.predict(compute_logits, inputs)

    def create_reference_predictor(self, predict: Predictor) -> Predictor:
        """Create the predictor whose decisions are those of the model at batch size 1.

        Args:
            predict: The result of `create_predictor(low_precision=False)`. Rows whose decision
                its rounding error could change are scored again individually.

        Returns:
            A function with the signature of `predict`.
        """
        rule = self.decision_rule

        def predict_reference(inputs: Sequence[Any]) -> Tensor:
            logits = predict(inputs)
            if len(inputs) > 1:
                margins = rule.compute_margins(logits, rule.predict(logits))
                is_near_tie = (margins > 0) & (margins < compute_rounding_tolerances(logits))
                for index in is_near_tie.nonzero()[:, 0].tolist():
                    logits[index] = predict(inputs[index : index + 1])[0]
            return logits

        return predict_reference

    def align_labels(self, corpus: Corpus) -> Corpus:
        """Return `corpus` with this victim's classes, and labels that index them.

        Raises:
            UsageError: The modalities differ, or a label matches no single class.
        """
        if self.modality != corpus.modality:
            raise UsageError(
                f"The model is for {self.modality}, but the data is {corpus.modality}. "
                "Check model= and data.path=."
            )
        return align_corpus_labels(corpus, self.label_names)

    def rename_labels(self, label_names: Sequence[str] | None) -> Self:
        """Return a victim with `label_names` that shares these weights; `None` keeps the names.

        Raises:
            UsageError: The number of names differs from the number of classes.
        """
        if label_names is None or (names := tuple(map(str, label_names))) == self.label_names:
            return self
        if len(names) != len(self.label_names):
            raise create_label_count_error(len(names), len(self.label_names))
        renamed_victim = copy(self)
        renamed_victim.label_names = names
        return renamed_victim

    def prepare_input(self, raw: Any) -> Any:
        """Convert a data set's input to the form that attacks perturb."""
        return raw

    def collate(self, inputs: Sequence[Any]) -> Any:
        """Combine prepared inputs into the batch that `forward` accepts."""
        return list(inputs)

    def compute_weights_hash(self) -> str:
        """Return the hash of the weights, which a report records, or `UNKNOWN_WEIGHTS_HASH`."""
        state_dict = self.state_dict()
        return hash_state_dict(state_dict) if state_dict else UNKNOWN_WEIGHTS_HASH
