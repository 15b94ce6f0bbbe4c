"""Evaluation under the evasion threat: results by family, pruning, and partial defenses."""

import re
import unicodedata
import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import robustify
from robustify.attacks import Greedy, HotFlip, Isma
from robustify.attacks.text.pruning import prune_options
from robustify.threats import EvasionThreat, WordThreat
from robustify.victims.oracle import open_oracle
from tests import tiny

ROWS = list(dict(tiny.create_reviews(20, seed=3, length=12)).items())
POLARITIES = {
    word: 2 * label - 1
    for label, words in enumerate(tiny.SENTIMENT_WORDS)
    for word in (*words, *(synonym for word in words for synonym in tiny.SYNONYMS[word]))
}


def create_keyword_model(normalize):
    """Return a model that counts polar words in the normalized text."""

    def predict(texts):
        normalized_texts = list(map(normalize, texts))
        scores = [
            sum(POLARITIES.get(word, 0) for word in text.split()) for text in normalized_texts
        ]
        # Without a polar word the prediction is arbitrary, as a real model's is.
        jitters = [zlib.crc32(text.encode()) / 2**32 - 0.5 for text in normalized_texts]
        return [[0.0, score + jitter / 10] for score, jitter in zip(scores, jitters, strict=True)]

    return predict


def normalize_compatibility_forms(text):
    return unicodedata.normalize("NFKC", text)


@cache
def get_memorized_variants():
    """Map every variant that the threat generates for `ROWS` with seed=99 to its original."""
    threat = EvasionThreat(language="en", seed=99)
    return {
        option: space.get_original(index)
        for space in (threat.space(text) for text, _ in ROWS)
        for index, slot in enumerate(space.slots)
        for option in slot.options
        if option not in POLARITIES and option not in tiny.NEUTRAL_WORDS
    }


def restore_memorized_variants(text):
    words = normalize_compatibility_forms(text).split()
    return " ".join(get_memorized_variants().get(word, word) for word in words)


def normalize_case_and_delimiters(text):
    """Lowercase `text`, and detach the delimiter that a filler appends to the last word."""
    return re.sub("[,:]", " ", text.lower())


@pytest.fixture(scope="module")
def lowercasing_report():
    return robustify.evaluate(create_keyword_model(normalize_case_and_delimiters), ROWS)


@pytest.mark.parametrize("normalize", [normalize_compatibility_forms, restore_memorized_variants])
def test_partial_normalization_fails_default_gate(normalize):
    gate = robustify.Gate(min_robust_accuracy=0.6, min_clean_accuracy=0.6)
    report = robustify.evaluate(create_keyword_model(normalize), ROWS, gate=gate)
    assert (report.threat["name"], report.clean_accuracy) == ("evasion", 1)
    assert (report.gate.verdict, report.proven) == ("fail", 0)
    assert report.robust_accuracy < 0.1


def test_report_separates_mitigated_families_from_successful_ones(lowercasing_report):
    rates = {family.name: family.success_rate for family in lowercasing_report.families}
    assert rates["letter_case"] == rates["filler"] == 0 < min(rates["separator"], rates["typo"])
    assert rates.keys().isdisjoint({"pinyin", "script_variant", "contextual"})
    assert not any(family.trained for family in lowercasing_report.families)


def test_report_names_untested_families_and_next_steps(lowercasing_report):
    notes = {finding.check: finding.message for finding in lowercasing_report.findings}
    assert "contextual" in notes["untested"] and "train.py" in notes["next_step"]
    assert "normalize" in notes["mitigation"] and "letter_case" not in notes["mitigation"]


def test_adversarial_example_of_one_family_is_counted(monkeypatch):
    monkeypatch.setattr("robustify.attacks.text.cache.prune_options", remove_slots_for_suite)
    predict = create_keyword_model(str.lower)
    threat = EvasionThreat(language="en", families=["typo", "letter_case"])
    report = robustify.evaluate(predict, ROWS[:10], threat=threat)
    (typo_result,) = (family for family in report.families if family.name == "typo")
    assert report.attacks[-1].name == "families"
    assert report.attacks[-1].success_rate == report.success_rate == typo_result.success_rate > 0


