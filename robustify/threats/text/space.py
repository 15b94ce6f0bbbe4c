"""The search space of one text: character spans (slots), each with its possible replacements."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, compress, product

from robustify.data.examples import FIRST_IDEOGRAPH, Text, get_sides

type Edits = Mapping[int, str]
"""For each edited slot's index, the replacement string."""
type _EditChain = tuple[_EditChain, int, str] | None
"""A linked list of (earlier edits, slot index, replacement), which is extended without copying."""
SYNONYM = ("synonym",)


@dataclass(frozen=True, slots=True)
class Slot:
    """A span of a text that one edit replaces.

    Args:
        start: The offset of the first character.
        end: The offset after the last character; equal to `start` for an insertion.
        options: Distinct replacements, the most natural first. They exclude the original span,
            unless all slots share one vocabulary.
        families: For each option, the perturbation families that produce it; empty if all options
            are synonyms.
        side: The index of the text that contains the span, in a pair. `TextThreat` sets it.
    """

    start: int
    end: int
    options: tuple[str, ...]
    families: tuple[tuple[str, ...], ...] = ()
    side: int = 0

    def get_synonyms(self) -> tuple[str, ...]:
        """Return the options that are other words, as opposed to respellings of the original."""
        if not self.families:
            return self.options
        return tuple(compress(self.options, (names == SYNONYM for names in self.families)))

    def get_respellings(self) -> tuple[str, ...]:
        """Return the options that are not synonyms, such as look-alike forms."""
        return tuple(compress(self.options, (names != SYNONYM for names in self.families)))


@dataclass(frozen=True)
class Space:
    """The texts that a threat admits as perturbations of one text.

    Args:
        text: The original text, or pair of texts.
        slots: The editable spans, in reading order and without overlaps.
        max_edits: The maximum number of edited slots.
        is_sampled: Whether the options are only a sample of those that the threat admits, so that
            no search can prove robustness.
        unit_count: The length of `text` in the threat's unit.
    """

    text: Text
    slots: tuple[Slot, ...]
    max_edits: int
    is_sampled: bool = False
    unit_count: int = 0

    def get_original(self, index: int) -> str:
        """Return the unedited content of the slot at `index`."""
        slot = self.slots[index]
        return get_sides(self.text)[slot.side][slot.start : slot.end]

    def count_options(self, limit_per_slot: int | None = None) -> int:
        """Return the number of single edits, counting at most `limit_per_slot` in each slot."""
        option_counts = (len(slot.options) for slot in self.slots)
        if limit_per_slot is None:
            return sum(option_counts)
        return sum(min(option_count, limit_per_slot) for option_count in option_counts)

    def group_slots_by_word(self, max_group_size: int) -> list[list[int]]:
        """Return the slot indices in groups of at most `max_group_size` adjacent letters."""
        groups: list[list[int]] = []
        previous_end = None
        for index, slot in enumerate(self.slots):
            original = self.get_original(index)
            is_letter = original.isalpha() and original < FIRST_IDEOGRAPH
            continues_word = is_letter and previous_end == (slot.side, slot.start)
            if not continues_word or len(groups[-1]) >= max_group_size:
                groups.append([])
            groups[-1].append(index)
            previous_end = (slot.side, slot.end) if is_letter else None
        return groups

    def admits(self, edits: Edits) -> bool:
        """Return whether `edits` uses only the slots' options, and at most `max_edits` of them."""
        return len(edits) <= self.max_edits and all(
            0 <= index < len(self.slots) and option in self.slots[index].options
            for index, option in edits.items()
        )

    def render(self, edits: Edits) -> Text:
        """Return the text with `edits` applied; characters outside edited slots are unchanged."""
        sides = get_sides(self.text)
        fragments: tuple[list[str], list[str]] = ([], [])
        offsets = [0, 0]
        for index in sorted(edits):
            slot = self.slots[index]
            side = slot.side
            fragments[side].append(sides[side][offsets[side] : slot.start] + edits[index])
            offsets[side] = slot.end
        first_text = "".join(fragments[0]) + sides[0][offsets[0] :]
        if isinstance(self.text, str):
            return first_text
        return first_text, "".join(fragments[1]) + sides[1][offsets[1] :]

    def get_edited_spans(self, edits: Edits) -> list[tuple[int, int, int]]:
        """Return each slot's (side, start, end) in the text that `edits` produces."""
        shifts = [0, 0]
        spans = []
        for index, slot in enumerate(self.slots):
            start = slot.start + shifts[slot.side]
            if index in edits:
                shifts[slot.side] += len(edits[index]) - (slot.end - slot.start)
            spans.append((slot.side, start, slot.end + shifts[slot.side]))
        return spans

    def find_edits(self, target: Text) -> Edits | None:
        """Return the fewest admissible edits that render as `target`, or None if there are none."""
        joined_target = "\0".join(get_sides(target))
        gaps = self._get_gaps()
        # Breadth-first search with one layer per edit. A node is a gap's index and its offset in
        # `joined_target`.
        layer: dict[tuple[int, int], _EditChain] = {(0, 0): None}
        visited = set()
        for _ in range(self.max_edits + 1):
            next_layer: dict[tuple[int, int], _EditChain] = {}
            for (index, offset), chain in layer.items():
                while (index, offset) not in visited and joined_target.startswith(
                    gaps[index], offset
                ):
                    visited.add((index, offset))
                    offset += len(gaps[index])
                    if index == len(self.slots):
                        if offset == len(joined_target):
                            edits = _convert_to_edits(chain)
                            if self.render(edits) == target:
                                return edits
                        break
                    options, original = self.slots[index].options, self.get_original(index)
                    for length in _get_option_lengths(options):
                        if (option := joined_target[offset : offset + length]) in options:
                            next_layer[index + 1, offset + len(option)] = (chain, index, option)
                    if not joined_target.startswith(original, offset):
                        break
                    index, offset = index + 1, offset + len(original)
            layer = next_layer
        return None

    def has_at_most(self, max_change_count: int) -> bool:
        """Return whether there are at most `max_change_count` admissible non-empty changes."""
        counts_by_size = [1] + [0] * min(self.max_edits, len(self.slots))
        for slot in self.slots:
            for size in range(len(counts_by_size) - 1, 0, -1):
                counts_by_size[size] += counts_by_size[size - 1] * len(slot.options)
            if sum(counts_by_size) - 1 > max_change_count:
                return False
        return True

    def enumerate_edits(self) -> Iterator[Edits]:
        """Yield every admissible non-empty change, in order of increasing edit count."""
        for size in range(1, min(self.max_edits, len(self.slots)) + 1):
            for indices in combinations(range(len(self.slots)), size):
                for options in product(*(self.slots[index].options for index in indices)):
                    yield dict(zip(indices, options, strict=True))

    def _get_gaps(self) -> list[str]:
        """Return the text before each slot and after the last, with a pair joined by NUL."""
        sides = get_sides(self.text)
        joined_text = "\0".join(sides)
        shifts = (0, len(sides[0]) + 1)
        starts = [slot.start + shifts[slot.side] for slot in self.slots] + [len(joined_text)]
        ends = [0] + [slot.end + shifts[slot.side] for slot in self.slots]
        return [joined_text[end:start] for end, start in zip(ends, starts, strict=True)]


def _convert_to_edits(chain: _EditChain) -> Edits:
    edits = []
    while chain is not None:
        chain, index, option = chain
        edits.append((index, option))
    return dict(reversed(edits))


@lru_cache(1024)
def _get_option_lengths(options: tuple[str, ...]) -> set[int]:
    return set(map(len, options))
