"""The base class of text threats: the edit budget, and the editable side of a text pair."""

import math
from abc import abstractmethod
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from robustify.data.examples import Text, get_sides
from robustify.threats.base import Threat
from robustify.threats.text.space import Edits, Slot, Space
from robustify.threats.text.space_cache import SpaceCache
from robustify.validation import PositiveFraction, validate_value

SIDE_INDICES = {"first": (0,), "second": (1,), "both": (0, 1)}
WORD_QUERY_BUDGET = 200
CHARACTER_QUERY_BUDGET = 2000
SHORT_TEXT_WORD_COUNT = 16
SHORT_TEXT_CHARACTER_COUNT = 80


class TextThreat(Threat[Text, Edits]):
    """A threat that replaces at most `ceil(max_edits * unit_count)` slots of a text.

    A subclass sets `name` and `unit` and implements `cut`. It may override the capabilities
    `is_sampled`, `edits_characters`, `base_query_budget`, `short_text_length` and
    `options_per_pass` with class attributes.

    Args:
        max_edits: The fraction of a text's units that may be edited, above 0 and at most 1.
        side: The editable text of a pair: `first`, `second` or `both`.

    Raises:
        UsageError: `max_edits` or `side` is invalid.
    """

    modality = "text"
    is_sampled: ClassVar[bool] = False
    """Whether `cut` returns only a sample of the admissible options, which rules out proofs."""
    options_per_pass: ClassVar[int] = 128
    """The number of a slot's options that one pass over a long text tries."""

    def __init__(self, *, max_edits: float, side: str = "both") -> None:
        # Not converted to float, because `describe` must return the value as it was given.
        fraction = validate_value("threat.max_edits", max_edits, PositiveFraction)
        self.max_edits: float = max_edits if type(max_edits) is int else fraction
        self.side: str = validate_value("threat.side", side, Literal["first", "second", "both"])
        self._space_cache = SpaceCache()

    @property
    def edits_characters(self) -> bool:
        """Whether slots are single characters, which selects the character-level searches."""
        return self.unit == "characters"

    @property
    def base_query_budget(self) -> int:
        """The default number of queries for a short text."""
        return CHARACTER_QUERY_BUDGET if self.edits_characters else WORD_QUERY_BUDGET

    @property
    def short_text_length(self) -> int:
        """The length, in `unit`, up to which a text gets only `base_query_budget`."""
        return SHORT_TEXT_CHARACTER_COUNT if self.edits_characters else SHORT_TEXT_WORD_COUNT

    @abstractmethod
    def cut(self, text: str) -> tuple[list[Slot], int]:
        """Split `text` into slots. Equal texts must give equal slots.

        Args:
            text: A single text, or one side of a pair.

        Returns:
            The non-overlapping slots that have options, and the number of units (words or
            characters) in the whole text.
        """

    def space(self, text: Text) -> Space:
        """Return the search space of `text`. Recently used spaces are cached.

        Args:
            text: A string, or a pair of strings.

        Returns:
            The slots of the editable texts, with the edit budget.
        """
        space = self._space_cache.get(text)
        if space is None:
            space = self._create_space(text)
            self._space_cache.add(space)
        return space

    def admits(self, original: Text, change: Edits) -> bool:
        return self.space(original).admits(change)

    def apply(self, original: Text, change: Edits) -> Text:
        return self.space(original).render(change)

    def compute_size(self, original: Text, change: Edits) -> float:
        return len(change)

    def scale_budget(self, fraction: float, /) -> Self:
        scaled_threat = copy(self)
        TextThreat.__init__(scaled_threat, max_edits=fraction * self.max_edits, side=self.side)
        return scaled_threat

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "max_edits": self.max_edits, "side": self.side}

    def _create_space(self, text: Text) -> Space:
        slots: list[Slot] = []
        unit_count = 0
        for side in (0,) if isinstance(text, str) else SIDE_INDICES[self.side]:
            side_slots, side_unit_count = self.cut(get_sides(text)[side])
            slots += [replace(slot, side=side) for slot in side_slots] if side else side_slots
            unit_count += side_unit_count
        # `Space.render` requires reading order, and the searches require at least one option.
        slots = sorted(
            (slot for slot in slots if slot.options),
            key=lambda slot: (slot.side, slot.start, slot.end),
        )
        # Rounded first, because 0.1 * 30 is slightly above 3 in floating point.
        max_edits = math.ceil(round(self.max_edits * unit_count, 9))
        return Space(text, tuple(slots), max_edits, self.is_sampled, unit_count)
