"""A padding-free forward pass for BERT-family classifiers, on the model's own weights.

Linear layers process only non-padding tokens, and the last layer only the classified token. In
training mode, attention dropout is skipped; the other dropout layers are applied.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustify.runtime import onednn
from robustify.runtime.precision import autocast

TOKEN_COUNT_MULTIPLE = 32
"""Token counts are rounded up to a multiple of this, because oneDNN caches a kernel per shape."""
MIN_VECTORIZED_LENGTH = 16
"""On shorter rows, torch's softmax is not vectorized and is several times slower."""
PACKABLE_CLASS_NAMES = frozenset(
    f"{family}ForSequenceClassification"
    for family in ("Bert", "DistilBert", "Roberta", "XLMRoberta")
)


class LayerModules(NamedTuple):
    """The submodules of one encoder layer, or their paths within the layer."""

    query: Any
    key: Any
    value: Any
    attention_output: Any
    attention_dropout: Any
    attention_norm: Any
    intermediate: Any
    activation: Any
    output: Any
    output_dropout: Any
    output_norm: Any


BERT_PATHS = LayerModules(
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    attention_output="attention.output.dense",
    attention_dropout="attention.output.dropout",
    attention_norm="attention.output.LayerNorm",
    intermediate="intermediate.dense",
    activation="intermediate.intermediate_act_fn",
    output="output.dense",
    output_dropout="output.dropout",
    output_norm="output.LayerNorm",
)
DISTILBERT_PATHS = LayerModules(
    query="attention.q_lin",
    key="attention.k_lin",
    value="attention.v_lin",
    attention_output="attention.out_lin",
    attention_dropout=None,
    attention_norm="sa_layer_norm",
    intermediate="ffn.lin1",
    activation="ffn.activation",
    output="ffn.lin2",
    output_dropout="ffn.dropout",
    output_norm="output_layer_norm",
)


def is_packable(model: Any) -> bool:
    """Return whether `model` is a supported encoder without hooks or custom modules."""
    if type(model).__name__ not in PACKABLE_CLASS_NAMES:
        return False
    return not getattr(model.config, "is_decoder", False) and not any(
        module._forward_hooks
        or module._forward_pre_hooks
        or "forward" in vars(module)
        or not type(module).__module__.startswith(("torch.nn.modules.", "transformers."))
        for module in model.modules()
    )


@dataclass
class Projection:
    """A linear layer that uses oneDNN where it is available."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def from_layers(cls, *layers: nn.Linear, dtype: torch.dtype) -> Self:
        """Fuse `layers`, which take the same input, into one projection of `dtype`."""

        def concatenate_tensors(tensors: list[Tensor]) -> Tensor:
            tensors = [tensor.to(dtype) for tensor in tensors]
            return tensors[0] if len(tensors) == 1 else torch.cat(tensors)

        return cls(
            concatenate_tensors([layer.weight for layer in layers]),
            concatenate_tensors([layer.bias for layer in layers]),
        )

    def __call__(self, rows: Tensor, activation: nn.Module | None = None) -> Tensor:
        rows = rows.to(self.weight.dtype)
        if torch.is_grad_enabled() or not onednn.is_supported_input(rows):
            output = onednn.linear(rows, self.weight, self.bias)
        elif type(activation).__name__ == "GELUActivation":
            return onednn.compute_linear(rows, self._reordered_weight, self.bias, apply_gelu=True)
        else:
            output = onednn.compute_linear(rows, self._reordered_weight, self.bias)
        return activation(output) if activation else output

    @cached_property
    def _reordered_weight(self) -> Tensor:
        return onednn.reorder_weight(self.weight)


class PackingIndex:
    """Indices between the padded layout `(N * L, D)` and the packed layout `(P, D)`."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask
        indices = mask.flatten().nonzero()[:, 0]
        self.padded_indices = functional.pad(indices, (0, -len(indices) % TOKEN_COUNT_MULTIPLE))
        self.packed_indices = mask.flatten().cumsum(0) - 1  # padding repeats a token, and is masked
        self.first_token_indices = self.packed_indices[:: mask.shape[1]]

    def pack_rows(self, padded: Tensor) -> Tensor:
        """Convert from the padded layout to the packed layout."""
        return padded.index_select(0, self.padded_indices)

    def unpack_rows(self, packed: Tensor) -> Tensor:
        """Convert from the packed layout to the padded layout."""
        return packed.index_select(0, self.packed_indices)


