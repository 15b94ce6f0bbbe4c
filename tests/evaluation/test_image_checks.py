"""A non-robust image model never passes the gate, and a smooth robust one does."""

import zlib
from functools import partial

import numpy as np
import pytest
import torch
from torchvision.transforms.functional import to_pil_image

from robustify.attacks.image import suite
from robustify.attacks.image.apgd import Apgd
from robustify.attacks.image.bim import Fgsm
from robustify.attacks.image.square import Square
from robustify.data.examples import Corpus, Split
from robustify.errors import UsageError
from robustify.evaluation.evaluator import Evaluator
from robustify.evaluation.gate import Gate
from robustify.threats.image.ball import L2, Linf
from robustify.victims.deployed.functions import ImageFunction
from robustify.victims.image.cnn import SmallCnn
from tests.tiny_images import LinearVictim, create_examples, create_vit, round_to_8_bits

LINF_THREAT, L2_THREAT = Linf("2/255"), L2(0.06)
GATE = Gate(min_robust_accuracy=0.01)
PLAIN_VICTIM = LinearVictim()
EXAMPLES = create_examples(PLAIN_VICTIM, 40)
parametrize_threat = pytest.mark.parametrize("threat", [LINF_THREAT, L2_THREAT], ids=["linf", "l2"])


@pytest.fixture(autouse=True)
def short_square(monkeypatch):
    """Shortens the suites' Square, which would dominate the duration of these tests."""
    monkeypatch.setattr(suite, "Square", lambda **settings: Square(**settings | {"steps": 40}))


@pytest.fixture
def minimal_suite(monkeypatch):
    """Replaces the suites by one attack step, which isolates the checks' own probes."""

    def create_suite(victim, threat):
        return [Fgsm() if victim.differentiable else Square(steps=1)]

    monkeypatch.setattr(suite, "create_image_suite", create_suite)


def evaluate_victim(victim, threat=LINF_THREAT, examples=EXAMPLES, gate=GATE, **settings):
    images = [to_pil_image(example.input) for example in examples]
    split = Split.from_inputs(images, [example.label for example in examples])
    corpus = Corpus("noise", "image", {"test": split}, victim.label_names)
    return Evaluator(threat=threat, gate=gate, **settings).run(victim, corpus)


def get_optimistic_checks(report):
    return {finding.check for finding in report.findings if finding.severity == "optimistic"}


def assert_passes_with_exact_accuracy(report, threat=LINF_THREAT):
    expected = np.mean(
        [
            PLAIN_VICTIM.compute_boundary_distance(example, threat) > threat.eps
            for example in EXAMPLES
        ]
    )
    assert 0.2 < expected < 0.9
    assert report.gate.verdict == "pass"
    assert report.robust_accuracy == pytest.approx(expected, abs=0.03)


def wrap_as_function(victim):
    """Return a victim that has the scores of `victim` and no gradients."""
    return ImageFunction(
        lambda pixels: victim(torch.from_numpy(pixels)).detach(),
        victim.label_names,
        image_size=victim.size,
        batch_size=512,
    )


def add_seeded_noise(values, amplitude):
    """Add noise that is a deterministic function of each row, and keep the gradient."""
    seeds = [zlib.crc32(row.tobytes()) for row in values.detach().numpy()]
    noise = np.stack(
        [np.random.default_rng(seed).uniform(-1, 1, values.shape[1:]) for seed in seeds]
    )
    return values + amplitude * torch.from_numpy(noise).float()


def round_straight_through(values, step):
    return values + ((values / step).round() * step - values).detach()


@pytest.mark.parametrize("scale", [1, 1000, 0.01])
def test_scaled_logits_give_exact_accuracy(scale):
    report = evaluate_victim(LinearVictim(postprocess=lambda logits: logits * scale))
    assert_passes_with_exact_accuracy(report)


def test_probabilities_and_weak_named_attack_give_exact_accuracy():
    victim = LinearVictim(postprocess=partial(torch.softmax, dim=1))
    assert_passes_with_exact_accuracy(evaluate_victim(victim, attack=Square(steps=1)))


def test_named_black_box_attack_does_not_indicate_masked_gradients():
    assert_passes_with_exact_accuracy(evaluate_victim(PLAIN_VICTIM, attack=Square(steps=150)))


@parametrize_threat
def test_smooth_function_passes_with_exact_accuracy(threat):
    victim = wrap_as_function(LinearVictim(preprocess=round_to_8_bits))
    assert_passes_with_exact_accuracy(evaluate_victim(victim, threat), threat)


ROUGH_TRANSFORMS = {
    "large-noise": {"postprocess": partial(add_seeded_noise, amplitude=0.02)},
    "small-noise": {"postprocess": partial(add_seeded_noise, amplitude=3e-4)},
    "scaled-noise": {"postprocess": lambda logits: 1e-3 * add_seeded_noise(logits, 0.003)},
    "shifted-noise": {"postprocess": lambda logits: 1000 + add_seeded_noise(logits, 0.003)},
    "input-noise": {"preprocess": partial(add_seeded_noise, amplitude=0.01)},
    "coarse-scores": {"postprocess": partial(round_straight_through, step=0.03)},
    "fine-scores": {"postprocess": partial(round_straight_through, step=0.001)},
    "6-bit-input": {"preprocess": partial(round_straight_through, step=1 / 63)},
    "3-bit-input": {"preprocess": partial(round_straight_through, step=1 / 7)},
}


