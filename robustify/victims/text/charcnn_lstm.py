"""A character CNN that computes word vectors, followed by an LSTM (Kim et al., 2016)."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from robustify.data.examples import Corpus, Text, get_sides
from robustify.runtime.precision import autocast
from robustify.validation import PositiveInt, UnitInterval, validate_arguments
from robustify.victims.native import NativeVictim
from robustify.victims.text.base import EmbeddingVictim
from robustify.victims.text.batching import (
    AutocastClassifier,
    BatchClassifier,
    EncodedText,
    create_length_mask,
    pad_rows,
)
from robustify.victims.text.caching import MemoizedMethod
from robustify.victims.text.character_edits import PADDING_ID, CharacterEditEstimator
from robustify.victims.text.windows import SPECIAL_TOKEN_SPAN, Span

UNKNOWN_ID = 1
SPECIAL_TOKEN_COUNT = 2
SEPARATOR = ""
MAX_VOCABULARY_SIZE = 100_000


class CharCnnLstm(NativeVictim, EmbeddingVictim):
    """A character-level classifier.

    An encoded position is a word. A word longer than `word_length` continues in the next position.

    Args:
        label_names: The class names.
        **settings: `alphabet` (the known characters), `words` (the vocabulary, which only attacks
            use), `max_length` (the maximum word count), `word_length`, `width` (the character
            embedding size), `kernels` and `kernel_size` (of the convolution), `hidden` and
            `layers` (of the LSTM), and `dropout`.

    Raises:
        UsageError: A setting is out of range.
    """

    kind = "charcnn_lstm"

    def __init__(self, label_names: Sequence[str], **settings: Any) -> None:
        super().__init__(label_names, untrained=True)
        self.settings = settings
        self.character_ids = {
            character: index
            for index, character in enumerate(settings["alphabet"], SPECIAL_TOKEN_COUNT)
        }
        self._build_layers(**settings)
        self._encode_word_cached = MemoizedMethod(self._encode_word, max_size=1 << 17)
        self._edit_estimator = CharacterEditEstimator(self._get_character_id)

    @validate_arguments("victim")
    def _build_layers(
        self,
        *,
        max_length: PositiveInt,
        word_length: PositiveInt,
        width: PositiveInt,
        kernels: PositiveInt,
        kernel_size: PositiveInt,
        hidden: PositiveInt,
        layers: PositiveInt,
        dropout: UnitInterval,
        **_: Any,
    ) -> None:
        self._max_word_count = max_length
        self._word_length = word_length
        self._kernel_size = kernel_size
        self._word_pattern = re.compile(rf"\S{{1,{word_length}}}")
        table_size = len(self.character_ids) + SPECIAL_TOKEN_COUNT
        self.table = nn.Embedding(table_size, width, padding_idx=PADDING_ID)
        self.convolution = nn.Linear(width * kernel_size, kernels)
        self.norm = nn.LayerNorm(kernels)
        self.lstm = nn.LSTM(kernels, hidden, layers, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(hidden, len(self.label_names))

    @classmethod
    def for_corpus(cls, *, corpus: Corpus, **settings: Any) -> Self:
        """Create an untrained victim whose alphabet and vocabulary come from the training split.

        Args:
            corpus: The data, with a `train` split.
            **settings: The other settings of the constructor.

        Returns:
            The victim, with the classes of `corpus`.

        Raises:
            UsageError: A setting is out of range.
        """
        character_counts: Counter[str] = Counter()
        word_counts: Counter[str] = Counter()
        for example in corpus.splits["train"]:
            text = " ".join(get_sides(example.input)).lower()
            character_counts.update(text)
            word_counts.update(re.findall(r"\w+", text))
        characters = [character for character, count in character_counts.most_common() if count > 1]
        words = [word for word, _ in word_counts.most_common(MAX_VOCABULARY_SIZE)]
        return cls(corpus.classes, alphabet="".join(characters), words=words, **settings)

    @property
    def embedding(self) -> nn.Embedding:
        return self.table

    @property
    def vocabulary(self) -> Sequence[str]:
        return self.settings["words"]

    def encode(self, texts: Sequence[Text]) -> list[EncodedText]:
        return [
            tuple(
                chain.from_iterable(
                    (*self._word_pattern.findall(side)[: self._get_word_limit(text)], SEPARATOR)
                    for side in get_sides(text)
                )
            )
            for text in texts
        ]

    def get_token_spans(self, text: Text) -> list[Span]:
        spans = []
        for index, side in enumerate(get_sides(text)):
            matches = islice(self._word_pattern.finditer(side), self._get_word_limit(text))
            spans += [*((index, *match.span()) for match in matches), SPECIAL_TOKEN_SPAN]
        return spans

    def classify(self, batch: Sequence[EncodedText]) -> Tensor:
        indices_by_word: dict[str, int] = {}  # most words of a batch are duplicates
        inverse_indices = [
            indices_by_word.setdefault(word, len(indices_by_word))
            for word in chain.from_iterable(batch)
        ]
        unique_vectors = self._compute_word_vectors(self._embed_characters(list(indices_by_word)))
        vectors = nn.functional.embedding(
            torch.tensor(inverse_indices, device=self.device), unique_vectors
        )
        return self._classify_word_vectors(vectors, batch)

    @torch.no_grad()
    def embed_words(self, words: Sequence[str]) -> Tensor:
        return self._compute_word_vectors(self._embed_characters(words))

    def estimate_edit_effects(
        self,
        text: Text,
        gradient: Tensor,
        spans: Sequence[Span],
        options: Sequence[tuple[str, ...]],
    ) -> list[np.ndarray]:
        one_hot_gradient = (gradient @ self.table.weight.detach().T).cpu().numpy()
        character_ids = self._encode_words(self.encode([text])[0])
        return self._edit_estimator.estimate_effects(
            text, self.get_token_spans(text), character_ids, one_hot_gradient, spans, options
        )

    def _trace_embeddings(
        self, batch: Sequence[EncodedText], classifier: BatchClassifier
    ) -> tuple[Tensor, Tensor]:
        assert isinstance(classifier, AutocastClassifier)
        leaf = self._embed_characters(list(chain.from_iterable(batch))).detach().requires_grad_()
        with autocast(self.device, classifier.low_precision):
            return self._classify_word_vectors(self._compute_word_vectors(leaf), batch), leaf

    def _compute_word_vectors(self, embeddings: Tensor) -> Tensor:
        """Map character embeddings `(W, word_length, width)` to word vectors `(W, kernels)`."""
        padded = nn.functional.pad(embeddings, (0, 0, 1, 1))  # marks the word boundaries
        # On a CPU, a matrix product with channels-last pooling is twice as fast as Conv1d and max.
        window_count = padded.shape[1] - self._kernel_size + 1
        shifts = range(self._kernel_size)
        windows = torch.cat([padded[:, shift : shift + window_count] for shift in shifts], 2)
        features = self.convolution(windows)[:, None].permute(0, 3, 1, 2)
        pooled = nn.functional.max_pool2d(features, (1, window_count)).flatten(1)
        return self.dropout(self.norm(pooled))

    def _classify_word_vectors(self, vectors: Tensor, batch: Sequence[EncodedText]) -> Tensor:
        mask = create_length_mask(batch, self.device)
        states, _ = self.lstm(pad_rows(vectors, mask))
        pooled = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return self.head(self.dropout(pooled))

    def _get_word_limit(self, text: Text) -> int:
        return self._max_word_count // len(get_sides(text))

    def _get_character_id(self, character: str) -> int:
        return self.character_ids.get(character.lower(), UNKNOWN_ID)

    def _encode_word(self, word: str) -> np.ndarray:
        ids = np.full(self._word_length, PADDING_ID)
        ids[: len(word)] = [self._get_character_id(character) for character in word[: len(ids)]]
        return ids

    def _encode_words(self, words: Sequence[str]) -> np.ndarray:
        return np.array([self._encode_word_cached(word) for word in words])

    def _embed_characters(self, words: Sequence[str]) -> Tensor:
        return self.table(torch.as_tensor(self._encode_words(words), device=self.device))
