"""Format user-supplied values for error messages and notes."""

from collections.abc import Sequence


def format_values(values: Sequence[object], max_count: int = 8) -> str:
    """Join the first `max_count` values, truncated, and quoted to escape control codes."""
    joined_values = ", ".join(repr(str(value)[:40]) for value in values[:max_count]) or "nothing"
    return (
        joined_values
        if len(values) <= max_count
        else f"{joined_values} and {len(values) - max_count} more"
    )
