"""Build and cache the index of meaning-preserving Chinese substitutes from HowNet.

Equal sememes are not sufficient: "rice" and "bread" have them, and so do words in rare senses.
The shared sense must be the primary sense of both words, and a thesaurus must confirm the pair.
"""

import hashlib
import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TypedDict

from platformdirs import user_cache_path

from robustify.data.chinese import get_packaged_file, get_word_frequency, read_dictionary
from robustify.threats.text.chinese.hownet import Sense, find_dictionary_file, read_senses
from robustify.threats.text.chinese.wordlists import NEGATORS

PACKAGE_DIRECTORY = Path(__file__).parent
OPEN_CLASSES = ("ADJ", "V", "N", "ADV")
JIEBA_PARTS_OF_SPEECH = {"a": "ADJ", "b": "ADJ", "z": "ADJ", "v": "V", "n": "N", "d": "ADV"}
MIN_FREQUENCY = 60
"""Rarer words in jieba's dictionary are mostly archaic or dialectal."""
MAX_SUBSTITUTES = 10


class SubstituteIndex(TypedDict):
    """The cached index. Its keys are part of `lexicon_hash`."""

    substitutes: dict[str, dict[str, list[str]]]
    """Word -> part of speech (the default first) -> substitutes (the best first)."""
    opinions: dict[str, int]
    """The polarity of each one-character adjective: 1, -1, or 0 for neutral or both."""


def load_index(edition: str) -> SubstituteIndex:
    """Return the index of `edition` (`hownet` or `openhownet`), building it on a cache miss."""
    # The other inputs come from pinned packages, so they need not be in the key.
    inputs = [find_dictionary_file(edition)]
    inputs += [
        PACKAGE_DIRECTORY / name for name in ("senses.txt", "hownet.py", "index.py", "wordlists.py")
    ]
    key = hashlib.sha256(b"".join(file.read_bytes() for file in inputs)).hexdigest()[:16]
    cache_file = user_cache_path("robustify") / f"{edition}-{key}.json"
    with suppress(OSError, ValueError):
        return json.loads(cache_file.read_bytes())
    index = _IndexBuilder(read_senses(edition)).build_index()
    with suppress(OSError):  # with a read-only cache directory, every run rebuilds the index
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=cache_file.parent, delete=False) as temporary_file:
            temporary_file.write(json.dumps(index, ensure_ascii=False).encode())
        Path(temporary_file.name).replace(cache_file)
    return index


def read_primary_synonyms() -> dict[str, list[str]]:
    """Map common polysemous words to the synonyms that identify their primary sense."""
    lines = (PACKAGE_DIRECTORY / "senses.txt").read_text(encoding="utf-8").splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {word: synonyms for word, *synonyms in rows}


def _read_character_polarities() -> dict[str, int]:
    """Read the packaged glossary for either edition, because OpenHowNet has no polarity."""
    polarities = {
        word: {sense.polarity for sense in senses if sense.part_of_speech == "ADJ"}
        for word, senses in read_senses("hownet").items()
        if len(word) == 1
    }
    return {character: sum(values) for character, values in polarities.items() if values}


def _read_thesaurus() -> dict[str, set[int]]:
    """Map each word to the ids of its strict synonym groups in Tongyici Cilin."""
    group_ids: dict[str, set[int]] = defaultdict(set)
    text = get_packaged_file("similarities", "data/cilin.txt").read_text(encoding="utf-8")
    for group_id, (code, *words) in enumerate(map(str.split, text.splitlines())):
        if code.endswith("="):
            for word in words:
                group_ids[word].add(group_id)
    return group_ids


def _read_default_parts_of_speech() -> dict[str, str | None]:
    """Map each word of jieba's dictionary to its part of speech, or None for other tags."""
    fields = read_dictionary()
    words, tags = fields[::3], fields[2::3]
    return {word: JIEBA_PARTS_OF_SPEECH.get(tag[0]) for word, tag in zip(words, tags, strict=True)}


