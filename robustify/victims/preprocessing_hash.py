"""Hashing of everything besides the weights that determines a victim's predictions."""

import hashlib
from typing import Any

from robustify.victims.base import Victim


def compute_preprocessing_hash(victim: Victim) -> str:
    """Hash the label names, settings and tokenizer, whose changes may not affect clean logits."""
    parts = [getattr(victim, name, None) for name in ("label_names", "settings", "max_length")]
    tokenizer: Any = getattr(victim, "tokenizer", None)
    if hasattr(tokenizer, "get_vocab"):
        parts += [sorted(tokenizer.get_vocab().items()), tokenizer.truncation_side]
    if hasattr(tokenizer, "backend_tokenizer"):
        # RoFormer's backend contains Python code and cannot be serialized as a whole.
        parts.append(tokenizer.backend_tokenizer.normalizer)
    return hashlib.sha256(repr(parts).encode()).hexdigest()
