"""Blending of substitutes' embeddings before adversarial training."""

import random

import pytest
import torch

from robustify.data.examples import Corpus, Split
from robustify.threats.text.characters import CharacterThreat
from robustify.threats.text.evasion import EvasionThreat
from robustify.threats.text.vocabulary import VocabularyThreat
from robustify.threats.text.words import WordThreat
from robustify.training import blending
from robustify.training.blending import blend_substitutes
from robustify.victims.loading import load_victim
from tests import tiny


@pytest.fixture(autouse=True)
def disable_weight_scaling(monkeypatch):
    monkeypatch.setattr(blending, "FULL_WEIGHT_TEXT_COUNT", 1)


def create_lexicon_threat(directory, language="en", **entries):
    path = directory / "lexicon.tsv"
    path.write_text("\n".join(["word\tcandidates", *map("\t".join, entries.items())]), "utf-8")
    return WordThreat(language=language, lexicon=path)


def create_split(*texts):
    return Split.from_inputs(texts, [0] * len(texts))


def count_robust_examples(victim, threat, examples):
    predict = victim.create_predictor(low_precision=False)

    def is_robust(example):
        space = threat.space(example.input)
        texts = [example.input, *map(space.render, space.enumerate_edits())]
        return bool((predict(texts).argmax(1) == example.label).all())

    return sum(map(is_robust, examples))


def test_embedding_becomes_weighted_mean_of_replaced_tokens(toy_bert, tmp_path):
    threat = create_lexicon_threat(tmp_path, good="decent fine", bad="decent", dull="badly")
    words = ["good", "bad", "fine", "decent"]
    good, bad, fine, decent = toy_bert.embed_words(words)
    original_embeddings = toy_bert.embedding.weight.detach().clone()
    split = create_split("good film", "good and fine", "bad dull plot", "good")
    blend_substitutes(toy_bert, split, [threat], weight=2)
    expected = [good, bad, (2 * fine + 3 * good) / 5, (decent + 3 * good + 2 * bad) / 6]
    assert torch.allclose(toy_bert.embed_words(words), torch.stack(expected), atol=1e-6)
    # "badly" has two tokens and "dull" has one, so that substitution is skipped.
    assert (toy_bert.embedding.weight != original_embeddings).any(1).sum() == 2


def test_weight_is_scaled_down_for_small_splits(toy_bert, tmp_path, monkeypatch):
    monkeypatch.setattr(blending, "FULL_WEIGHT_TEXT_COUNT", 4)
    good, decent = toy_bert.embed_words(["good", "decent"])
    threat = create_lexicon_threat(tmp_path, good="decent")
    blend_substitutes(toy_bert, create_split("good"), [threat], weight=4)
    assert torch.allclose(toy_bert.embed_words(["decent"])[0], (decent + good) / 2, atol=1e-6)


def test_blending_counts_both_texts_of_pair(toy_bert, tmp_path):
    threat = create_lexicon_threat(tmp_path, good="decent")
    good, decent = toy_bert.embed_words(["good", "decent"])
    blend_substitutes(toy_bert, create_split(("decent film", "a good plot")), [threat], weight=1)
    assert torch.allclose(toy_bert.embed_words(["decent"])[0], (2 * decent + good) / 3, atol=1e-6)


@pytest.mark.parametrize("architecture", ["bert", "textcnn"])
def test_blending_without_training_increases_robustness(architecture, toy_bert, toy_threat):
    victim = toy_bert
    if architecture != "bert":
        victim = tiny.fit_victim(tiny.create_native_victim(architecture))
    splits = tiny.create_corpus().splits
    initial_robust_count = count_robust_examples(victim.eval(), toy_threat, splits["test"])
    blend_substitutes(victim, splits["train"], [toy_threat], weight=4)
    assert count_robust_examples(victim, toy_threat, splits["test"]) >= initial_robust_count + 5


@pytest.mark.parametrize("case", ["zero weight", "frozen", "character threat", "character model"])
def test_inapplicable_blending_leaves_weights_unchanged(case, toy_bert, toy_threat):
    victim = tiny.create_native_victim("charcnn_lstm") if case == "character model" else toy_bert
    victim.embedding.requires_grad_(case != "frozen")
    threat = CharacterThreat(language="en") if case == "character threat" else toy_threat
    initial_hash = victim.compute_weights_hash()
    weight = 0 if case == "zero weight" else 4
    blend_substitutes(victim, tiny.create_corpus().splits["train"], [threat], weight)
    assert victim.compute_weights_hash() == initial_hash


@pytest.mark.parametrize(("family", "is_blended"), [("synonym", True), ("typo", False)])
def test_evasion_threat_is_blended_only_with_synonym_family(family, is_blended):
    victim = tiny.create_native_victim("textcnn")
    initial_hash = victim.compute_weights_hash()
    threat = EvasionThreat(language="en", families=[family])
    blend_substitutes(victim, tiny.create_corpus().splits["train"], [threat], weight=4)
    assert (victim.compute_weights_hash() != initial_hash) == is_blended


@pytest.mark.parametrize("architecture", ["textcnn", "lstm", "transformer"])
def test_extended_chinese_vocabulary_encodes_misspellings_and_reloads(architecture, tmp_path):
    rng = random.Random(0)
    texts = ["，".join(rng.choices(["好吃", "难吃", "米饭", "服务"], k=3)) for _ in range(20)]
    corpus = Corpus("toy", "text", {"train": create_split(*texts)}, tiny.CLASSES, "zh")
    victim = tiny.create_native_victim(architecture, corpus)
    threat = create_lexicon_threat(tmp_path, "zh", 好吃="妤吃 可口", 米饭="饭")
    clean_logits = victim(texts)
    assert victim.tokenize_fragments(["妤"]) == victim.tokenize_fragments(["猫"])
    blend_substitutes(victim, corpus.splits["train"], [threat], weight=4)
    assert victim.tokenize_fragments(["妤"]) != victim.tokenize_fragments(["猫"])
    assert torch.cosine_similarity(*victim.embed_words(["饭", "米饭"]), dim=0) > 0.99
    assert torch.equal(victim(texts), clean_logits)
    token_lengths = [end - start for _, start, end in victim.get_token_spans("妤吃，米饭")]
    assert token_lengths == [1, 1, 1, 2, 0]
    victim.save(tmp_path / "model")
    inputs = ["妤吃，米饭可口", *texts]
    assert torch.equal(load_victim(tmp_path / "model")(inputs), victim(inputs))


def test_vocabulary_threat_prevents_vocabulary_extension(toy_threat):
    victim = tiny.create_native_victim("textcnn")
    words = victim.vocabulary
    threats = [toy_threat, VocabularyThreat(words=words, language="en")]
    blend_substitutes(victim, tiny.create_corpus().splits["train"], threats, weight=4)
    assert victim.vocabulary == words
    blend_substitutes(victim, tiny.create_corpus().splits["train"], threats[:1], weight=4)
    assert "awful" in set(victim.vocabulary) - set(words)
