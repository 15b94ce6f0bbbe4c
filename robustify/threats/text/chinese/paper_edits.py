"""The threats of two published Chinese attacks. Neither guarantees that the label is preserved."""

from abc import abstractmethod
from functools import lru_cache
from typing import Any

import regex

from robustify.errors import UsageError
from robustify.threats.text.base import TextThreat
from robustify.threats.text.chinese.conversion import load_converter
from robustify.threats.text.chinese.pronunciation import compute_pinyin_hash, get_homophones
from robustify.threats.text.hashing import compute_hash
from robustify.threats.text.segmentation import WORD_CACHE_SIZE, find_word_spans
from robustify.threats.text.space import Slot

CHINESE_WORD = regex.compile(r"\p{Han}+")
SYMBOLS = "#*&~"
MAX_HOMOPHONES_PER_CHARACTER = 5


class RewrittenWordThreat(TextThreat):
    """Base class of threats that rewrite each Chinese word independently of its context.

    Args:
        language: Must be `zh`.
        max_edits: The fraction of the words that may change, rounded up.
        side: The texts of a pair that may change: `first`, `second` or `both`.

    Raises:
        UsageError: A parameter is invalid.
    """

    unit = "words"

    def __init__(self, *, language: str, max_edits: float = 0.25, side: str = "both") -> None:
        super().__init__(max_edits=max_edits, side=side)
        if language != "zh":
            raise UsageError(
                f"threat={self.name} edits Chinese, but threat.language={language}. "
                "Use threat=words or threat=characters."
            )

    @staticmethod
    @abstractmethod
    def generate_rewrites(word: str) -> list[str]:
        """Return the rewrites of `word`, which may include duplicates and `word` itself."""

    def cut(self, text: str) -> tuple[list[Slot], int]:
        spans = find_word_spans(text, "zh")
        slots = [
            Slot(start, end, options)
            for start, end in spans
            if (options := self._get_options(text[start:end]))
        ]
        return slots, len(spans)

    def describe(self) -> dict[str, Any]:
        lexicon_hash = compute_hash(compute_pinyin_hash(), SYMBOLS, MAX_HOMOPHONES_PER_CHARACTER)
        return super().describe() | {"language": "zh", "lexicon_hash": lexicon_hash}

    @classmethod
    @lru_cache(WORD_CACHE_SIZE)
    def _get_options(cls, word: str) -> tuple[str, ...]:
        rewrites = cls.generate_rewrites(word) if CHINESE_WORD.fullmatch(word) else []
        return tuple(option for option in dict.fromkeys(rewrites) if option != word)


class CWordAttackerThreat(RewrittenWordThreat):
    """CWordAttacker (Tong et al. 2020): traditional forms, pinyin, symbols and transpositions."""

    name = "cwordattacker"

    @staticmethod
    def generate_rewrites(word: str) -> list[str]:
        from pypinyin import lazy_pinyin

        middle_index = (len(word) + 1) // 2
        return [
            load_converter("s2t").convert(word),
            "".join(lazy_pinyin(word)),
            *(word[:middle_index] + symbol + word[middle_index:] for symbol in SYMBOLS),
            *(
                word[:index] + word[index + 1] + word[index] + word[index + 2 :]
                for index in range(len(word) - 1)
            ),
        ]


class HomophoneThreat(RewrittenWordThreat):
    """WordHandling (Wang et al. 2019): homophones replace one character of a word, or all."""

    name = "homophones"

    @staticmethod
    def generate_rewrites(word: str) -> list[str]:
        homophones_by_index = [
            get_homophones(character)[:MAX_HOMOPHONES_PER_CHARACTER] for character in word
        ]
        single_edits = [
            word[:index] + homophone + word[index + 1 :]
            for index, homophones in enumerate(homophones_by_index)
            for homophone in homophones
        ]
        return single_edits + list(map("".join, zip(*homophones_by_index, strict=False)))