class PackedLayer:
    """One encoder layer on packed hidden states of shape `(P, D)`."""

    def __init__(
        self, layer: nn.Module, paths: LayerModules, head_count: int, dtype: torch.dtype
    ) -> None:
        self.modules = modules = LayerModules(
            *(layer.get_submodule(path) if path else nn.Identity() for path in paths)
        )
        self.query_key_value = Projection.from_layers(
            modules.query, modules.key, modules.value, dtype=dtype
        )
        self.attention_output = Projection.from_layers(modules.attention_output, dtype=dtype)
        self.intermediate = Projection.from_layers(modules.intermediate, dtype=dtype)
        self.output = Projection.from_layers(modules.output, dtype=dtype)
        self.head_count = head_count

    def transform_all_tokens(self, hidden: Tensor, index: PackingIndex) -> Tensor:
        """Return the layer's output for every token, shape `(P, D)`."""
        query, key, value = self._project_heads(hidden, index)
        context = _compute_attention(query, key, value, index.mask)
        return self._apply_feed_forward(hidden, index.pack_rows(context))

    def transform_first_tokens(self, hidden: Tensor, index: PackingIndex) -> Tensor:
        """Return the layer's output for the first token of each row, shape `(N, D)`."""
        query, key, value = self._project_heads(hidden, index)
        context = _compute_attention(query[:, :, :1], key, value, index.mask)
        return self._apply_feed_forward(hidden.index_select(0, index.first_token_indices), context)

    def _project_heads(self, hidden: Tensor, index: PackingIndex) -> tuple[Tensor, ...]:
        """Return the query, key and value, each of shape `(N, heads, L, D / heads)`."""
        padded = index.unpack_rows(self.query_key_value(hidden))
        heads = padded.view(*index.mask.shape, 3, self.head_count, -1)
        return heads.permute(2, 0, 3, 1, 4).unbind()

    def _apply_feed_forward(self, hidden: Tensor, context: Tensor) -> Tensor:
        modules = self.modules
        attention_output = modules.attention_dropout(self.attention_output(context))
        hidden = modules.attention_norm(hidden + attention_output)
        output = self.output(self.intermediate(hidden, modules.activation))
        return modules.output_norm(hidden + modules.output_dropout(output))


def _compute_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Return the attention context with its heads concatenated, shape `(N * queries, D)`."""
    mask = mask[:, None, None]
    if not query.is_cpu or (query.dtype == torch.float32 and not query.requires_grad):
        context = functional.scaled_dot_product_attention(query, key, value, mask)
    else:  # on a CPU, the fused kernel is two to five times slower in bfloat16 or in backward
        products = query.contiguous() @ key.contiguous().mT
        scores = torch.add(mask.log(), products, alpha=query.shape[-1] ** -0.5)
        context = _compute_softmax(scores).to(value.dtype) @ value.contiguous()
    return context.transpose(1, 2).flatten(2).flatten(0, 1)


def _compute_softmax(scores: Tensor) -> Tensor:
    if scores.shape[-1] >= MIN_VECTORIZED_LENGTH:
        return scores.softmax(-1)
    weights = (scores - scores.detach().amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


class PackedClassifier:
    """The packed forward pass, valid until the weights of `model` change.

    Args:
        model: A model for which `is_packable` is true.
        low_precision: Whether matrix products, and nothing else, run in bfloat16.
    """

    def __init__(self, model: Any, low_precision: bool) -> None:
        self.model = model
        self.is_distilbert = model.config.model_type == "distilbert"
        encoder = model.base_model.transformer if self.is_distilbert else model.base_model.encoder
        paths = DISTILBERT_PATHS if self.is_distilbert else BERT_PATHS
        dtype = torch.bfloat16 if low_precision else torch.float32
        head_count = model.config.num_attention_heads
        self.layers = [PackedLayer(layer, paths, head_count, dtype) for layer in encoder.layer]

    def __call__(self, attention_mask: Tensor, **inputs: Tensor) -> Tensor:
        """Return logits of shape `(N, C)` for right-padded inputs of shape `(N, L)`."""
        if self.is_distilbert:
            inputs.pop("token_type_ids", None)
        with autocast(attention_mask.device, low_precision=False):
            index = PackingIndex(attention_mask.bool())
            hidden = index.pack_rows(self.model.base_model.embeddings(**inputs).flatten(0, 1))
            for layer in self.layers[:-1]:
                hidden = layer.transform_all_tokens(hidden, index)
            return self._apply_head(self.layers[-1].transform_first_tokens(hidden, index))

    def _apply_head(self, first_tokens: Tensor) -> Tensor:
        model = self.model
        if self.is_distilbert:
            return model.classifier(model.dropout(model.pre_classifier(first_tokens).relu()))
        if model.config.model_type == "bert":
            return model.classifier(model.dropout(model.bert.pooler(first_tokens[:, None])))
        return model.classifier(first_tokens[:, None])
