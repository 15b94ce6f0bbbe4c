"""Memoization of methods for objects that are pickled or deep-copied."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any


class MemoizedMethod[Result]:
    """An LRU cache of a bound `method`. Unlike `lru_cache`, it can be pickled; a copy is empty."""

    def __init__(self, method: Callable[..., Result], max_size: int) -> None:
        self._method = method
        self._max_size = max_size
        self._cached_method = lru_cache(max_size)(method)

    def __call__(self, *arguments: Hashable) -> Result:
        return self._cached_method(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._method, self._max_size)

    def clear_cache(self) -> None:
        """Discard all cached results."""
        self._cached_method.cache_clear()
