"""First-order estimates of edits, compared with finite differences."""

import numpy as np
import pytest
import torch

from robustify.victims.oracle import open_oracle
from tests import tiny


def compute_first_logit_gradient(victim, text):
    with open_oracle(victim, 32):
        _, (gradient,) = victim.compute_gradients(
            [text], lambda logits, _: logits[:, 0], low_precision=False
        )
    return gradient


def estimate_effect(victim, text, span, option):
    gradient = compute_first_logit_gradient(victim, text)
    return victim.estimate_edit_effects(text, gradient, [(0, *span)], [(option,)])[0][0]


def compute_finite_difference(victim, text, edited_text, step_size=1e-4):
    """Return the directional derivative of logit 0 from `text` to `edited_text` embeddings."""

    def compute_first_logit(model_input):
        if hasattr(victim, "model"):
            return victim.model(**victim.tokenizer(model_input, return_tensors="pt")).logits[0, 0]
        return victim([model_input])[0, 0]

    victim.double()
    embeddings = []
    with victim.embedding.register_forward_hook(lambda *arguments: embeddings.append(arguments[2])):
        compute_first_logit(text)
        compute_first_logit(edited_text)
    logits = []
    for weight in (step_size, -step_size):
        interpolated = torch.lerp(embeddings[0], embeddings[1], weight)
        with victim.embedding.register_forward_hook(lambda *_, output=interpolated: output):
            logits.append(compute_first_logit(text).item())
    victim.float()
    return (logits[0] - logits[1]) / (2 * step_size)


def assert_effect_matches_finite_difference(victim, text, span, option, flip_count=1):
    expected = compute_finite_difference(victim, text, text[: span[0]] + option + text[span[1] :])
    assert abs(expected) > 1e-5
    actual = estimate_effect(victim, text, span, option)
    assert actual == pytest.approx(expected / np.sqrt(flip_count), rel=0.01)


@pytest.mark.parametrize("model_type", ["bert", "albert"])
@pytest.mark.parametrize(
    ("text", "span", "option"),
    [
        ("the goodly plot", (4, 10), "poorish"),
        ("the goodxz plot", (11, 15), "tale"),
        ("the goodxz plot", (9, 10), "y"),
        ("the goodxz plot", (0, 3), "and"),
    ],
    ids=["two tokens", "one token", "one letter", "first word"],
)
def test_subword_effect_matches_finite_difference(model_type, text, span, option):
    assert_effect_matches_finite_difference(tiny.create_transformer(model_type), text, span, option)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("xlnet", {"d_head": 16, "d_inner": 64}),
        ("longformer", {"attention_window": 8}),
        ("gemma", {"head_dim": 16, "num_key_value_heads": 2}),
    ],
    ids=["transposed lookup", "internal padding", "scaled lookup"],
)
def test_effect_matches_finite_difference_for_nonstandard_lookup(model_type, settings):
    victim = tiny.create_transformer(model_type, **settings)
    assert_effect_matches_finite_difference(victim, "the good plot", (4, 8), "bad")


@pytest.mark.parametrize(
    ("span", "option", "flip_count"),
    [
        ((5, 6), "a", 1),
        ((5, 6), "at", 5),
        ((5, 6), "ta", 4),
        ((8, 9), "ye", 1),
        ((5, 6), "", 4),
        ((4, 9), "stare", 2),
    ],
    ids=["flip", "insert", "insert after", "append", "delete", "whole word"],
)
def test_character_effect_matches_finite_difference(span, option, flip_count):
    victim = tiny.create_native_victim("charcnn_lstm")
    assert_effect_matches_finite_difference(victim, "the story was dull", span, option, flip_count)


def test_single_token_option_is_aligned_with_every_replaced_token():
    victim, text = tiny.create_transformer("bert"), "the goodly plot"
    gradient = compute_first_logit_gradient(victim, text)
    token_ids = victim.tokenizer.convert_tokens_to_ids(["good", "##ly", "bad"])
    stem, suffix, replacement = victim.embedding.weight[token_ids]
    expected = gradient[2] @ (replacement - stem) + gradient[3] @ (replacement - suffix)
    assert estimate_effect(victim, text, (4, 10), "bad") == pytest.approx(expected.item(), rel=1e-4)
