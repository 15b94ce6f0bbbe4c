"""Victims with one embedding for each token, and first-order estimates of edits to their input."""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor, nn

from robustify.data.examples import FIRST_IDEOGRAPH, Text, get_sides
from robustify.victims.text.alignment import TokenAlignment, align_tokens
from robustify.victims.text.base import EmbeddingVictim
from robustify.victims.text.batching import BatchClassifier, EncodedText, pad_rows
from robustify.victims.text.caching import MemoizedMethod
from robustify.victims.text.windows import Span

ALIGNMENT_CACHE_SIZE = 20_000
MAX_OPTIONS_IN_CONTEXT = 1000
"""Longer option lists are tokenized without the enclosing word, so that the cache is reused."""
MAX_CONTEXT_LENGTH = 64
"""The maximum number of characters of the enclosing word on each side of an edit."""


class TokenVictim(EmbeddingVictim):
    """A word-level or subword-level victim."""

    @abstractmethod
    def tokenize_fragments(self, fragments: Sequence[str]) -> list[list[int]]:
        """Return the token IDs of each of `fragments`, without special tokens."""

    def extend_vocabulary(self, words: Sequence[str]) -> None:
        """Add tokens for `words`. By default the vocabulary is fixed, and nothing is added."""

    def get_token_ids(self, encoded: EncodedText) -> list[int]:
        """Return the token ID of each position of `encoded`."""
        return list(encoded)

    def embed_words(self, words: Sequence[str]) -> Tensor:
        token_ids = self.tokenize_fragments(words)
        flat_ids = torch.tensor(list(chain(*token_ids)), dtype=torch.long, device=self.device)
        offsets = flat_ids.new_tensor([0, *accumulate(map(len, token_ids[:-1]))])
        if self.has_embedding_table:
            table = self.embedding.weight.detach()
        else:  # one-hot vectors over the tokens of `words`
            unique_ids, flat_ids = flat_ids.unique(return_inverse=True)
            table = torch.eye(max(len(unique_ids), 1), device=self.device)
        return nn.functional.embedding_bag(flat_ids, table, offsets).float()

    def estimate_edit_effects(
        self,
        text: Text,
        gradient: Tensor,
        spans: Sequence[Span],
        options: Sequence[tuple[str, ...]],
    ) -> list[np.ndarray]:
        alignments = self._align_edits(text, spans, options)
        input_ids = np.array(self.get_token_ids(self.encode([text])[0]))
        row_indices, products = self._compute_inner_products(
            [input_ids, *(alignment.token_ids for _, alignment in alignments)], gradient
        )
        effects = []
        for (positions, alignment), replacements in zip(alignments, options, strict=True):
            option_indices, position_offsets, token_ids, weights = alignment
            added_products = weights * products[row_indices[token_ids], positions[position_offsets]]
            removed_sum = products[row_indices[input_ids[positions]], positions].sum()
            effects.append(
                np.bincount(option_indices, added_products, len(replacements)) - removed_sum
            )
        return effects

    def _align_edits(
        self, text: Text, spans: Sequence[Span], options: Sequence[tuple[str, ...]]
    ) -> list[tuple[np.ndarray, TokenAlignment]]:
        """Return, for each span, the positions that it covers and the alignment of its options."""
        tokens = sorted(
            (span, position)
            for position, span in enumerate(self.get_token_spans(text))
            if span[2] > span[1]
        )
        token_starts = [(side, start) for (side, start, _), _ in tokens]
        token_ends = [(side, end) for (side, _, end), _ in tokens]
        token_positions = np.array([position for _, position in tokens], np.int64)
        alignments = []
        for (side, start, end), replacements in zip(spans, options, strict=True):
            side_text = get_sides(text)[side]
            word_start, word_end = start, end
            if len(replacements) <= MAX_OPTIONS_IN_CONTEXT:
                word_start, word_end = _find_enclosing_word(side_text, start, end)
            first_index = bisect_right(token_ends, (side, word_start))
            positions = token_positions[first_index : bisect_left(token_starts, (side, word_end))]
            alignment = self._align_options_cached(
                get_leading_space(side_text, word_start) + side_text[word_start:start],
                replacements if len(positions) else (),
                side_text[end:word_end],
                len(positions),
            )
            alignments.append((positions, alignment))
        return alignments

    @cached_property
    def _align_options_cached(self) -> MemoizedMethod[TokenAlignment]:
        return MemoizedMethod(self._align_options, ALIGNMENT_CACHE_SIZE)

    def _align_options(
        self, prefix: str, options: tuple[str, ...], suffix: str, position_count: int
    ) -> TokenAlignment:
        fragments = [prefix + option + suffix for option in options]
        return align_tokens(self.tokenize_fragments(fragments) if options else [], position_count)

    def _compute_inner_products(
        self, id_arrays: list[np.ndarray], gradient: Tensor
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return row indices by token ID, and the (token, position) products with `gradient`."""
        table = self.embedding.weight.detach()
        is_used = np.zeros(len(table), bool)
        for token_ids in id_arrays:
            is_used[token_ids] = True
        vectors = table[torch.from_numpy(is_used.nonzero()[0])].float()
        return is_used.cumsum() - 1, (vectors @ gradient.T).cpu().numpy()

    def _trace_embeddings(
        self, batch: Sequence[EncodedText], classifier: BatchClassifier
    ) -> tuple[Tensor, Tensor]:
        mask = classifier.create_mask(batch)
        token_ids = torch.tensor(list(chain(*map(self.get_token_ids, batch))), device=self.device)
        table = self.embedding.weight
        leaf = table.new_zeros((len(token_ids), table.shape[1]), requires_grad=True)
        is_attached = False

        def is_batch_first(input_ids: Tensor) -> bool:
            input_ids = input_ids[:, : mask.shape[1]]  # Longformer and BigBird append extra padding
            return input_ids.shape == mask.shape and input_ids[mask].equal(token_ids)

        def attach_leaf(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            nonlocal is_attached
            if is_attached:  # the decoder of an encoder-decoder repeats the lookup
                return output
            is_transposed = not is_batch_first(inputs[0])  # XLNet's shape is (L, N)
            if is_transposed and not is_batch_first(inputs[0].T):
                return output
            is_attached = True
            # Gemma and BART scale the lookup, and estimates multiply by the unscaled table.
            offsets = pad_rows(leaf, mask) * getattr(module, "embed_scale", 1)
            length = output.shape[0 if is_transposed else 1]
            offsets = nn.functional.pad(offsets, (0, 0, 0, length - mask.shape[1])).to(output.dtype)
            return output.detach() + (offsets.transpose(0, 1) if is_transposed else offsets)

        with ExitStack() as hooks:
            for module in self.get_embedding_modules():
                hooks.enter_context(module.register_forward_hook(attach_leaf))
            return classifier(batch), leaf


def get_leading_space(text: str, start: int) -> str:
    """Return the space before `text[start]`, if any; it changes a byte-level token's ID."""
    return " " if text[start - 1 : start] == " " else ""


def _find_enclosing_word(text: str, start: int, end: int) -> tuple[int, int]:
    """Extend a range over adjacent letters and digits, except ideographs, which are tokens."""
    min_start, max_end = (
        max(start - MAX_CONTEXT_LENGTH, 0),
        min(end + MAX_CONTEXT_LENGTH, len(text)),
    )
    while start > min_start and text[start - 1].isalnum() and text[start - 1] < FIRST_IDEOGRAPH:
        start -= 1
    while end < max_end and text[end].isalnum() and text[end] < FIRST_IDEOGRAPH:
        end += 1
    return start, end
