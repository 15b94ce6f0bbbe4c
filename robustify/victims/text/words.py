"""The base class of native word-level victims: vocabulary, tokenization and embedding."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Self

import torch
from torch import Tensor, nn

from robustify.data.chinese import segment_chinese
from robustify.data.examples import FIRST_IDEOGRAPH, Corpus, Text, get_sides
from robustify.validation import NonNegativeInt, PositiveInt, UnitInterval, validate_value
from robustify.victims.native import NativeVictim
from robustify.victims.text.batching import EncodedText, create_length_mask, pad_rows
from robustify.victims.text.tokens import TokenVictim
from robustify.victims.text.windows import SPECIAL_TOKEN_SPAN, Span

PADDING_ID, UNKNOWN_ID, SEPARATOR_ID = range(3)
SPECIAL_TOKEN_COUNT = 3
# \w omits the vowel marks and joiners that belong to Arabic-script and Indic words.
WORD_CHARACTER = r"[\w\u0300-\u036f\u064b-\u065f\u0900-\u0dff\u200c\u200d]"
TOKEN_PATTERN = re.compile(rf"{WORD_CHARACTER}+|\S")
MAX_CACHED_CLAUSE_LENGTH = 64


def _segment_clause(clause: str) -> tuple[str, ...]:
    return tuple(clause[start:end] for start, end in segment_chinese(clause))


# An edit leaves most clauses of a text unchanged.
_segment_clause_cached = lru_cache(1 << 17)(_segment_clause)


def _split_words(text: str, is_chinese: bool) -> Iterator[str]:
    tokens = TOKEN_PATTERN.findall(text)
    if not is_chinese:
        return iter(tokens)
    return chain.from_iterable(
        _segment_clause(token)
        if len(token) > MAX_CACHED_CLAUSE_LENGTH
        else _segment_clause_cached(token)
        for token in tokens
    )


class WordVictim(NativeVictim, TokenVictim):
    """A word embedding table, an encoder that a subclass defines, and a linear head.

    Args:
        label_names: The class names.
        words: The vocabulary, in lowercase.
        chinese: Whether to apply Chinese word segmentation.
        max_length: The maximum word count; each side of a pair gets half.
        width: The embedding size.
        dropout: The dropout probability of the embeddings and the pooled features.
        spells: Whether an out-of-vocabulary Chinese word is split into its characters.
        **encoder_settings: The arguments of `build_encoder`.

    Raises:
        UsageError: A setting is out of range.
    """

    def __init__(
        self,
        label_names: Sequence[str],
        *,
        words: Sequence[str],
        chinese: bool,
        max_length: int,
        width: int,
        dropout: float,
        spells: bool = False,
        **encoder_settings: Any,
    ) -> None:
        super().__init__(label_names, untrained=True)
        width = validate_value("victim.width", width, PositiveInt)
        self.settings = {
            "words": list(words),
            "chinese": chinese,
            "max_length": validate_value("victim.max_length", max_length, PositiveInt),
            "width": width,
            "dropout": dropout,
            "spells": spells,
            **encoder_settings,
        }
        self.word_ids = {word: index for index, word in enumerate(words, SPECIAL_TOKEN_COUNT)}
        self.table = nn.Embedding(len(words) + SPECIAL_TOKEN_COUNT, width, padding_idx=PADDING_ID)
        self.table.weight.data *= 0.1  # rarely updated embeddings should remain near zero
        self.dropout = nn.Dropout(validate_value("victim.dropout", dropout, UnitInterval))
        self.head = nn.Linear(self.build_encoder(width, **encoder_settings), len(label_names))

    @classmethod
    def for_corpus(cls, *, corpus: Corpus, min_count: int, max_words: int, **settings: Any) -> Self:
        """Create an untrained victim whose vocabulary comes from the training split.

        Args:
            corpus: The data, with a `train` split.
            min_count: The minimum number of occurrences of a vocabulary word.
            max_words: The maximum vocabulary size.
            **settings: The other arguments of the constructor.

        Returns:
            The victim, with the classes of `corpus`.

        Raises:
            UsageError: A setting is out of range.
        """
        min_count = validate_value("victim.min_count", min_count, NonNegativeInt)
        max_words = validate_value("victim.max_words", max_words, PositiveInt)
        is_chinese = corpus.language == "zh"
        word_counts = Counter(
            word.lower()
            for example in corpus.splits["train"]
            for side in get_sides(example.input)
            for word in _split_words(side, is_chinese)
        )
        words = [word for word, count in word_counts.most_common(max_words) if count >= min_count]
        return cls(corpus.classes, words=words, chinese=is_chinese, **settings)

    @abstractmethod
    def build_encoder(self, width: int, *args: Any, **kwargs: Any) -> int:
        """Create the layers that `extract_features` uses, and return its feature count."""

    @abstractmethod
    def extract_features(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Map `embeddings`, shape `(N, L, width)`, to features `(N, F)` that ignore padding."""

    @property
    def embedding(self) -> nn.Embedding:
        return self.table

    @property
    def vocabulary(self) -> Sequence[str]:
        return tuple(word for word in self.word_ids if word.isalpha())

    def tokenize_fragments(self, fragments: Sequence[str]) -> list[list[int]]:
        return [self._get_word_ids(self._tokenize_sides(fragment)[0]) for fragment in fragments]

    def extend_vocabulary(self, words: Sequence[str]) -> None:
        """Add `words` and their ideographs, each initialized with the unknown token's vector."""
        self.settings["spells"] = self.settings["chinese"]
        tokens = [token.lower() for word in words for token in self._tokenize_sides(word)[0]]
        tokens += [character for character in "".join(tokens) if character >= FIRST_IDEOGRAPH]
        new_words = [token for token in dict.fromkeys(tokens) if token not in self.word_ids]
        table = self.table.weight.detach()
        self.word_ids |= {word: index for index, word in enumerate(new_words, len(table))}
        self.settings["words"] += new_words
        table = torch.cat([table, table[UNKNOWN_ID].expand(len(new_words), -1)])
        self.table = nn.Embedding.from_pretrained(table, freeze=False, padding_idx=PADDING_ID)
        self._align_options_cached.clear_cache()

    def encode(self, texts: Sequence[Text]) -> list[EncodedText]:
        return [
            tuple(
                chain.from_iterable(
                    (*self._get_word_ids(words), SEPARATOR_ID)
                    for words in self._tokenize_sides(text)
                )
            )
            for text in texts
        ]

    def get_token_spans(self, text: Text) -> list[Span]:
        spans = []
        for side, words in enumerate(self._tokenize_sides(text)):
            end = 0
            for word in words:
                start = get_sides(text)[side].index(word, end)
                end = start + len(word)
                spans.append((side, start, end))
            spans.append(SPECIAL_TOKEN_SPAN)
        return spans

    def classify(self, batch: Sequence[EncodedText]) -> Tensor:
        mask = create_length_mask(batch, self.device)
        token_ids = torch.tensor(list(chain.from_iterable(batch)), device=self.device)
        embeddings = self.dropout(self.table(pad_rows(token_ids, mask, PADDING_ID)))
        return self.head(self.dropout(self.extract_features(embeddings, mask)))

    def _tokenize_sides(self, text: Text) -> list[list[str]]:
        word_limit = self.settings["max_length"] // len(get_sides(text))
        sides = [_split_words(side, self.settings["chinese"]) for side in get_sides(text)]
        if self.settings["spells"]:
            sides = [chain.from_iterable(map(self._split_unknown_word, words)) for words in sides]
        return [list(islice(words, word_limit)) for words in sides]

    def _split_unknown_word(self, word: str) -> Iterable[str]:
        """Split an unknown Chinese word, so that its unedited characters stay in the vocabulary."""
        return (word,) if word < FIRST_IDEOGRAPH or word.lower() in self.word_ids else word

    def _get_word_ids(self, words: Sequence[str]) -> list[int]:
        return [self.word_ids.get(word.lower(), UNKNOWN_ID) for word in words]


def compute_masked_max(states: Tensor, mask: Tensor) -> Tensor:
    """Return the maximum of `states`, shape `(N, L, F)`, over the positions that `mask` selects."""
    return states.masked_fill(~mask[..., None], -torch.inf).amax(1)
