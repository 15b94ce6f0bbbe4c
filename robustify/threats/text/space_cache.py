"""A least-recently-used cache of search spaces, bounded by their total size."""

from collections import OrderedDict
from typing import Self

from robustify.data.examples import Text
from robustify.threats.text.space import Space

MAX_SPACE_COUNT = 2048
MAX_OBJECT_COUNT = 2_000_000
"""Slots and option strings in all cached spaces: roughly 200 MB."""


class SpaceCache:
    """Search spaces by text. A copied or unpickled cache is empty."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Text, tuple[Space, int]] = OrderedDict()
        self._object_count = 0

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def get(self, text: Text) -> Space | None:
        """Return the cached space of `text`, or None."""
        if text not in self._entries:
            return None
        self._entries.move_to_end(text)
        return self._entries[text][0]

    def add(self, space: Space) -> None:
        """Store `space`, and evict the least recently used other spaces to stay within bounds."""
        # Slots often share one tuple of options, which takes memory only once.
        option_counts = {id(slot.options): len(slot.options) for slot in space.slots}
        object_count = len(space.slots) + sum(option_counts.values())
        while self._entries and (
            len(self._entries) >= MAX_SPACE_COUNT
            or self._object_count + object_count > MAX_OBJECT_COUNT
        ):
            _, (_, evicted_count) = self._entries.popitem(last=False)
            self._object_count -= evicted_count
        self._entries[space.text] = space, object_count
        self._object_count += object_count
