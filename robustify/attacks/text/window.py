"""Restrict a search space to the slots that a truncating model reads."""

from collections.abc import Sequence
from dataclasses import replace

from robustify.data.examples import Text, get_sides
from robustify.threats.text.space import Space
from robustify.victims.text.base import TextVictim

type Window = Sequence[tuple[int, int]]
"""For each side of a text, the range of characters that the model reads."""


def restrict_to_window(space: Space, victim: TextVictim) -> tuple[Space, Sequence[int]]:
    """Remove the slots outside the input window of `victim`, so that they are not queried.

    Returns:
        The restricted space, and each of its slots' index in `space`. If slots were removed,
        `is_sampled` is set, because an edit that shortens the text can move them into the window.
    """
    if not space.slots:
        return space, ()
    window: Window = victim.get_window(space.text)
    if len(_find_slots_in_window(space, window)) < len(space.slots):
        window = _extend_untruncated_ends(window, space.text, victim)
    indices = _find_slots_in_window(space, window)
    if len(indices) == len(space.slots):
        return space, range(len(indices))
    slots = tuple(space.slots[index] for index in indices)
    return replace(space, slots=slots, is_sampled=True), indices


def _find_slots_in_window(space: Space, window: Window) -> list[int]:
    # Inclusive, so that an insertion at either end of the window is searched.
    return [
        index
        for index, slot in enumerate(space.slots)
        if slot.end >= window[slot.side][0] and slot.start <= window[slot.side][1]
    ]


def _extend_untruncated_ends(window: Window, text: Text, victim: TextVictim) -> Window:
    """Extend `window` to each end of the text at which the victim does not truncate it.

    A window also excludes outer characters that the tokenizer drops, such as invisible ones.
    """
    padded_sides = [f"a {side} a" for side in get_sides(text)]
    padded_text = padded_sides[0] if isinstance(text, str) else (padded_sides[0], padded_sides[1])
    return [
        (start if padded_start > 0 else 0, end if padded_end < len(side) else len(side))
        for (start, end), (padded_start, padded_end), side in zip(
            window, victim.get_window(padded_text), padded_sides, strict=True
        )
    ]
