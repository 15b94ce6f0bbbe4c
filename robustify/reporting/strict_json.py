"""JSON serialization without NaN, infinities or raw Unicode line separators."""

import json
import math
from typing import Any

# JSON allows these unescaped, but str.splitlines and some editors end a line at them.
LINE_SEPARATOR_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def serialize_json(value: Any, indent: int | None = None) -> str:
    """Serialize `value` with non-ASCII text unescaped, and null for NaN and infinities."""
    text = json.dumps(_replace_non_finite(value), ensure_ascii=False, indent=indent)
    return text.translate(LINE_SEPARATOR_ESCAPES)


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
