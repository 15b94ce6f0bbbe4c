"""The fraction of third-party perturbations that the default evasion families can produce.

    python -m benchmarks.text.coverage --data DIRECTORY

A changed word is covered only if the threat sampled it, so the result is a lower bound. A changed
Chinese span is covered if it is the concatenation of one sampled variant of each of its words.
"""

import argparse
import csv
from collections import Counter, defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from random import Random

from robustify.threats.text.evasion import EvasionThreat
from robustify.threats.text.perturbations.base import Respelling
from robustify.threats.text.segmentation import find_word_spans

ROUNDS = ((5, 5), (30, 100), (100, 2000))
"""Each round's seed count for the threat, and its sampling density for each single family."""


class VariantSampler:
    """Accumulate the variants that the default threat and its families sample for each word."""

    def __init__(self, language: str) -> None:
        self.threat = EvasionThreat(language=language)
        self.variants: dict[str, set[str]] = {}
        self.round_counts: Counter[str] = Counter()
        self.rng = Random(0)

    def sample_variants(self, word: str, round_index: int) -> set[str]:
        """Return `word` and the variants sampled for it in the rounds up to `round_index`."""
        variants = self.variants.setdefault(word, {word})
        for seed_count, density in ROUNDS[self.round_counts[word] : round_index + 1]:
            self.round_counts[word] += 1
            for _ in range(seed_count):
                for slot in self.threat.resample(self.rng.getrandbits(32)).cut(word)[0]:
                    if (slot.start, slot.end) == (0, len(word)):
                        variants.update(slot.options)
            for family in self.threat.perturbations.values():
                if isinstance(family, Respelling):
                    edits = family.sample_edits(word, [(0, len(word))], density, self.rng)
                    variants.update(edit.replacement for edit in edits)
        return variants

    def can_produce(self, words: list[str], target: str) -> bool:
        """Return whether `target` is a concatenation of variants of `words`."""
        for round_index in range(len(ROUNDS)):
            end_offsets = {0}
            for word in words:
                variants = self.sample_variants(word, round_index) if end_offsets else set()
                end_offsets = {
                    end
                    for start in end_offsets
                    for end in range(start, len(target) + 1)
                    if target[start:end] in variants
                }
            if len(target) in end_offsets:
                return True
        return False


def split_words(text: str, language: str) -> list[str]:
    """Split `text` into its words and the spans between them."""
    bounds = sorted({0, len(text)}.union(*find_word_spans(text, language)))
    return [text[start:end] for start, end in pairwise(bounds)]


def find_changed_words(clean_text: str, perturbed_text: str) -> Iterator[tuple[list[str], str]]:
    """Yield each changed run of space-separated words, as its parts and its replacement."""
    clean_words, perturbed_words = clean_text.split(), perturbed_text.split()
    matcher = SequenceMatcher(None, clean_words, perturbed_words, autojunk=False)
    for tag, start, end, perturbed_start, perturbed_end in matcher.get_opcodes():
        if tag != "equal":
            replacement = " ".join(perturbed_words[perturbed_start:perturbed_end])
            yield split_words(" ".join(clean_words[start:end]), "en"), replacement


def find_changed_spans(clean_text: str, perturbed_text: str) -> Iterator[tuple[list[str], str]]:
    """Yield each maximal run of changed Chinese words, and the text that replaces it."""
    words = split_words(clean_text, "zh")
    blocks = SequenceMatcher(None, clean_text, perturbed_text, autojunk=False).get_matching_blocks()
    changed_words: list[str] = []
    offset = perturbed_offset = 0
    for word in words:
        block = next(
            (match for match in blocks if 0 <= offset - match.a <= match.size - len(word)), None
        )
        if block is None:
            changed_words.append(word)
        else:
            perturbed_start = block.b + offset - block.a
            if changed_words or perturbed_start > perturbed_offset:
                yield changed_words, perturbed_text[perturbed_offset:perturbed_start]
            changed_words, perturbed_offset = [], perturbed_start + len(word)
        offset += len(word)
    if changed_words or perturbed_offset < len(perturbed_text):
        yield changed_words, perturbed_text[perturbed_offset:]


def measure_coverage(path: Path, language: str, row_limit: int | None) -> None:
    """Print the coverage of the changes in the CSV file at `path`, by kind and in total."""
    sampler = VariantSampler(language)
    find_changes = find_changed_spans if language == "zh" else find_changed_words
    with path.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row.get("kind") != "emoji"]
    results = defaultdict(list)
    for row in rows[:: max(len(rows) // (row_limit or len(rows)), 1)]:
        for words, target in find_changes(row["clean_text"], row["text"]):
            is_covered = sampler.can_produce(words, target)
            for kind in {"all", row.get("kind", "all")}:
                results[kind].append(is_covered)
    for kind, outcomes in sorted(results.items()):
        print(f"{path.parent.name} {kind}: {sum(outcomes) / len(outcomes):.1%} of {len(outcomes)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", default=["noisyhate", "cntp"])
    parser.add_argument("--split", default="test")
    parser.add_argument("--rows", type=int, help="an evenly spaced sample of about this many rows")
    arguments = parser.parse_args()
    for name in arguments.datasets:
        path = arguments.data / name / f"{arguments.split}.csv"
        measure_coverage(path, "zh" if name == "cntp" else "en", arguments.rows)


if __name__ == "__main__":
    main()
