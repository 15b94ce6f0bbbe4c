"""Base classes of text victims: batched prediction and embedding gradients."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from robustify.data.examples import Text, get_sides
from robustify.victims.base import Predictor, Victim
from robustify.victims.text.batching import AutocastClassifier, BatchClassifier, EncodedText
from robustify.victims.text.windows import Span, Window, compute_window

type Objective = Callable[[Tensor, list[int]], Tensor]
"""Maps logits of shape `(N, C)` and their `N` row indices to values of shape `(N,)`."""


class TextVictim(Victim):
    """A classifier of texts or text pairs."""

    modality = "text"

    def get_window(self, text: Text) -> Window:
        """Return, for each side of `text`, the character range that remains after truncation."""
        return tuple((0, len(side)) for side in get_sides(text))


class EmbeddingVictim(TextVictim):
    """A text victim that exposes its tokenization and its input embeddings."""

    @property
    @abstractmethod
    def embedding(self) -> nn.Embedding:
        """The input embedding table. It requires `has_embedding_table`."""

    @property
    def has_embedding_table(self) -> bool:
        """Whether the input embeddings are the rows of one floating-point matrix."""
        return True

    @property
    @abstractmethod
    def vocabulary(self) -> Sequence[str]:
        """The whole words in the model's vocabulary."""

    @abstractmethod
    def encode(self, texts: Sequence[Text]) -> list[EncodedText]:
        """Tokenize and truncate each of `texts`."""

    @abstractmethod
    def get_token_spans(self, text: Text) -> list[Span]:
        """Return the span of each position of the encoded `text`; empty for special tokens."""

    @abstractmethod
    def classify(self, batch: Sequence[EncodedText]) -> Tensor:
        """Return logits of shape `(N, C)` for a `batch` of `N` encoded texts."""

    @abstractmethod
    def embed_words(self, words: Sequence[str]) -> Tensor:
        """Return vectors of shape `(N, D)` for `N` `words`, without gradients."""

    @abstractmethod
    def estimate_edit_effects(
        self,
        text: Text,
        gradient: Tensor,
        spans: Sequence[Span],
        options: Sequence[tuple[str, ...]],
    ) -> list[np.ndarray]:
        """Estimate to first order how each replacement changes an objective.

        Args:
            text: The text to edit.
            gradient: The objective's gradient for `text`, from `compute_gradients`.
            spans: The character ranges to replace.
            options: For each span, its replacement strings.

        Returns:
            For each span, an array with the estimated change for each of its options.
        """

    @abstractmethod
    def _trace_embeddings(
        self, batch: Sequence[EncodedText], classifier: BatchClassifier
    ) -> tuple[Tensor, Tensor]:
        """Return the logits, and a leaf tensor whose gradient is that of the `P` embeddings."""

    def forward(self, inputs: Sequence[Text]) -> Tensor:
        return self.classify(self.encode(inputs))

    def get_window(self, text: Text) -> Window:
        return compute_window(text, self.get_token_spans(text))

    def get_embedding_modules(self) -> list[nn.Module]:
        """Return every module that looks up `embedding`; an encoder-decoder has several."""
        table = self.embedding.weight
        return [
            module
            for module in self.modules()
            if getattr(module, "weight", None) is table and not isinstance(module, nn.Linear)
        ]

    def group_rows(self, encoded: Sequence[EncodedText]) -> list[list[int]]:
        """Partition the indices of `encoded` into groups that `classify` runs in one pass."""
        return [list(range(len(encoded)))]

    def create_predictor(self, *, low_precision: bool) -> Predictor:
        return self._create_batched_predictor(self._create_classifier(low_precision))

    def compute_gradients(
        self, texts: Sequence[Text], objective: Objective, *, low_precision: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Differentiate `objective` with respect to the input embeddings.

        Args:
            texts: `N` texts.
            objective: The function of the logits to differentiate.
            low_precision: Whether bfloat16 arithmetic is allowed.

        Returns:
            The logits, shape `(N, C)`, and for each text a float32 gradient whose first dimension
            is the text's position count. It is zero where the model blocks the gradient.
        """
        return self._compute_encoded_gradients(
            self.encode(texts), objective, self._create_classifier(low_precision)
        )

    def _compute_encoded_gradients(
        self, encoded: Sequence[EncodedText], objective: Objective, classifier: BatchClassifier
    ) -> tuple[Tensor, list[Tensor]]:
        logits = torch.empty(len(encoded), len(self.label_names))
        gradients: dict[int, Tensor] = {}
        for indices in classifier.create_batches(encoded):
            batch = [encoded[index] for index in indices]
            batch_logits, leaf = self._trace_embeddings(batch, classifier)
            batch_logits = batch_logits.float().cpu()
            gradient = torch.zeros_like(leaf)
            if batch_logits.requires_grad:
                objective_sum = objective(batch_logits, indices).sum()
                (gradient,) = torch.autograd.grad(objective_sum, leaf, materialize_grads=True)
            gradient = gradient.detach().nan_to_num(0, 0, 0).float()
            logits[indices] = batch_logits.detach()
            gradients.update(zip(indices, gradient.split(list(map(len, batch))), strict=True))
        return logits, [gradients[index] for index in range(len(encoded))]

    def _create_classifier(self, low_precision: bool) -> BatchClassifier:
        return AutocastClassifier(self.classify, self.device, low_precision)

    def _create_batched_predictor(self, classifier: BatchClassifier) -> Predictor:
        @torch.no_grad()
        def predict_logits(texts: Sequence[Text]) -> Tensor:
            indices_by_row: dict[EncodedText, int] = {}  # different texts can share an encoding
            inverse_indices = [
                indices_by_row.setdefault(row, len(indices_by_row)) for row in self.encode(texts)
            ]
            unique_rows = list(indices_by_row)
            logits = torch.empty(len(unique_rows), len(self.label_names))
            for batch in classifier.create_batches(unique_rows):
                logits[batch] = classifier([unique_rows[index] for index in batch]).float().cpu()
            return logits[inverse_indices]

        return predict_logits