def test_only_verdict_predictor_scores_function_inputs_individually():
    predict, batch_sizes = create_keyword_model(str.lower), []

    def record_batch_size(texts):
        batch_sizes.append(len(texts))
        return predict(texts)

    texts = [text for text, _ in ROWS[:8]]
    with open_oracle(robustify.as_victim(record_batch_size)) as oracle:
        batched_logits = oracle.to_batched().predict_float32(texts)
        assert len(texts) in batch_sizes
        batch_sizes.clear()
        assert oracle.predict_float32(texts).equal(batched_logits)
        assert batch_sizes == [1] * len(texts)


def remove_slots_for_suite(space, victim, family_weights, rng):
    """Remove every slot for the suite, but none for the searches under one family."""
    indices = [] if family_weights else list(range(len(space.slots)))
    slots = tuple(space.slots[index] for index in indices)
    return replace(space, slots=slots), indices


def test_pruning_keeps_one_option_for_each_tokenization(toy_bert):
    space = EvasionThreat(language="en").space("the film was very good")
    pruned_space, indices = prune_options(space, toy_bert, {}, np.random.default_rng(0))
    for slot, index in zip(pruned_space.slots, indices, strict=True):
        if space.get_original(index).strip():
            encodings, expected = (
                toy_bert.encode([space.render({index: option}) for option in options])
                for options in (slot.options, space.slots[index].options)
            )
            assert sorted(encodings) == sorted(set(expected) - {*toy_bert.encode([space.text])})


def test_pruning_subsamples_families_by_weight():
    space = EvasionThreat(language="en", families=["typo", "invisible"]).space("terrible " * 20)
    victim, weights = tiny.FunctionVictim(None), {"typo": 1.0, "invisible": 0.1}
    pruned_space, _ = prune_options(space, victim, weights, np.random.default_rng(0))

    def count_options(counted_space, name):
        return sum(slot.families.count((name,)) for slot in counted_space.slots)

    assert count_options(pruned_space, "typo") == count_options(space, "typo")
    assert 0 < count_options(pruned_space, "invisible") < 0.25 * count_options(space, "invisible")


@pytest.mark.parametrize("attack", [Isma(), HotFlip(), Greedy()], ids=lambda attack: attack.name)
def test_search_finds_admissible_adversarial_examples(toy_bert, attack, tmp_path):
    robustify.evaluate(toy_bert, ROWS[:8], attack=attack, output=tmp_path)
    examples = [row for row in robustify.read_examples(tmp_path) if row["status"] == "broken"]
    assert examples
    for example in examples:
        space = EvasionThreat(language="en").space(example["input"])
        assert space.find_edits(example["adversarial"])
        assert toy_bert([example["adversarial"]]).argmax() != example["label"]


def test_isma_reverts_unnecessary_edits(lexicon_file):
    def predict(texts):
        return [
            [0.0, len(text) / 100 + (1 if re.search(r"\bgood", text) else -1)] for text in texts
        ]

    threat = WordThreat(language="en", lexicon=lexicon_file, max_edits=1)
    rows = [("very good film plot cast music", 1)]
    assert robustify.evaluate(predict, rows, threat=threat, attack=Isma()).mean_size == 1


def test_hardening_marks_trained_families(bert_directory, reviews_directory, tmp_path):
    training = {"families": ["typo"], "validations": 1, "validation_samples": 2}
    report = robustify.harden(
        bert_directory,
        reviews_directory,
        threat=EvasionThreat(language="en", families=["typo", "leetspeak"]),
        training=training,
        trainer={"max_steps": 2},
        samples=6,
        queries=16,
        output=tmp_path,
    )
    is_trained = {family.name: family.trained for family in report.families}
    assert is_trained == {"typo": True, "leetspeak": False}
    assert "| typo |" in (tmp_path / "summary.md").read_text()
