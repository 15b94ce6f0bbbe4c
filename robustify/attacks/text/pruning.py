"""Remove the options of a sampled search space that are redundant or rarely effective."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from robustify.data.examples import get_sides
from robustify.threats.text.space import Slot, Space
from robustify.victims.text.base import TextVictim
from robustify.victims.text.tokens import TokenVictim, get_leading_space


def prune_options(
    space: Space, victim: TextVictim, family_weights: Mapping[str, float], rng: np.random.Generator
) -> tuple[Space, list[int]]:
    """Remove options from `space`, and the slots that are left without any.

    Args:
        space: A sampled space. An exhaustive one must keep all options for its proof.
        victim: Options with identical tokens under its tokenizer are deduplicated.
        family_weights: The probability of keeping an option of each family; 1 if absent.
            A slot of which no option is sampled keeps all of them.
        rng: The random number generator that samples the options.

    Returns:
        The pruned space, and each of its slots' index in `space`.
    """
    slots = {}
    for index, slot in enumerate(space.slots):
        if family_weights and slot.families:
            weights = [
                max(family_weights.get(name, 1) for name in names) for names in slot.families
            ]
            mask = rng.random(len(weights)) < weights
            slot = _select_options(slot, mask.tolist()) if mask.any() else slot
        if isinstance(victim, TokenVictim):
            slot = _select_options(slot, _find_distinct_options(space, slot, victim))
        if slot.options:
            slots[index] = slot
    return replace(space, slots=tuple(slots.values())), list(slots)


def _find_distinct_options(space: Space, slot: Slot, victim: TokenVictim) -> list[bool]:
    """Return a mask of the options whose tokens differ from the original's and earlier options'."""
    text = get_sides(space.text)[slot.side]
    original = text[slot.start : slot.end]
    if not original.strip():  # an insertion or a space changes the adjacent words' tokens
        return [True] * len(slot.options)
    prefix = get_leading_space(text, slot.start)
    fragments = [prefix + option for option in (original, *slot.options)]
    first_indices: dict[tuple[int, ...], int] = {}
    return [
        first_indices.setdefault(tuple(token_ids), index) == index
        for index, token_ids in enumerate(victim.tokenize_fragments(fragments))
    ][1:]


def _select_options(slot: Slot, mask: list[bool]) -> Slot:
    return replace(
        slot,
        options=tuple(compress(slot.options, mask)),
        families=tuple(compress(slot.families, mask)),
    )
