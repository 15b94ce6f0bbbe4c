"""Select, for each word of a Chinese text, its synonyms in context and its look-alikes."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, zip_longest
from typing import Any

from robustify.threats.text.chinese.index import load_index
from robustify.threats.text.chinese.lookalikes import load_lookalike_table
from robustify.threats.text.chinese.misspelling import is_joined_to_neighbor, is_misspelling
from robustify.threats.text.chinese.pronunciation import (
    compute_pinyin_hash,
    get_homophones,
    get_pinyin,
)
from robustify.threats.text.chinese.wordlists import (
    DEGREE_WORDS,
    DETERMINERS,
    NEGATORS,
    PROTECTED_CHARACTERS,
    SENTIMENT_CHARACTERS,
)
from robustify.threats.text.hashing import compute_hash
from robustify.threats.text.segmentation import WORD_CACHE_SIZE, Span
from robustify.threats.text.space import SYNONYM, Slot

RULES_VERSION = 4
"""Part of `content_hash`. Increment it when a rule change makes reports incomparable."""
MAX_LOOKALIKES_PER_CHARACTER = 8
MAX_LOOKALIKES_PER_WORD = 20
MAX_HOMOPHONES_PER_CHARACTER = 4


class ChineseSubstitutes:
    """Synonyms from HowNet, followed by look-alike spellings.

    Args:
        edition: `hownet` or `openhownet`.
        lookalikes: Whether to offer look-alike spellings.

    Raises:
        UsageError: OpenHowNet's data has not been downloaded.
    """

    def __init__(self, edition: str, *, lookalikes: bool) -> None:
        index = load_index(edition)
        self.substitutes = index["substitutes"]
        self.polarities = index["opinions"]
        self.variants = load_lookalike_table() if lookalikes else {}
        word_lists = (DEGREE_WORDS, DETERMINERS, SENTIMENT_CHARACTERS, PROTECTED_CHARACTERS)
        self.content_hash = compute_hash(
            RULES_VERSION, index, self.variants, lookalikes and compute_pinyin_hash(), *word_lists
        )
        self._create_cache()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_get_lookalikes"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._create_cache()

    def find_slots(self, text: str, spans: list[Span]) -> list[Slot]:
        """Return a slot for each word at `spans` that has synonyms or look-alikes."""
        slots = []
        previous_word, previous_end = "", 0
        for start, end in spans:
            word, next_character = text[start:end], text[end : end + 1]
            if start != previous_end:
                previous_word = ""
            synonyms = self._find_synonyms(previous_word, word, next_character)
            lookalikes = [
                option
                for option in self._get_lookalikes(word)
                if option not in synonyms
                and not is_joined_to_neighbor(previous_word[-1:], word, option, next_character)
            ]
            if synonyms or lookalikes:
                families = (SYNONYM,) * len(synonyms) + (("lookalike",),) * len(lookalikes)
                slots.append(Slot(start, end, (*synonyms, *lookalikes), families))
            previous_word, previous_end = word, end
        return slots

    def _create_cache(self) -> None:
        self._get_lookalikes = lru_cache(WORD_CACHE_SIZE)(self._find_lookalikes)

    def _find_synonyms(self, previous_word: str, word: str, next_character: str) -> list[str]:
        entry = self.substitutes.get(word)
        if entry is None:
            # jieba treats 很快 and 不好 as one word, but HowNet lists only their parts.
            if word[0] in DEGREE_WORDS and "ADJ" in self.substitutes.get(word[1:], ()):
                adjectives = self._find_synonyms(word[0], word[1:], next_character)
                return [word[0] + adjective for adjective in adjectives]
            return []
        if previous_word in DEGREE_WORDS and "ADJ" in entry:
            part_of_speech = "ADJ"
        elif previous_word in DETERMINERS and "N" in entry:
            part_of_speech = "N"
        else:
            part_of_speech = next(iter(entry))
        # Before another word, 好 and 快 often mean "very" and "nearly".
        precedes_word = next_character.isalnum() and next_character not in "了啊呀哦的"
        if len(word) == 1 and part_of_speech == "ADJ" and precedes_word:
            return []
        if previous_word[-1:] in NEGATORS or previous_word in DEGREE_WORDS:
            return [synonym for synonym in entry[part_of_speech] if synonym[0] not in NEGATORS]
        return entry[part_of_speech]

    def _find_lookalikes(self, word: str) -> list[str]:
        """Return spellings with one character changed, interleaved across the characters."""
        spellings_by_index = []
        for index, character in enumerate(word):
            forms, shapes = self.variants.get(character, ("", ""))
            shapes = self._filter_misspellings(word, index, shapes)
            replacements = [*forms, *shapes[:MAX_LOOKALIKES_PER_CHARACTER]]
            if character in self.polarities and character in self.variants:
                # Few shapes pass the guards for an adjective, so homophones supplement them.
                pinyin = get_pinyin(character)
                same_tone = (
                    other for other in get_homophones(character) if get_pinyin(other) == pinyin
                )
                homophones = self._filter_misspellings(word, index, same_tone)
                replacements += homophones[:MAX_HOMOPHONES_PER_CHARACTER]
            spellings_by_index.append(
                [word[:index] + other + word[index + 1 :] for other in replacements]
            )
        interleaved = filter(None, chain(*zip_longest(*spellings_by_index)))
        return list(dict.fromkeys(interleaved))[:MAX_LOOKALIKES_PER_WORD]

    def _filter_misspellings(self, word: str, index: int, characters: Iterable[str]) -> str:
        return "".join(
            other for other in characters if is_misspelling(word, index, other, self.polarities)
        )
