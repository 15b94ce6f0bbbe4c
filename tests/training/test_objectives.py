"""The loss under adversarial embedding noise."""

import pytest
import torch

from robustify.training.objectives import compute_embedding_noise_loss
from tests import tiny

TEXTS = [text for text, _ in tiny.create_reviews(8)]
LABELS = torch.tensor([label for _, label in tiny.create_reviews(8)])


@pytest.mark.parametrize("architecture", ["textcnn", "charcnn_lstm", "bert", "fnet"])
def test_embedding_noise_increases_loss(architecture):
    is_native = architecture in ("textcnn", "charcnn_lstm")
    victim = (tiny.create_native_victim if is_native else tiny.create_transformer)(architecture)
    clean_loss = torch.nn.functional.cross_entropy(victim(TEXTS), LABELS)
    torch.testing.assert_close(compute_embedding_noise_loss(victim, TEXTS, LABELS, 0.0), clean_loss)
    assert compute_embedding_noise_loss(victim, TEXTS, LABELS, 0.05) > clean_loss


def test_two_ascent_steps_average_three_quarters_of_single_step_gain():
    victim = tiny.create_native_victim("lstm").double()
    clean_loss, single_step_loss, two_step_loss = (
        compute_embedding_noise_loss(victim, TEXTS, LABELS, radius, step_count).item()
        for radius, step_count in ((0.0, 1), (0.02, 1), (0.02, 2))
    )
    gain_ratio = (two_step_loss - clean_loss) / (single_step_loss - clean_loss)
    assert gain_ratio == pytest.approx(0.75, abs=0.05)


def test_embedding_noise_supports_frozen_embeddings():
    victim = tiny.create_native_victim("textcnn")
    expected = compute_embedding_noise_loss(victim, TEXTS, LABELS, 0.05)
    victim.embedding.requires_grad_(False)
    torch.testing.assert_close(compute_embedding_noise_loss(victim, TEXTS, LABELS, 0.05), expected)
