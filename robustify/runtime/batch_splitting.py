"""Splitting of batches that do not fit in memory."""

import sys
from collections.abc import Callable

import torch

from robustify.errors import UsageError


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation on any device."""
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    )


class BatchSplitter:
    """Process rows in batches whose size is halved after each out-of-memory error."""

    def __init__(self) -> None:
        self.batch_size_limit = sys.maxsize

    def map[Result](
        self, function: Callable[[slice], Result], row_count: int, max_batch_size: int = sys.maxsize
    ) -> list[Result]:
        """Call `function` on consecutive slices of `row_count` rows.

        Args:
            function: Processes one slice. It must be safe to retry after a failure.
            row_count: The total number of rows. Zero results in one call with an empty slice.
            max_batch_size: The maximum length of a slice.

        Returns:
            The result for each slice, in order.

        Raises:
            UsageError: A single row does not fit in memory.
        """
        results: list[Result] = []
        start = 0
        while start < row_count or not results:
            batch_size = min(self.batch_size_limit, max_batch_size, row_count - start)
            try:
                results.append(function(slice(start, start + batch_size)))
                start += batch_size
            except (RuntimeError, MemoryError) as error:
                self.reduce_limit(error, batch_size)
        return results

    def reduce_limit(self, error: BaseException, failed_batch_size: int) -> None:
        """Halve the batch size limit after an out-of-memory `error`; re-raise any other error.

        Raises:
            UsageError: `failed_batch_size` is already 1.
        """
        if not is_out_of_memory(error):
            raise error
        if failed_batch_size <= 1:
            raise UsageError(
                "The model runs out of memory on a single example. Free some memory, or lower "
                "victim.max_length or victim.image_size."
            ) from error
        self.batch_size_limit = (failed_batch_size + 1) // 2
