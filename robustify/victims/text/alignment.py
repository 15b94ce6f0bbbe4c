"""Alignment of a replacement's tokens with the token positions that it replaces."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class TokenAlignment(NamedTuple):
    """A sparse alignment: one entry for each overlap of an option's token with a position.

    Attributes:
        option_indices: The index of the option that the token belongs to.
        position_offsets: The index of the position among those that are replaced.
        token_ids: The ID of the token.
        weights: The fraction of the position that the token covers.
    """

    option_indices: np.ndarray
    position_offsets: np.ndarray
    token_ids: np.ndarray
    weights: np.ndarray


def align_tokens(option_token_ids: Sequence[Sequence[int]], position_count: int) -> TokenAlignment:
    """Distribute each option's tokens evenly over `position_count` positions.

    An option with exactly `position_count` tokens is aligned one to one, which makes its
    first-order estimate exact.
    """
    entries = []
    for option_index, token_ids in enumerate(option_token_ids):
        token_count = len(token_ids)
        for index, token_id in enumerate(token_ids):
            # In these integer units, a token is `position_count` wide and a position `token_count`.
            start, end = index * position_count, (index + 1) * position_count
            for offset in range(start // token_count, position_count):
                overlap = min((offset + 1) * token_count, end) - max(offset * token_count, start)
                if overlap <= 0:
                    break
                entries.append((option_index, offset, token_id, overlap / token_count))
    columns = np.array(entries).reshape(-1, 4).T
    option_indices, position_offsets, aligned_ids = columns[:3].astype(np.int64)
    return TokenAlignment(option_indices, position_offsets, aligned_ids, columns[3])
