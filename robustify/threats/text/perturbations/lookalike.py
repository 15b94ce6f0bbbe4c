"""Chinese characters of similar shape (`垃圾` to `拉圾` or `垃级`)."""

from collections import defaultdict
from functools import cache
from random import Random

from robustify.threats.text.chinese.lookalikes import load_lookalike_table
from robustify.threats.text.chinese.pronunciation import get_pinyin
from robustify.threats.text.perturbations.hanzi import (
    HanziSubstitution,
    filter_replacements,
    load_character_frequencies,
    load_decompositions,
)
from robustify.threats.text.perturbations.sampling import (
    RARE_FORM_PROBABILITY,
    substitute_characters,
)

MAX_GLYPH_RANK = 5
MAX_COMPONENT_USES = 100
"""A component that occurs in more characters is a radical, which does not imply a similar shape."""


class Lookalike(HanziSubstitution):
    """Replace some or all of a word's characters, preferring common ones."""

    name = "lookalike"
    cost = 0.6
    sample_count = 8

    def respell_word(self, word: str, rng: Random) -> str:
        is_rare = rng.random() < RARE_FORM_PROBABILITY
        return substitute_characters(
            word, _list_all_forms if is_rare else _list_frequent_forms, rng
        )


@cache
def _list_frequent_forms(character: str) -> list[str]:
    """Return the common characters with a similar glyph, or with the same component and rhyme."""
    glyphs = _get_similar_glyphs(character)
    component_variants = [
        other
        for other in _list_component_variants(character)
        if other in glyphs or _get_rhyme(other) == _get_rhyme(character)
    ]
    forms = filter_replacements(character, [*component_variants, *glyphs[:MAX_GLYPH_RANK]])
    return [form for form in forms if form in load_character_frequencies()]


@cache
def _list_all_forms(character: str) -> list[str]:
    """Include the rare characters that the "Martian" style of writing uses."""
    return filter_replacements(
        character, [*_list_component_variants(character), *_get_similar_glyphs(character)]
    )


def _get_similar_glyphs(character: str) -> str:
    variants = load_lookalike_table().get(character)
    return variants.lookalikes if variants else ""


def _get_rhyme(character: str) -> str:
    return get_pinyin(character)[:-1].lstrip("bcdfghjklmnpqrstwxyz")


def _list_component_variants(character: str) -> list[str]:
    """Return the characters that add, delete or replace a radical, the most frequent first."""
    index = _index_by_component()
    component_variants = list(index.get(character, ()))
    for component in _get_component_pair(character):
        if component in index:
            component_variants += [component, *index[component]]
    return sorted(component_variants, key=lambda other: -load_character_frequencies().get(other, 0))


def _get_component_pair(character: str) -> list[str]:
    """Return the components of a two-part character, or an empty list for any other."""
    pairs = [parts for parts in load_decompositions().get(character, ()) if len(parts) == 2]
    return pairs[-1] if pairs else []


@cache
def _index_by_component() -> dict[str, list[str]]:
    """Map each component that is not a radical to the two-part characters that contain it."""
    index = defaultdict(list)
    for character in load_decompositions():
        for component in _get_component_pair(character) if character <= "\uffff" else ():
            index[component].append(character)
    return {key: members for key, members in index.items() if len(members) <= MAX_COMPONENT_USES}
