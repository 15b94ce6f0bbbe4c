"""Transformers victims: the packed forward pass, tokenization, windows and loading."""

import pytest
import torch
import transformers

from robustify.errors import UsageError
from robustify.victims.text.batching import MAX_BATCH_POSITIONS
from robustify.victims.text.loading import load_text_victim
from robustify.victims.text.pretrained import PretrainedText
from tests import tiny

TEXTS = ["good", "the plot was very dull and the cast awful", "", "fine music", "zzz goodly"]
LONG_TEXTS = [*TEXTS[1:], "the music was fine and " * 4]  # softmax changes path at 16 tokens
PAIRS = [("good film", "the plot was dull"), ("bad", "very fine music and cast"), ("bad", "")]
PACKABLE_MODEL_TYPES = ["bert", "distilbert", "roberta", "xlm-roberta"]


def compute_reference_logits(victim, texts):
    inputs = [[text] if isinstance(text, str) else text for text in texts]
    encodings = [victim.tokenizer(*sides, return_tensors="pt") for sides in inputs]
    return torch.cat([victim.model(**encoding).logits for encoding in encodings])


@pytest.mark.parametrize("model_type", [*PACKABLE_MODEL_TYPES, "albert", "gpt2"])
def test_batched_logits_match_reference_in_both_precisions(model_type):
    victim = tiny.create_transformer(model_type)
    for low_precision, tolerance in ((False, 1e-5), (True, 0.05)):
        plan = victim.get_plan(low_precision=low_precision)
        assert plan.allows_packing == (model_type in PACKABLE_MODEL_TYPES)
        assert plan.low_precision == low_precision
        for texts in (TEXTS, LONG_TEXTS, PAIRS):
            actual = victim.create_predictor(low_precision=low_precision)(texts)
            assert torch.allclose(actual, compute_reference_logits(victim, texts), atol=tolerance)


@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "relu"])
def test_packed_pass_applies_configured_activation(activation):
    victim = tiny.create_transformer("bert", hidden_act=activation, initializer_range=0.4)
    assert victim.get_plan(low_precision=False).allows_packing
    actual = victim.create_predictor(low_precision=False)(TEXTS)
    assert torch.allclose(actual, compute_reference_logits(victim, TEXTS), atol=2e-5)


@pytest.mark.parametrize("max_positions", [2048, 2], ids=["one batch", "checkpointed batches"])
@pytest.mark.parametrize("model_type", [*PACKABLE_MODEL_TYPES, "albert"])
def test_parameter_gradients_match_reference(model_type, max_positions, monkeypatch):
    monkeypatch.setitem(MAX_BATCH_POSITIONS, "cpu", max_positions)
    victim = tiny.create_transformer(model_type)
    actual, expected = (
        torch.autograd.grad(logits[:, 0] @ torch.arange(5.0), list(victim.parameters()))
        for logits in (victim(LONG_TEXTS), compute_reference_logits(victim, LONG_TEXTS))
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_hook_added_after_probe_is_applied():
    victim = tiny.create_transformer("bert")
    assert victim.get_plan(low_precision=False).allows_packing
    victim.model.bert.encoder.layer[0].output.register_forward_hook(
        lambda _module, _inputs, output: -output
    )
    actual = victim.create_predictor(low_precision=False)(TEXTS)
    assert torch.allclose(actual, compute_reference_logits(victim, TEXTS), atol=1e-5)


def test_fragment_tokenization_ignores_previous_padding_and_truncation():
    victim, fragments = tiny.create_transformer("bert"), ["good", " goodly", "", "Zzz!"]
    expected = victim.tokenizer(fragments, add_special_tokens=False)["input_ids"]
    victim.tokenizer(TEXTS, padding=True, truncation=True, max_length=3)
    assert victim.tokenize_fragments(fragments) == expected


@pytest.mark.parametrize("padding_side", ["left", "right"])
def test_model_inputs_match_tokenizer_padding(padding_side):
    victim = tiny.create_transformer("bert")
    victim.tokenizer.padding_side = padding_side
    expected = victim.tokenizer(TEXTS, padding=True, return_tensors="pt")
    torch.testing.assert_close(victim.create_model_inputs(TEXTS), dict(expected))


@pytest.mark.parametrize(
    ("truncation_side", "text", "expected"),
    [
        ("right", "good film and bad plot", ["good film and"]),
        ("left", "good film and bad plot", ["and bad plot"]),
        ("left", " good film ", [" good film "]),
        ("left", ("good film and", "bad"), ["and", "bad"]),
    ],
)
def test_window_contains_characters_that_remain_after_truncation(truncation_side, text, expected):
    original_victim = tiny.create_transformer("bert")
    original_victim.tokenizer.truncation_side = truncation_side
    victim = PretrainedText(original_victim.model, original_victim.tokenizer, max_length=5)
    sides = [text] if isinstance(text, str) else text
    window = victim.get_window(text)
    assert [side[start:end] for side, (start, end) in zip(sides, window, strict=True)] == expected


@pytest.mark.parametrize("max_length", [0, -1, True, 2])
def test_victim_rejects_invalid_max_length(max_length, toy_bert):
    with pytest.raises(UsageError, match=f"victim.max_length={max_length}"):
        PretrainedText(toy_bert.model, toy_bert.tokenizer, max_length=max_length)


def test_checkpoint_without_head_requires_label_names(toy_bert, tmp_path):
    toy_bert.model.bert.save_pretrained(tmp_path)
    toy_bert.tokenizer.save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="no trained classification head"):
        load_text_victim(str(tmp_path))
    victim = load_text_victim(str(tmp_path), ["a", "b", "c"])
    assert victim.untrained
    assert victim(["good"]).shape == (1, 3)


def test_loading_rejects_directory_without_tokenizer(toy_bert, tmp_path):
    toy_bert.model.save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="tokenizer"):
        load_text_victim(str(tmp_path))


def test_export_stores_max_length(bert_directory, tmp_path):
    load_text_victim(str(bert_directory), max_length=6).save(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert len(tokenizer("good " * 20, truncation=True).input_ids) == 6


def test_bfloat16_checkpoint_loads_in_stored_dtype_and_trains(toy_bert, tmp_path):
    toy_bert.bfloat16().save(tmp_path)
    victim = load_text_victim(str(tmp_path))
    assert victim.model.dtype == torch.bfloat16
    expected = compute_reference_logits(victim, TEXTS).float()
    assert victim.create_predictor(low_precision=False)(TEXTS).equal(expected)
    tiny.fit_victim(victim.float(), steps=1)
    assert victim.get_plan(low_precision=False).allows_packing