@pytest.mark.parametrize("form", ["module", "function"])
@pytest.mark.parametrize("name", ROUGH_TRANSFORMS)
def test_rough_scores_are_detected(name, form, minimal_suite):
    victim = LinearVictim(**ROUGH_TRANSFORMS[name])
    victim = wrap_as_function(victim) if form == "function" else victim
    report = evaluate_victim(victim, examples=EXAMPLES[:8])
    assert "rough_scores" in get_optimistic_checks(report)


@parametrize_threat
def test_noisy_function_does_not_pass(threat):
    victim = wrap_as_function(LinearVictim(**ROUGH_TRANSFORMS["large-noise"]))
    report = evaluate_victim(victim, threat, EXAMPLES[:8], queries=800)
    assert report.gate.verdict != "pass"
    assert {"rough_scores", "black_box"} <= get_optimistic_checks(report)


class Bfloat16Linear(LinearVictim):
    def __init__(self):
        super().__init__()
        self.layer.bfloat16()

    def forward(self, inputs):
        return self.layer((inputs.flatten(1) - 0.5).bfloat16()).float()


@pytest.mark.parametrize(
    "create_victim",
    [partial(SmallCnn, "abc", image_size=16), create_vit, Bfloat16Linear],
    ids=["relu", "vit", "bf16"],
)
def test_ordinary_network_is_neither_rough_nor_masked(create_victim, minimal_suite):
    torch.manual_seed(0)
    victim = create_victim().eval()
    victim.untrained = False
    report = evaluate_victim(victim, Linf("1/255"), create_examples(victim, 16))
    assert report.robust_accuracy > 0
    assert not get_optimistic_checks(report) - {"flat_scores"}


@pytest.mark.parametrize(
    "preprocess",
    [
        torch.Tensor.detach,
        round_to_8_bits,
        lambda pixels: pixels.detach() + 1e-4 * pixels.flip(3),
    ],
    ids=["detached", "quantized", "misdirected"],
)
def test_masked_gradients_are_detected(preprocess, minimal_suite):
    report = evaluate_victim(LinearVictim(preprocess=preprocess))
    assert "masked_gradients" in get_optimistic_checks(report)


def test_random_outputs_are_inconclusive():
    victim = LinearVictim(preprocess=lambda pixels: pixels + 0.01 * torch.randn_like(pixels))
    report = evaluate_victim(victim, queries=10)
    assert report.gate.verdict == "inconclusive"
    assert "random_outputs" in [finding.check for finding in report.findings]


@parametrize_threat
def test_function_does_not_pass_without_budget_for_a_gradient(threat):
    report = evaluate_victim(wrap_as_function(PLAIN_VICTIM), threat, EXAMPLES[:8], queries=100)
    (finding,) = (finding for finding in report.findings if finding.check == "black_box")
    assert finding.severity == "optimistic"
    assert "eval.queries=" in finding.message


def create_surrogate_with_other_gradients():
    """Return a model that has the logits of `PLAIN_VICTIM` on `EXAMPLES`, and not elsewhere."""
    surrogate = LinearVictim()
    _, _, basis = torch.linalg.svd(
        torch.stack([example.input.flatten() - 0.5 for example in EXAMPLES])
    )
    row_space = basis[: len(EXAMPLES)]
    surrogate.layer.weight.data = surrogate.layer.weight.data @ row_space.T @ row_space
    return surrogate


@pytest.mark.parametrize(
    ("attack", "is_faithful"),
    [
        (Apgd(surrogate=PLAIN_VICTIM), True),
        (Apgd(surrogate=PLAIN_VICTIM, steps=1), False),
        (Apgd(surrogate=LinearVictim(postprocess=torch.neg)), False),
        (Apgd(surrogate=LinearVictim(preprocess=torch.Tensor.detach)), False),
        (Apgd(surrogate=create_surrogate_with_other_gradients()), False),
    ],
    ids=["faithful", "one-step", "other-predictions", "no-gradients", "other-gradients"],
)
def test_only_faithful_surrogate_replaces_convergence(attack, is_faithful, minimal_suite):
    quantized_victim = LinearVictim(postprocess=partial(round_straight_through, step=0.001))
    report = evaluate_victim(wrap_as_function(quantized_victim), attack=attack)
    expected_checks = set() if is_faithful else {"black_box", "rough_scores"}
    assert get_optimistic_checks(report) - {"flat_scores"} == expected_checks


def test_white_box_baseline_is_rejected_for_black_box_model():
    gate = Gate(baseline=evaluate_victim(PLAIN_VICTIM, queries=10))
    with pytest.raises(UsageError, match="black-box"):
        evaluate_victim(wrap_as_function(PLAIN_VICTIM), gate=gate)
