"""Find the words of a text, and the markup that no threat may edit."""

from collections.abc import Iterator

import regex

from robustify.data.chinese import segment_chinese
from robustify.validation import validate_value

type Span = tuple[int, int]
WORD_CACHE_SIZE = 1 << 16
"""The number of distinct words whose options a threat caches."""
CHARACTERS_PER_UNSPACED_WORD = 4
"""The assumed word length in a run of Thai, kana or Han characters."""
APOSTROPHES = "'’‘ʼ´`′＇"

HAN = regex.compile(r"\p{Han}")
MARKUP = regex.compile(
    r"""
      </?[A-Za-z][A-Za-z0-9:-]*+                        # tags, and tokens such as </s>
        (?:\s+[\w:-]+=(?:"[^"<>]*"|'[^'<>]*'|[^\s<>]+))*+ \s*/?>
    | <\|\w+\|> | \[(?:CLS|SEP|MASK|PAD|UNK)\]
    | &(?:amp|lt|gt|quot|apos|nbsp|hellip|[lr][sd]quo|[mn]dash|\#\d+|\#x[0-9A-Fa-f]+);
    | (?<![A-Za-z])(?:https?://|www\.)[!#-+\--;=?-~]+   # a URL ends at a space, quote or comma
    """,
    regex.VERBOSE,
)
WORD = regex.compile(
    rf"""
      (?<!\S)['’](?:s|d|m|ll|re|ve|em)\b                # a clitic in tokenized text: it 's
    | [\p{{L}}\p{{N}}][\p{{L}}\p{{N}}\p{{M}}]*+
      (?: (?: [-‐‑_&@*/\u00ad\u200c\u200d{APOSTROPHES}] # well-made, don't, Persian's half-space
            | (?<=\d)[.,:](?=\d)                        # 1,000.5
            | (?<=\b\p{{L}})\.(?=\p{{L}}\b) )           # u.s.a
          [\p{{L}}\p{{N}}\p{{M}}]++ )*+
    """,
    regex.VERBOSE,
)
# Letters of one script that is written without spaces. Line_Break=SA is Thai, Lao, Khmer,
# Myanmar and the Tai scripts.
UNSPACED_RUN = regex.compile(
    r"""
      [[\p{Han}〆]&&[\p{L}\p{Nl}]] [[\p{Han}&&[\p{L}\p{Nl}]]\p{M}]*+
    | \p{Hiragana} [\p{Hiragana}ー\p{M}]*+
    | [\p{Katakana}&&\p{L}] [[\p{Katakana}&&\p{L}]ーｰﾞﾟ\p{M}]*+
    | [\p{Line_Break=SA}&&\p{L}] [\p{Line_Break=SA}&&[\p{L}\p{M}]]*+
    """,
    regex.VERBOSE | regex.VERSION1,
)
_ALPHANUMERIC = regex.compile(r"[\p{L}\p{N}]")


def validate_language(language: str | None) -> str:
    """Return `language` (`zh`, `en` or another code); raise `UsageError` for a non-string."""
    return validate_value("threat.language", language, str)


def find_prose_spans(text: str) -> Iterator[Span]:
    """Yield the spans between tags, entities, URLs and special tokens."""
    start = 0
    for markup in MARKUP.finditer(text):
        yield start, markup.start()
        start = markup.end()
    yield start, len(text)


def find_word_spans(text: str, language: str) -> list[Span]:
    """Find the words of a text. Punctuation and markup are not words.

    Args:
        text: The text.
        language: `zh` segments with jieba's dictionary. Under any other code, scripts without
            spaces are segmented wherever the script changes, so a span can hold several words.

    Returns:
        The (start, end) of each word, in reading order.
    """
    spans: list[Span] = []
    find_spans = _find_chinese_spans if language == "zh" else _find_script_spans
    for offset, prose_end in find_prose_spans(text):
        prose = text[offset:prose_end]
        spans += [(offset + start, offset + end) for start, end in find_spans(prose)]
    return spans


def count_words(text: str, spans: list[Span], language: str) -> int:
    """Count the words in `spans` from `find_word_spans`, estimating those in an unspaced run."""
    if language == "zh" or text.isascii():
        return len(spans)
    return sum(
        max(1, round((end - start) / CHARACTERS_PER_UNSPACED_WORD))
        if UNSPACED_RUN.match(text, start, end)
        else 1
        for start, end in spans
    )


def _find_chinese_spans(prose: str) -> Iterator[Span]:
    return (span for span in segment_chinese(prose) if _ALPHANUMERIC.search(prose, *span))


def _find_script_spans(prose: str) -> Iterator[Span]:
    start = 0
    for run in () if prose.isascii() else UNSPACED_RUN.finditer(prose):
        yield from (word.span() for word in WORD.finditer(prose, start, run.start()))
        yield run.span()
        start = run.end()
    yield from (word.span() for word in WORD.finditer(prose, start))
