"""The strength of image attacks, against a linear model's exact distance to its boundary."""

import pytest
import torch

from robustify.attacks.image.apgd import Apgd, TargetedApgd
from robustify.attacks.image.bim import Bim, Fgsm, Pgd
from robustify.attacks.image.cw import CarliniWagner
from robustify.attacks.image.finite_difference import FiniteDifference, count_gradient_queries
from robustify.attacks.image.square import Square
from robustify.attacks.image.suite import create_image_suite
from robustify.attacks.image.zoo import Zoo
from robustify.threats.image.ball import L2, Linf
from tests.tiny_images import (
    LinearVictim,
    create_examples,
    create_vit,
    find_adversarial_images,
    round_to_8_bits,
    run_image_attack,
)

LINF_THREAT, L2_THREAT = Linf("4/255"), L2(0.15)
GRADIENT_QUERIES = count_gradient_queries(3 * 6 * 6)


def get_vulnerable_ids(victim, threat, examples, eps_fraction=1.0):
    max_distance = eps_fraction * threat.eps
    return {
        example.id
        for example in examples
        if victim.compute_boundary_distance(example, threat) < max_distance
    }


@pytest.mark.parametrize(
    ("threat", "eps_fraction"), [(LINF_THREAT, 1.0), (L2_THREAT, 0.97)], ids=["linf", "l2"]
)
@pytest.mark.parametrize(
    ("attack", "class_count"),
    [
        *((attack, 2) for attack in (Fgsm(), Bim(), Pgd(), Apgd(), TargetedApgd())),
        (TargetedApgd(), 10),
        (FiniteDifference(query_budget=GRADIENT_QUERIES), 5),
    ],
)
def test_attack_reaches_linear_optimum(attack, class_count, threat, eps_fraction):
    victim = LinearVictim(class_count)
    examples = create_examples(victim, 60)
    actual_ids = find_adversarial_images([attack], victim, threat, examples).keys()
    assert set() < get_vulnerable_ids(victim, threat, examples, eps_fraction) <= actual_ids
    assert actual_ids <= get_vulnerable_ids(victim, threat, examples) < set(range(60))


@pytest.mark.parametrize(
    ("threat", "eps_fraction"), [(LINF_THREAT, 0.95), (L2_THREAT, 0.6)], ids=["linf", "l2"]
)
def test_square_approaches_linear_optimum(threat, eps_fraction):
    victim = LinearVictim(2)
    examples = create_examples(victim, 20)
    actual_ids = find_adversarial_images([Square(steps=1000)], victim, threat, examples).keys()
    assert set() < get_vulnerable_ids(victim, threat, examples, eps_fraction) <= actual_ids


@pytest.mark.parametrize("threat", [Linf("8/255"), L2(0.1)], ids=["linf", "l2"])
def test_finite_difference_matches_white_box_attack_on_vit(threat):
    victim = create_vit(side=4)
    examples = create_examples(victim, 12)
    expected = find_adversarial_images([TargetedApgd(steps=20)], victim, threat, examples)
    attack = FiniteDifference(query_budget=1000)
    actual = find_adversarial_images([attack], victim, threat, examples)
    assert set() < expected.keys() <= actual.keys() < set(range(12))


@pytest.mark.parametrize("limit", [GRADIENT_QUERIES - 1, GRADIENT_QUERIES, 3 * GRADIENT_QUERIES])
def test_finite_difference_reports_convergence_only_within_budget(limit):
    victim = LinearVictim(20, preprocess=round_to_8_bits)
    examples = create_examples(victim, 4)
    victim.query_count = 0
    attack = FiniteDifference(query_budget=limit)
    states, _ = run_image_attack(attack, victim, Linf("1/255"), examples)
    assert sum(state.budget.used for state in states) == victim.query_count
    actual = {state.diagnostics.get("is_converged") for state in states}
    assert (actual == {None}) if limit < GRADIENT_QUERIES else (True in actual)


