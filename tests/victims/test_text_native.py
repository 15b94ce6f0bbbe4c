"""Native text victims: padding invariance, export, segmentation and validation."""

import copy
import pickle

import pytest
import torch

from robustify.data.examples import Corpus, Split
from robustify.errors import UsageError
from robustify.victims.loading import load_victim
from tests import tiny

TEXTS = ["good", "the plot was very dull and the cast awful", "", "fine music", "zzz goodly"]
PAIRS = [("good film", "the plot was dull"), ("bad", "very fine music and cast")]
NATIVE_KINDS = ["textcnn", "lstm", "transformer", "charcnn_lstm"]


@pytest.mark.parametrize("kind", NATIVE_KINDS)
def test_exported_victim_predicts_batches_like_single_rows(kind, tmp_path):
    victim = tiny.create_native_victim(kind)
    victim.save(tmp_path)
    reloaded_victim = load_victim(tmp_path)
    for texts in (TEXTS, PAIRS):
        expected = torch.cat([victim([text]) for text in texts])
        actual = reloaded_victim.create_predictor(low_precision=False)(texts)
        assert torch.allclose(actual, expected, atol=1e-5)
    assert reloaded_victim.vocabulary == victim.vocabulary
    assert reloaded_victim.label_names == tiny.CLASSES
    assert reloaded_victim.compute_weights_hash() == victim.compute_weights_hash()


@pytest.mark.parametrize(
    ("language", "text", "expected_words"),
    [
        ("zh", "房间很干净，服务不错", ["房间", "很", "干净", "，", "服务", "不错"]),
        ("other", "کتاب\u200cها عالی است.", ["کتاب\u200cها", "عالی", "است", "."]),
    ],
)
def test_word_victim_segments_non_latin_scripts(language, text, expected_words):
    splits = {"train": Split.from_inputs([text] * 2, [0, 1])}
    victim = tiny.create_native_victim(
        "textcnn", Corpus("", "text", splits, tiny.CLASSES, language)
    )
    spans = victim.get_token_spans(text)[:-1]
    assert [text[start:end] for _, start, end in spans] == expected_words
    assert victim.settings["words"] == expected_words


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("textcnn", "kernel_sizes", []),
        ("textcnn", "max_length", 0),
        ("lstm", "hidden", -1),
        ("lstm", "dropout", 1.5),
        ("transformer", "heads", 3),
        ("charcnn_lstm", "word_length", 0),
    ],
)
def test_constructor_rejects_invalid_settings(kind, name, value):
    victim = tiny.create_native_victim(kind)
    with pytest.raises(UsageError, match=f"victim.{name}="):
        type(victim)(tiny.CLASSES, **victim.settings | {name: value})


@pytest.mark.parametrize("kind", ["textcnn", "charcnn_lstm", "bert"])
def test_victim_with_filled_caches_can_be_pickled_and_copied(kind):
    victim = tiny.create_transformer(kind) if kind == "bert" else tiny.create_native_victim(kind)

    def estimate_effects(model):
        _, (gradient,) = model.compute_gradients(
            ["good film"], lambda logits, _: logits[:, 0], low_precision=False
        )
        return model.estimate_edit_effects("good film", gradient, [(0, 0, 4)], [("bad",)])

    expected = estimate_effects(victim)
    assert estimate_effects(pickle.loads(pickle.dumps(victim))) == expected
    assert estimate_effects(copy.deepcopy(victim)) == expected
