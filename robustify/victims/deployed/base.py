"""The base class of ONNX and function victims."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from torch import Tensor

from robustify.data.examples import Corpus
from robustify.errors import UsageError
from robustify.victims.base import Predictor, Victim
from robustify.victims.deployed.scorer import Scorer

CALIBRATION_SAMPLE_COUNT = 64


class DeployedVictim(Victim):
    """A black-box model, which returns scores but no gradients."""

    differentiable = False
    scorer: Scorer
    notes: tuple[str, ...] = ()
    """Report notes on how inputs are passed to the model."""

    def forward(self, inputs: Any) -> Tensor:
        return self.scorer.compute_logits(inputs, len(self.label_names))

    def create_predictor(self, *, low_precision: bool) -> Predictor:
        # The scorer batches, so that all scores of the first call determine the score type.
        return lambda inputs: self(self._collate_or_empty(inputs))

    def create_reference_predictor(self, predict: Predictor) -> Predictor:
        """Score each input individually: a probe cannot exclude batch effects in a black box."""
        return lambda inputs: self.scorer.compute_individual_logits(
            self._collate_or_empty(inputs), len(self.label_names)
        )

    def align_labels(self, corpus: Corpus) -> Corpus:
        """Align the labels, and determine the score type on a sample with every class."""
        corpus = super().align_labels(corpus)
        sample = corpus.splits["test"].sample(CALIBRATION_SAMPLE_COUNT, seed=0)
        inputs = [self.prepare_input(example.input) for example in sample]
        self.create_predictor(low_precision=False)(inputs)
        return replace(corpus, notes=corpus.notes + self.notes)

    def save(self, directory: Path) -> NoReturn:
        raise UsageError(
            "An ONNX file or a function can be evaluated, but not trained or exported. "
            "Set model= to its torch checkpoint."
        )

    def _collate_or_empty(self, inputs: Sequence[Any]) -> Any:
        return self.collate(inputs) if len(inputs) else []
