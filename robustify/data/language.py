"""Detect the language of a corpus, which selects the default model and the threat's tables."""

import re
from collections.abc import Iterable

_HAN = re.compile(r"[\u3400-\u9fff]")
_KANA = re.compile(r"[\u3041-\u30fa]")
_WORD = re.compile(r"[^\W\d_\u3400-\u9fff]+")
# Frequent in English, and rare as words of the other languages in Latin script.
_COMMON_ENGLISH_WORD = re.compile(
    "the|and|this|that|with|it|its|you|your|not|but|for|are|have|has|had|very|they|from|what|how"
    "|be|my|were|at|good|bad|great|would|about|she|his|who|when|where|there|to|of|is"
)
# These also occur in other languages.
_AMBIGUOUS_WORDS = {"to", "of", "is", "for", "at", "my", "be", "had", "have", "bad", "are", "has"}


def detect_language(texts: Iterable[str]) -> str:
    """Return `zh`, `en` or `other`, from the first 1,000 characters of each of `texts`."""
    text = " ".join(text[:1000] for text in texts).casefold()
    han_count, words = len(_HAN.findall(text)), _WORD.findall(text)
    if han_count > len(words):
        return "other" if len(_KANA.findall(text)) > 0.1 * han_count else "zh"
    common_words = [word for word in words if _COMMON_ENGLISH_WORD.fullmatch(word)]
    unambiguous_count = sum(word not in _AMBIGUOUS_WORDS for word in common_words)
    is_english = len(common_words) > 0.08 * len(words) and unambiguous_count > 0.03 * len(words)
    return "en" if is_english else "other"
