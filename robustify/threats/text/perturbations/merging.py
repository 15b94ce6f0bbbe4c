"""Two words are written as one (`freeprize`, `free_prize`)."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from random import Random

from robustify.threats.text.perturbations.base import Edit, Perturbation
from robustify.threats.text.perturbations.known_words import is_known_word
from robustify.threats.text.segmentation import Span

JOINERS = "_-.+/"


class Merging(Perturbation):
    """Remove or replace the space between two words."""

    name = "merging"
    mitigation = "split unknown words into known ones"

    def __init__(self, language: str) -> None:
        self.language = language

    def sample_edits(
        self, text: str, spans: Sequence[Span], density: float, rng: Random
    ) -> Iterator[Edit]:
        for (first_start, start), (end, second_end) in pairwise(spans):
            if text[start:end] != " " or (text[start - 1].isdigit() and text[end].isdigit()):
                continue
            if not is_known_word(text[first_start:start] + text[end:second_end], self.language):
                yield Edit(start, end, "", (self.name,), 0.3)
            joiner = "_" if text[end].isdigit() else rng.choice(JOINERS)  # "-5" is another number
            yield Edit(start, end, joiner, (self.name,), 0.2)
