"""The `contextual` family: its filters, and its language model compared with transformers."""

import pytest
import torch
import transformers

from robustify.threats import EvasionThreat
from robustify.threats.text.perturbations.contextual import Contextual
from robustify.threats.text.perturbations.masked_language_model import (
    MaskedLanguageModel,
    PolarityPrompt,
)
from tests import tiny


class FixedLanguageModel:
    """A stub; `candidates` maps a word to its polarity and its similarity to the original word."""

    def __init__(self, candidates):
        self.candidates = candidates

    def propose_words(self, left, word, right, count):
        return list(self.candidates)

    def compute_polarities(self, words):
        return [2.0] + [self.candidates[word.lower()][0] for word in words[1:]]

    def compute_similarities(self, left, word, right, candidates):
        return [self.candidates[word.lower()][1] for word in candidates]


@pytest.fixture(scope="module")
def language_model():
    victim = tiny.create_transformer("bert")
    model = transformers.BertForMaskedLM(victim.model.config)
    prompt = PolarityPrompt("{word} was {mask}", ("good",), ("bad",))
    return MaskedLanguageModel(model, victim.tokenizer, prompt)


def test_filters_reject_antonyms_negations_inflections_and_unrelated_words(monkeypatch):
    candidates = {"superb": (2.4, 0.9), "awful": (-2, 0.9), "wooden": (2, 0.3)}
    candidates |= {"never": (2, 0.9), "greater": (2, 0.9), "##ness": (2, 0.9)}
    monkeypatch.setattr(Contextual, "model", FixedLanguageModel(candidates))
    (slot,) = EvasionThreat(language="en", families=["contextual"]).space("Great, no").slots
    assert (slot.start, slot.end, slot.options) == (0, 5, ("Superb",))


def test_family_is_selected_only_by_name():
    default_families = EvasionThreat(language="en").describe()["families"]
    extended_description = EvasionThreat(
        language="en", families=["default", "contextual"]
    ).describe()
    assert set(extended_description["families"]) - set(default_families) == {"contextual"}


def test_proposals_match_fill_mask_pipeline(language_model):
    fill_mask = transformers.pipeline(
        "fill-mask", language_model.model, tokenizer=language_model.tokenizer, device="cpu"
    )
    token_ids = [prediction["token"] for prediction in fill_mask("the [MASK] was fine", top_k=3)]
    expected = language_model.tokenizer.convert_ids_to_tokens(token_ids)
    assert language_model.propose_words("the ", "film", " was fine", 3)[:3] == expected


def test_polarity_is_log_odds_of_prompt_completions(language_model):
    tokenizer = language_model.tokenizer
    logits = language_model.model(**tokenizer("film was [MASK]", return_tensors="pt")).logits[0, 3]
    expected = logits[tokenizer.vocab["good"]] - logits[tokenizer.vocab["bad"]]
    polarities = language_model.compute_polarities(["film", "very fine"])
    assert polarities[0] == pytest.approx(float(expected), abs=1e-5)


def test_similarity_compares_contextual_vectors(language_model):
    inputs = language_model.tokenizer(["the film was", "the plot was"], return_tensors="pt")
    vectors = language_model.model.bert(**inputs).last_hidden_state[:, 2]
    expected = float(torch.cosine_similarity(*vectors, dim=0))
    similarities = language_model.compute_similarities("the ", "film", " was", ["plot", "film"])
    assert similarities == pytest.approx([expected, 1], abs=1e-5)
