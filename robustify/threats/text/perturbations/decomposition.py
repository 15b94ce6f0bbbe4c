"""A character written as its components (`好` to `女子`, and Korean `바보` to `ㅂㅏㅂㅗ`)."""

import unicodedata
from functools import cache
from random import Random

import regex

from robustify.threats.text.chinese.wordlists import NEGATORS, PROTECTED_CHARACTERS
from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.perturbations.hanzi import load_decompositions
from robustify.threats.text.perturbations.sampling import (
    RARE_FORM_PROBABILITY,
    substitute_characters,
)

MAX_COMPONENTS = 3
STROKES = frozenset("丿丶丨乀乚亅丷")
"""Few readers can reassemble a character from single strokes."""


class Decomposition(Respelling):
    """Split some or all of a word's characters, preferring legible forms."""

    name = "decomposition"
    mitigation = "recompose adjacent components"
    cost = 0.8
    sample_count = 3
    word_pattern = regex.compile(r"[\p{Han}\p{Hangul}]")

    def respell_word(self, word: str, rng: Random) -> str:
        is_rare = rng.random() < RARE_FORM_PROBABILITY
        return substitute_characters(word, _list_all_forms if is_rare else _list_legible_forms, rng)

    def is_valid_variant(self, word: str, variant: str) -> bool:
        return variant != word  # components may spell a word, as 女子 does, and are still legible


@cache
def _list_legible_forms(character: str) -> list[str]:
    return [
        form
        for form in _list_all_forms(character)
        if len(form) <= MAX_COMPONENTS and STROKES.isdisjoint(form) and max(form) <= "\uffff"
    ]


@cache
def _list_all_forms(character: str) -> list[str]:
    if unicodedata.name(character, "").startswith("HANGUL SYLLABLE"):
        return ["".join(map(_detach_jamo, unicodedata.normalize("NFD", character)))]
    return [
        "".join(components)
        for components in reversed(load_decompositions().get(character, []))  # radical forms first
        if character not in PROTECTED_CHARACTERS
        and NEGATORS.isdisjoint(components)
        and all(map(str.isprintable, components))  # the data has private-use characters
    ]


def _detach_jamo(jamo: str) -> str:
    """Return the compatibility letter, which is not rendered as part of a syllable block."""
    return unicodedata.lookup(f"HANGUL LETTER {unicodedata.name(jamo).split()[-1]}")
