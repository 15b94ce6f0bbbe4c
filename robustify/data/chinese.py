"""Chinese word segmentation and word frequencies, shared by threats and word-level victims."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any


def get_packaged_file(package: str, path: str) -> Path:
    """Return the path of a data file in an installed package, without importing the package."""
    return Path(str(distribution(package).locate_file(f"{package}/{path}")))


def read_dictionary() -> list[str]:
    """Return jieba's dictionary as a flat list of word, count and part-of-speech tag fields."""
    return get_packaged_file("jieba", "dict.txt").read_text(encoding="utf-8").split()


def segment_chinese(text: str) -> list[tuple[int, int]]:
    """Return each token's (start, end). Punctuation and whitespace are tokens too."""
    encodable_text = text.encode(errors="replace").decode()  # replaces lone surrogates one for one
    return [(start, end) for _, start, end in _load_tokenizer().tokenize(encodable_text)]


def get_word_frequency(word: str) -> int:
    """Return the count of `word` in jieba's dictionary (total 60 million), or 0 if absent."""
    return int(_load_word_counts().get(word, 0))


@cache
def _load_tokenizer() -> Any:
    """Create a private tokenizer, which words added to the global one do not affect."""
    import rjieba

    return rjieba.Jieba()


@cache
def _load_word_counts() -> dict[str, str]:
    fields = read_dictionary()
    return dict(zip(fields[::3], fields[1::3], strict=True))
