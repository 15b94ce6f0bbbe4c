"""The window of a text: the characters that remain after truncation."""

from collections.abc import Sequence
from typing import Any

from robustify.data.examples import Text, get_sides

type Span = tuple[int, int, int]
"""`(side, start, end)`: a character range in a text, or in one side of a text pair."""
type Window = tuple[tuple[int, int], ...]
"""For each side of a text, the character range `(start, end)` that the model reads."""

SPECIAL_TOKEN_SPAN: Span = (0, 0, 0)


def get_encoding_spans(encoding: Any) -> list[Span]:
    """Return the span of each token of a `tokenizers.Encoding`; special tokens get empty spans."""
    return [
        SPECIAL_TOKEN_SPAN if side is None else (side, *offsets)
        for side, offsets in zip(encoding.sequence_ids, encoding.offsets, strict=True)
    ]


def compute_window(text: Text, token_spans: Sequence[Span]) -> Window:
    """Return the character ranges that `token_spans` cover, under left or right truncation.

    Args:
        text: A text or a text pair.
        token_spans: The spans of the tokens that remain after truncation.

    Returns:
        One range for each side. It extends over leading and trailing whitespace.
    """
    window = []
    for index, side in enumerate(get_sides(text)):
        ranges = [span[1:] for span in token_spans if span[0] == index and span[2] > span[1]]
        start = min((start for start, _ in ranges), default=0)
        end = max((end for _, end in ranges), default=0)
        window.append(
            (start if side[:start].strip() else 0, end if side[end:].strip() else len(side))
        )
    return tuple(window)
