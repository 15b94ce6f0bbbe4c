"""Random choices that the perturbation families share."""

from collections.abc import Callable, Sequence
from random import Random

import regex

ALPHABETIC = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Arabic}\p{Hebrew}\p{Armenian}]")
GRAPHEME = regex.compile(r"\X")
RARE_FORM_PROBABILITY = 0.05
"""The probability of sampling a rare or barely legible form."""


def choose_ranked_item[Item](items: Sequence[Item], rng: Random) -> Item:
    """Sample from `items`, sorted by descending frequency; the first 1/8 has probability 0.5."""
    return items[int(len(items) * rng.random() ** 3)]


def choose_indices(indices: Sequence[int], rng: Random, max_count: int | None = None) -> list[int]:
    """Sample between 1 and `max_count` of `indices` without replacement."""
    max_count = len(indices) if max_count is None else min(max_count, len(indices))
    random_value = rng.random()
    if random_value < 0.4:
        index_count = 1
    elif random_value < 0.7:
        index_count = max_count
    else:
        index_count = int(rng.random() * max_count) + 1
    return rng.sample(indices, min(index_count, max_count))


def split_graphemes(word: str) -> list[str]:
    """Split `word` into characters, each with its combining marks."""
    return list(word) if word.isascii() else GRAPHEME.findall(word)


def substitute_characters(
    word: str, get_forms: Callable[[str], Sequence[str]], rng: Random, max_count: int | None = None
) -> str:
    """Replace up to `max_count` random characters of `word` by ranked forms from `get_forms`."""
    characters = list(word)
    indices = [index for index, character in enumerate(word) if get_forms(character)]
    for index in choose_indices(indices, rng, max_count):
        characters[index] = choose_ranked_item(get_forms(word[index]), rng)
    return "".join(characters)


def insert_between_graphemes(word: str, insertion: str, rng: Random) -> str:
    """Insert `insertion` into one, several or all gaps of `word`, or after a single character."""
    graphemes = split_graphemes(word)
    for index in choose_indices(range(max(len(graphemes) - 1, 1)), rng):
        graphemes[index] += insertion
    return "".join(graphemes)


def swap_adjacent_graphemes(word: str, rng: Random, first_index: int = 0) -> str:
    """Swap two adjacent characters of `word`, at `first_index` or later."""
    graphemes = split_graphemes(word)
    if len(graphemes) < first_index + 2:
        return word
    index = rng.randrange(first_index, len(graphemes) - 1)
    graphemes[index : index + 2] = graphemes[index + 1], graphemes[index]
    return "".join(graphemes)