class _IndexBuilder:
    def __init__(self, senses: dict[str, list[Sense]]) -> None:
        self.senses = senses
        self.primary_synonyms = read_primary_synonyms()
        self.thesaurus = _read_thesaurus()
        self.default_parts_of_speech = _read_default_parts_of_speech()
        self.primary_senses = {word: self._find_primary_senses(word) for word in senses}
        self.candidates_by_sense: dict[Sense, list[str]] = defaultdict(list)
        for word, primary_senses in self.primary_senses.items():
            if self._is_valid_candidate(word):
                for sense in primary_senses:
                    self.candidates_by_sense[sense].append(word)

    def build_index(self) -> SubstituteIndex:
        substitutes = {}
        for word, primary_senses in self.primary_senses.items():
            if primary_senses:
                tags = dict.fromkeys(
                    sense.part_of_speech for sense in primary_senses + self.senses[word]
                )
                entry = {tag: self._rank_substitutes(word, tag) for tag in tags}
                if any(entry.values()):
                    substitutes[word] = entry
        return {"substitutes": substitutes, "opinions": _read_character_polarities()}

    def _find_primary_senses(self, word: str) -> list[Sense]:
        """Return the senses that a reader would assume for `word` without context."""
        senses = self.senses[word]
        if word in self.primary_synonyms:
            synonym_senses = (
                sense
                for synonym in self.primary_synonyms[word]
                for sense in self.senses.get(synonym, ())
            )
            return [sense for sense in dict.fromkeys(synonym_senses) if sense in senses]
        if len(word) == 1 or any(sense.part_of_speech not in OPEN_CLASSES for sense in senses):
            return []
        if len({sense.part_of_speech for sense in senses}) == 1:
            return senses
        default = self.default_parts_of_speech.get(word)
        return [sense for sense in senses if sense.part_of_speech == default]

    def _is_valid_candidate(self, word: str) -> bool:
        """Return whether `word` is frequent and has one polarity in all its primary senses."""
        polarities = {sense.polarity for sense in self.primary_senses[word]}
        return len(word) > 1 and get_word_frequency(word) >= MIN_FREQUENCY and len(polarities) == 1

    def _rank_substitutes(self, word: str, part_of_speech: str) -> list[str]:
        if part_of_speech not in OPEN_CLASSES:
            return []
        if word in self.primary_synonyms:
            senses = [
                sense
                for sense in self.primary_senses[word]
                if sense.part_of_speech == part_of_speech
            ]
            synonyms = [
                synonym
                for synonym in self.primary_synonyms[word]
                if set(senses) & set(self.senses.get(synonym, ()))
            ]
            candidates = {other for sense in senses for other in self.candidates_by_sense[sense]}
        else:
            senses = [
                sense for sense in self.senses[word] if sense.part_of_speech == part_of_speech
            ]
            synonyms = []
            candidates = set.intersection(
                *(set(self.candidates_by_sense[sense]) for sense in senses)
            )
        scores = {
            candidate: score
            for candidate in candidates - {word, *synonyms}
            if (score := self._score_candidate(word, candidate, senses))
        }
        ranked = sorted(
            scores, key=lambda other: (-scores[other], -get_word_frequency(other), other)
        )
        return (synonyms + ranked)[:MAX_SUBSTITUTES]

    def _score_candidate(self, word: str, candidate: str, senses: list[Sense]) -> int:
        """Score `candidate` as a substitute for `word`; 0 rejects it."""
        if candidate[0] in NEGATORS and word[0] not in NEGATORS:
            return 0
        if len(candidate) > max(len(word), 2) + 1:  # an idiom cannot replace a word
            return 0
        shared_senses = set(senses) & set(self.primary_senses[candidate])
        if 2 * len(shared_senses) < len(self.primary_senses[candidate]):
            return 0
        is_in_thesaurus = not self.thesaurus[word].isdisjoint(self.thesaurus[candidate])
        shares_character = not set(word).isdisjoint(set(candidate) - NEGATORS)
        # Polar adjectives of one sense differ only in register, so either signal is sufficient.
        if all(sense.part_of_speech == "ADJ" and sense.polarity for sense in shared_senses):
            return 2 * is_in_thesaurus + shares_character
        is_monosemous = all(
            len(self.senses[item]) == len(self.thesaurus[item]) == 1 for item in (word, candidate)
        )
        is_confirmed = is_in_thesaurus and (shares_character or is_monosemous)
        return 2 + shares_character if is_confirmed else 0
