"""The maximum sequence length of a transformers model, derived from its configuration."""

from collections.abc import Mapping
from typing import Any

NO_LIMIT = 1_000_000
"""The sentinel length, in tokens, of a model without a position limit."""
LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")
PADDING_OFFSET_MODEL_TYPES = frozenset(
    {
        "camembert",
        "data2vec-text",
        "esm",
        "ibert",
        "layoutlmv3",
        "lilt",
        "longformer",
        "luke",
        "markuplm",
        "roberta",
        "roberta-prelayernorm",
        "xlm-roberta",
        "xlm-roberta-xl",
        "xmod",
    }
)
"""Architectures whose first position index is `pad_token_id + 1`."""
MPNET_POSITION_OFFSET = 2
"""MPNet uses padding index 1 whatever its `pad_token_id` is."""


def get_position_limit(config: Mapping[str, Any]) -> int:
    """Return the maximum token count, special tokens included, of a transformers model.

    Args:
        config: The contents of `config.json`, or `model.config.to_dict()`.

    Returns:
        The number of usable positions, or `NO_LIMIT` if `config` declares no maximum.
    """
    config = config.get("text_config") or config
    length = next((config[key] for key in LENGTH_KEYS if config.get(key)), 0)
    return length - _get_position_offset(config) if length > 0 else NO_LIMIT


def _get_position_offset(config: Mapping[str, Any]) -> int:
    model_type = config.get("model_type")
    if model_type == "mpnet":
        return MPNET_POSITION_OFFSET
    is_rotary = config.get("position_embedding_type") == "rotary"  # an option of ESM
    if model_type not in PADDING_OFFSET_MODEL_TYPES or is_rotary:
        return 0
    pad_token_id = config.get("pad_token_id")
    return (1 if pad_token_id is None else pad_token_id) + 1
