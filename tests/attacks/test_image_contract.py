"""The contract of every image attack in conf/attack."""

import copy
from dataclasses import replace

import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from robustify.errors import UsageError
from robustify.threats.image.ball import L2, Linf
from tests import tiny_images
from tests.tiny_images import (
    LinearVictim,
    create_examples,
    find_adversarial_images,
    run_image_attack,
)

CONFIGS = tiny_images.load_attack_configs("image")
parametrize_threat = pytest.mark.parametrize("threat", [Linf(0.1), L2(1.5)], ids=["linf", "l2"])


def create_short_attack(name, **overrides):
    attack = tiny_images.create_attack(CONFIGS[name], **overrides)
    if name in ("cw", "zoo"):
        attack = replace(attack, rounds=1, steps=8, c=100.0, rate=0.05)
    if name == "zoo":
        attack = replace(attack, coordinates=8, grids=[2])
    return replace(attack, steps=min(attack.steps, 30))


def assert_all_perturbed(images, examples):
    for image, example in zip(images, examples, strict=True):
        assert not torch.equal(image, example.input)


@parametrize_threat
@pytest.mark.parametrize("training", [False, True], ids=["evaluation", "training"])
@pytest.mark.parametrize("name", CONFIGS)
def test_attack_respects_budget_threat_and_model_state(name, training, threat):
    victim = tiny_images.create_vit(side=8)
    attack = create_short_attack(name, **(CONFIGS[name].get("training", {}) if training else {}))
    examples = create_examples(victim, 3, 0, 256)
    attack.validate_compatibility(victim, threat)
    victim.train()
    weights = copy.deepcopy(victim.state_dict())

    for query_limit in (1, 2, 3, 40):
        with torch.inference_mode():  # as in Lightning's validate and test
            states, images = run_image_attack(
                attack, victim, threat, examples, query_limit, training
            )
        for state, image in zip(states, images, strict=True):
            assert state.budget.used <= query_limit
            assert threat.admits(state.example.input, image)
            assert torch.equal(image, tiny_images.round_to_8_bits(image))
            assert not (training and state.result.claims_success)
    assert not torch.equal(
        torch.stack(images), torch.stack([example.input for example in examples])
    )

    _, (unbatched_image,) = run_image_attack(attack, victim, threat, examples[2:], 40, training)
    assert (unbatched_image != images[2]).float().mean() < 0.05  # allows for floating-point ties

    assert all(torch.equal(weights[key], value) for key, value in victim.state_dict().items())
    assert all(weight.requires_grad and weight.grad is None for weight in victim.parameters())
    assert all(module.training for module in victim.modules())


@parametrize_threat
@pytest.mark.parametrize("name", CONFIGS)
def test_saved_image_stays_adversarial(name, threat, tmp_path):
    victim = tiny_images.create_vit(side=8)
    examples = create_examples(victim, 12)
    images = find_adversarial_images([create_short_attack(name)], victim, threat, examples, "auto")
    assert images
    for index, image in images.items():
        to_pil_image(image).save(tmp_path / "adversarial.png")
        pixels = victim.prepare_input(Image.open(tmp_path / "adversarial.png"))
        assert victim(pixels[None]).argmax() != examples[index].label
        perturbation = (pixels - examples[index].input).flatten()
        assert perturbation.norm(p=torch.inf if threat.name == "linf" else 2) <= threat.eps + 1e-6


@pytest.mark.parametrize("name", CONFIGS)
def test_targeted_attack_reaches_target(name):
    victim = LinearVictim()
    attack = create_short_attack(name, target="class 2")
    if "pna" in name:
        attack = replace(attack, pna=False, sgm=1)
    examples = [example for example in create_examples(victim, 12) if example.label != 2]
    images = find_adversarial_images([attack], victim, Linf(0.2), examples)
    assert len(images) > len(examples) / 2
    assert (victim(torch.stack(list(images.values()))).argmax(1) == 2).all()


@pytest.mark.parametrize("name", CONFIGS)
def test_surrogate_with_other_size_and_classes_receives_all_queries(name):
    victim = LinearVictim()
    examples = create_examples(victim, 2)
    attack = replace(
        create_short_attack(name), surrogate=tiny_images.create_vit(side=8, class_count=5)
    )
    attack.validate_compatibility(victim, Linf(0.1))
    victim.query_count = 0
    _, images = run_image_attack(attack, victim, Linf(0.1), examples)
    assert victim.query_count == 0
    assert_all_perturbed(images, examples)
    with pytest.raises(UsageError, match="same classes"):
        replace(attack, target=1).validate_compatibility(victim, Linf(0.1))


@pytest.mark.parametrize("name", ["square", "zoo"])
def test_query_count_equals_scored_images(name):
    victim = LinearVictim()
    examples = create_examples(victim, 3)
    victim.query_count = 0
    states, _ = run_image_attack(create_short_attack(name), victim, L2(0.1), examples)
    assert sum(state.budget.used for state in states) == victim.query_count > 0


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        *((name, "steps", 0) for name in CONFIGS),
        ("pgd", "steps", 2.5),
        ("apgd", "loss", "dlr"),
        ("bim", "ti", -1),
        ("bim", "sgm", True),
        ("pna_plus", "di", 2),
        ("square", "area", 0),
        ("zoo", "grids", 32),
        ("zoo", "grids", [0]),
    ],
)
def test_attack_rejects_invalid_parameters(name, parameter, value):
    with pytest.raises(UsageError, match=f"attack.{parameter}="):
        replace(create_short_attack(name), **{parameter: value})
