"""PNA, PatchOut and the other transfer techniques, against reference implementations."""

import numpy as np
import pytest
import timm
import torch
import transformers

from robustify.attacks.image.backward import NoAttentionGradient, scale_residual_gradients
from robustify.attacks.image.bim import Bim
from robustify.attacks.image.pna_patchout import PnaPatchOut
from robustify.attacks.image.transforms import sample_patch_masks
from robustify.errors import UsageError
from robustify.threats.image.ball import Linf
from tests.tiny_images import LinearVictim, create_examples, create_vit, run_image_attack

# By timm name: the settings of a shallow model, and its number of attention layers.
ARCHITECTURES = {
    "vit_tiny_patch16_224": ({"depth": 2}, 2),
    "deit_tiny_distilled_patch16_224": ({"depth": 2}, 2),
    "pit_ti_224": ({"depth": [1, 1, 1]}, 3),
    "cait_xxs24_224": ({"depth": 1, "init_values": 1.0}, 3),
    "visformer_tiny": ({"depth": (1, 1, 1)}, 2),
    "swin_tiny_patch4_window7_224": ({"depths": (2, 1), "num_heads": (3, 6), "window_size": 4}, 3),
    "tnt_s_patch16_224": ({"depth": 1}, 2),
    "levit_128s": ({"depth": (1, 1, 1)}, 5),
    "convit_tiny": ({"depth": 2, "local_up_to_layer": 1}, 3),
}


def compute_logits_and_gradient(forward, images):
    leaf = images.clone().requires_grad_()
    logits = forward(leaf)
    return logits.detach(), torch.autograd.grad(logits[:, 0].sum(), leaf)[0]


def compute_reference_gradient(model, images, *, pna, sgm=1.0):
    """Differentiate an explicit implementation of a timm ViT's forward pass."""

    def scale_gradient(branch):
        return sgm * branch + (1 - sgm) * branch.detach()

    def compute_logits(pixels):
        tokens = model._pos_embed(model.patch_embed(pixels))
        for block in model.blocks:
            qkv = block.attn.qkv(block.norm1(tokens)).unflatten(-1, (3, block.attn.num_heads, -1))
            query, key, value = qkv.permute(2, 0, 3, 1, 4)
            weights = (query @ key.mT * block.attn.scale).softmax(-1)
            attended = (weights.detach() if pna else weights) @ value
            tokens = tokens + scale_gradient(block.attn.proj(attended.transpose(1, 2).flatten(2)))
            tokens = tokens + scale_gradient(block.mlp(block.norm2(tokens)))
        return model.head(model.norm(tokens)[:, 0])

    return compute_logits_and_gradient(compute_logits, images)[1]


def assert_detaches_attention(forward, images, layer_count):
    """Assert that PNA changes the gradient and not the logits, and return its gradient."""
    expected_logits, plain_gradient = compute_logits_and_gradient(forward, images)
    with NoAttentionGradient() as mode:
        logits, gradient = compute_logits_and_gradient(forward, images)
    assert mode.detached_count == layer_count
    torch.testing.assert_close(logits, expected_logits, atol=1e-4, rtol=1e-4)
    assert gradient.any()
    assert (gradient - plain_gradient).norm() > 1e-5 * plain_gradient.norm()
    return gradient


@pytest.mark.parametrize("is_fused", [True, False])
def test_pna_gradient_matches_reference(is_fused):
    model, images = create_vit().model, torch.rand(2, 3, 16, 16)
    for block in model.blocks:
        block.attn.fused_attn = is_fused
    expected = compute_reference_gradient(model, images, pna=True)
    torch.testing.assert_close(assert_detaches_attention(model, images, 2), expected)
    _, plain_gradient = compute_logits_and_gradient(model, images)
    assert (plain_gradient - expected).norm() > 0.1 * expected.norm()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_pna_detaches_every_attention_layer_of_timm_model(name):
    torch.manual_seed(0)
    settings, layer_count = ARCHITECTURES[name]
    model = timm.create_model(name, img_size=96, num_classes=3, **settings).eval()
    for weight in model.parameters():  # some architectures initialize their branches to zero
        weight.data += 0.05 * torch.randn_like(weight)
    images, gradients = torch.rand(1, 3, 96, 96), []
    for is_fused in (True, False):
        for module in model.modules():
            module.fused_attn = is_fused
        gradients.append(assert_detaches_attention(model, images, layer_count))
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
def test_pna_detaches_every_attention_layer_of_transformers_vit(implementation):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=32, initializer_range=0.2, attn_implementation=implementation, **sizes
    )
    model = transformers.ViTForImageClassification(config).eval()
    assert_detaches_attention(lambda pixels: model(pixels).logits, torch.rand(1, 3, 32, 32), 2)


def test_pna_rejects_model_without_attention():
    with pytest.raises(UsageError, match="no attention"):
        PnaPatchOut().validate_compatibility(
            LinearVictim(postprocess=lambda logits: logits.softmax(-1)), Linf()
        )
    PnaPatchOut(pna=False).validate_compatibility(LinearVictim(), Linf())


def test_sgm_gradient_matches_reference():
    model, images = create_vit().model.requires_grad_(False), torch.rand(2, 3, 16, 16)

    def compute_sgm_logits(pixels):
        logits = model(pixels)
        assert scale_residual_gradients(logits, 0.5) == 4
        return logits

    expected = compute_reference_gradient(model, images, pna=False, sgm=0.5)
    torch.testing.assert_close(compute_logits_and_gradient(compute_sgm_logits, images)[1], expected)


def test_sgm_rejects_model_without_residual_branches():
    victim = LinearVictim()
    with pytest.raises(UsageError, match="no residual"):
        run_image_attack(Bim(sgm=0.5), victim, Linf(), create_examples(victim, 1))


def test_patchout_samples_130_whole_patches_per_image():
    rngs = np.random.default_rng(0).spawn(2)
    masks = sample_patch_masks(torch.zeros(2, 3, 224, 224), 14, 130, rngs)
    patch_means = torch.nn.functional.avg_pool2d(masks, 16).flatten(1)
    assert (patch_means == 1).sum(1).tolist() == [130, 130]
    assert (patch_means == 0).sum(1).tolist() == [66, 66]
    assert not torch.equal(*masks)


def compute_perturbed_images(attack):
    victim = create_vit()
    examples = create_examples(victim, 2)
    return torch.stack(run_image_attack(attack, victim, Linf("16/255"), examples, training=True)[1])


DISABLED_TECHNIQUES = {"pna": False, "patchout": False, "l2_weight": 0}


@pytest.mark.parametrize("settings", [DISABLED_TECHNIQUES, {"plain_steps": 10}])
def test_attack_without_techniques_equals_bim(settings):
    actual = compute_perturbed_images(PnaPatchOut(**settings))
    assert torch.equal(actual, compute_perturbed_images(Bim()))


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("pna", True),
        ("patchout", True),
        ("l2_weight", 10.0),
        ("mi", 1.0),
        ("di", 1.0),
        ("ti", 1.0),
        ("sgm", 0.5),
    ],
)
def test_each_technique_changes_result(parameter, value):
    actual = compute_perturbed_images(PnaPatchOut(**DISABLED_TECHNIQUES | {parameter: value}))
    assert not torch.equal(actual, compute_perturbed_images(Bim()))
