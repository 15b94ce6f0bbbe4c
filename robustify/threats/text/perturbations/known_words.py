"""Dictionary lookups that prevent a respelling from producing a word with another meaning."""

import gzip
from functools import cache

from robustify.data.chinese import get_packaged_file, get_word_frequency

MIN_CHINESE_FREQUENCY = 100
"""Rarer entries of jieba's dictionary are not treated as words."""
FUNCTION_WORDS = (
    "the and but for nor yet you she her his him its our they them their this that these those "
    "am an as at be by do go he if in is it me my of on or so to up us we "
    "with from than then when what who why how too"
)
"""LemmInflect lists only the words that inflect."""


def is_known_word(word: str, language: str) -> bool:
    """Return whether `word` is in the dictionary of `language`. Only `en` and `zh` have one."""
    if language == "zh" and not word.isascii():
        return len(word) > 1 and get_word_frequency(word) >= MIN_CHINESE_FREQUENCY
    return language in ("en", "zh") and word.lower() in _load_english_words()


@cache
def _load_english_words() -> frozenset[str]:
    table = gzip.decompress(
        get_packaged_file("lemminflect", "resources/lemma_lu.csv.gz").read_bytes()
    )
    words = (line.partition(",")[0] for line in table.decode().splitlines())
    return frozenset(word for word in words if len(word) > 2 and word.islower()).union(
        FUNCTION_WORDS.split()
    )
