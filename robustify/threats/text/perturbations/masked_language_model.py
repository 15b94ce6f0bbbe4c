"""The masked language model used by the `contextual` family."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM, AutoTokenizer

from robustify.errors import UsageError
from robustify.threats.text.segmentation import HAN


class PolarityPrompt(NamedTuple):
    """A sentence with `{word}` and `{mask}`, and the tokens that complete it with each polarity."""

    template: str
    positive: tuple[str, ...]
    negative: tuple[str, ...]


ENGLISH_PROMPT = PolarityPrompt(
    '"{word}" means that it is very {mask}.', ("good", "nice", "great"), ("bad", "poor", "terrible")
)
CHINESE_PROMPT = PolarityPrompt("{word}，感觉很{mask}。", ("好", "棒"), ("差", "糟"))
CHECKPOINTS = {
    "en": "distilbert/distilbert-base-uncased",
    "zh": "google-bert/bert-base-chinese",
    "other": "google-bert/bert-base-multilingual-cased",
}


class MaskedLanguageModel:
    """Propose substitutes for a word, and measure their polarity and similarity.

    Args:
        model: A transformers masked language model with a WordPiece vocabulary.
        tokenizer: Its fast tokenizer.
        prompt: The prompt that measures polarity.
    """

    def __init__(self, model: Any, tokenizer: Any, prompt: PolarityPrompt) -> None:
        self.model = model.eval().requires_grad_(False)
        self.tokenizer = tokenizer
        self.prompt = prompt
        self._polarities: dict[str, float] = {}

    def propose_words(
        self, left_context: str, word: str, right_context: str, candidate_count: int
    ) -> list[str]:
        """Return up to `2 * candidate_count` likely words for the position of `word`.

        Half are predicted with the word masked (BAE), and half with it visible (BERT-Attack).
        A Chinese word is several tokens, which are replaced one at a time.
        """
        pieces = list(word) if HAN.match(word) else [word]
        words = []
        for index, piece in enumerate(pieces):
            prefix, suffix = "".join(pieces[:index]), "".join(pieces[index + 1 :])
            substitutes = [self.tokenizer.mask_token, piece]
            inputs, masks = self._tokenize_texts(
                left_context + prefix, substitutes, suffix + right_context
            )
            logits = self.model(**inputs).logits
            first_token_logits = logits[torch.arange(len(substitutes)), masks.int().argmax(1)]
            token_ids = (
                first_token_logits.topk(max(candidate_count // len(pieces), 1))
                .indices.flatten()
                .tolist()
            )
            words += [
                prefix + token + suffix for token in self.tokenizer.convert_ids_to_tokens(token_ids)
            ]
        return list(dict.fromkeys(words))

    def compute_polarities(self, words: Sequence[str]) -> list[float]:
        """Return each word's log-odds of a positive against a negative completion of the prompt."""
        if uncached_words := [word for word in words if word not in self._polarities]:
            mask = self.tokenizer.mask_token
            texts = [self.prompt.template.format(word=word, mask=mask) for word in uncached_words]
            inputs = self.tokenizer(texts, padding=True, return_tensors="pt")
            logits = self.model(**inputs).logits[
                inputs["input_ids"] == self.tokenizer.mask_token_id
            ]
            positive_scores, negative_scores = (
                logits[:, self.tokenizer.convert_tokens_to_ids(list(tokens))].logsumexp(1)
                for tokens in (self.prompt.positive, self.prompt.negative)
            )
            self._polarities.update(
                zip(uncached_words, (positive_scores - negative_scores).tolist(), strict=True)
            )
        return [self._polarities[word] for word in words]

    def compute_similarities(
        self, left_context: str, word: str, right_context: str, candidates: Sequence[str]
    ) -> list[float]:
        """Return the cosine similarity of each candidate's contextual embedding to `word`'s."""
        inputs, masks = self._tokenize_texts(left_context, [word, *candidates], right_context)
        vectors = (self.model.base_model(**inputs).last_hidden_state * masks[..., None]).sum(1)
        return torch.cosine_similarity(vectors[:1], vectors[1:]).tolist()

    def _tokenize_texts(
        self, left_context: str, substitutes: Sequence[str], right_context: str
    ) -> tuple[Any, Tensor]:
        """Return the inputs for each substitute, and a mask `(N, T)` of the substitute's tokens."""
        inputs = self.tokenizer(
            [left_context + substitute + right_context for substitute in substitutes],
            padding=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        starts, ends = inputs.pop("offset_mapping").unbind(2)
        substitute_ends = torch.tensor(
            [[len(left_context) + len(substitute)] for substitute in substitutes]
        )
        return inputs, (ends > len(left_context)) & (starts < substitute_ends)


@cache
def load_language_model(language: str) -> MaskedLanguageModel:
    """Load the model for `language` from the Hugging Face Hub or its cache.

    Raises:
        UsageError: The model is neither cached nor downloadable.
    """
    checkpoint = CHECKPOINTS.get(language, CHECKPOINTS["other"])
    try:
        model = AutoModelForMaskedLM.from_pretrained(checkpoint, dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    except OSError as error:
        raise UsageError(
            f"threat.families includes contextual, whose model {checkpoint} did not load. "
            "Connect to the Hugging Face Hub once, or remove contextual."
        ) from error
    return MaskedLanguageModel(
        model, tokenizer, CHINESE_PROMPT if language == "zh" else ENGLISH_PROMPT
    )