def test_finite_difference_succeeds_despite_reversed_score_slope():
    def reverse_slope(logits):
        margins = logits[:, 1] - logits[:, 0]
        return torch.stack([0 * margins, margins.sign() * (5 - margins.abs())], 1)

    victim = LinearVictim(2, postprocess=reverse_slope)
    examples = create_examples(victim, 20)
    attack = FiniteDifference(query_budget=4 * GRADIENT_QUERIES)
    actual_ids = find_adversarial_images([attack], victim, LINF_THREAT, examples).keys()
    assert set() < get_vulnerable_ids(victim, LINF_THREAT, examples) == actual_ids


@pytest.mark.parametrize(
    ("attack", "preprocess"),
    [
        (CarliniWagner(steps=30), None),
        (CarliniWagner(steps=30, box="tanh", target="random"), None),
        (Zoo(steps=30, coordinates=54), None),
        (Zoo(steps=30, coordinates=54, box="tanh", target="random"), None),
        (Zoo(steps=30, coordinates=54, solver="newton", h=0.01), None),
        (Zoo(steps=30, coordinates=54, grids=[2, 4, 6], grow_at=[10, 20]), None),
        (Zoo(steps=30, coordinates=54), round_to_8_bits),
    ],
    ids=["cw", "cw-tanh", "zoo", "zoo-tanh", "newton", "hierarchical", "8-bit-model"],
)
def test_minimum_norm_attack_finds_nearest_boundary(attack, preprocess):
    victim, threat = LinearVictim(2, preprocess=preprocess), L2(5)
    examples = create_examples(victim, 4)
    images = find_adversarial_images([attack], victim, threat, examples)
    for example in examples:
        expected_norm = victim.compute_boundary_distance(example, threat)
        actual_norm = (images[example.id] - example.input).norm()
        assert expected_norm <= actual_norm <= 1.05 * expected_norm + 0.01


def test_kappa_sets_confidence_of_incorrect_class():
    victim = LinearVictim(2)
    attack = CarliniWagner(steps=30, kappa=0.2)
    images = find_adversarial_images([attack], victim, L2(5), create_examples(victim, 3))
    confidences = victim(torch.stack(list(images.values()))).diff().abs()
    assert len(confidences) == 3
    assert ((confidences > 0.2) & (confidences < 0.21)).all()


def test_rounding_preserves_l2_perturbation_below_one_level():
    victim, threat = LinearVictim(2, side=64), L2(0.1)  # 0.25 quantization levels per value
    examples = create_examples(victim, 20)
    actual_ids = find_adversarial_images([Apgd(steps=10)], victim, threat, examples).keys()
    assert set() < get_vulnerable_ids(victim, threat, examples, 0.5) <= actual_ids


@pytest.mark.parametrize(
    "obfuscation",
    [
        {"postprocess": lambda logits: logits * 1000},
        {"postprocess": lambda logits: logits * 0.01},
        {"postprocess": lambda logits: (logits * 200).softmax(1)},
        {"preprocess": torch.Tensor.detach},
        {"preprocess": round_to_8_bits},
    ],
    ids=["x1000", "x0.01", "probabilities", "detached", "quantized"],
)
def test_suite_succeeds_despite_gradient_obfuscation(obfuscation):
    victim, plain_victim = LinearVictim(2, **obfuscation), LinearVictim(2)
    examples = create_examples(plain_victim, 12)
    expected_ids = get_vulnerable_ids(plain_victim, LINF_THREAT, examples, 0.95)
    examples = [example for example in examples if example.id in expected_ids]
    attacks = create_image_suite(victim, LINF_THREAT)
    actual_ids = find_adversarial_images(attacks, victim, LINF_THREAT, examples).keys()
    assert set() < expected_ids == actual_ids


@pytest.mark.parametrize("attack", [Bim(), Apgd(steps=5, scout_steps=0)], ids=["bim", "apgd"])
def test_training_attack_continues_to_maximum_loss(attack):
    victim, threat = LinearVictim(2), Linf(0.2)
    (example,) = create_examples(victim, 1)
    gradient = victim.layer.weight[1 - example.label] - victim.layer.weight[example.label]
    _, (image,) = run_image_attack(attack, victim, threat, [example], training=True)
    assert torch.allclose((image - example.input).flatten(), 0.2 * gradient.sign(), atol=1e-6)
