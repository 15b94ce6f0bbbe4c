"""The L-infinity and L2 threats."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from robustify.errors import UsageError
from robustify.threats.image.ball import L2, Linf


@pytest.mark.parametrize(
    ("eps", "message"),
    [(8, "8/255"), (1, "1/255"), (0, "at least"), (0.001, "at least"), ("big", "not a number")],
)
def test_threat_rejects_invalid_eps(eps, message):
    with pytest.raises(UsageError, match=f"threat.eps=.*{message}"):
        Linf(eps)


def test_eps_fraction_accepts_decimals():
    assert Linf("8.0/255").eps == Linf("8/255").eps == 8 / 255


def test_linf_radius_is_largest_level_within_eps():
    for level in range(1, 255):
        assert Linf(f"{level}/255").radius == Linf(level / 255).radius == level / 255
    assert Linf(0.03).radius == 7 / 255


@pytest.mark.parametrize("threat", [Linf("8/255"), Linf(0.03), L2(0.01), L2(0.5), L2(3)])
@pytest.mark.parametrize("noise_std", [1e-5, 0.001, 0.02, 1])
def test_quantize_is_8_bit_admissible_and_idempotent(threat, noise_std):
    torch.manual_seed(0)
    originals = torch.randint(-50, 300, (8, 3, 32, 32)).clamp(0, 255) / 255
    quantized = threat.quantize(originals, originals + noise_std * torch.randn_like(originals))
    assert torch.equal(quantized, (quantized * 255).round() / 255)
    assert all(map(threat.admits, originals, quantized, strict=True))
    assert torch.equal(threat.quantize(originals, quantized), quantized)


def test_l2_quantize_rounds_up_largest_remainders():
    original = torch.full((3, 4, 4), 100 / 255)
    levels = torch.linspace(0.05, 0.45, 48).view(3, 4, 4)  # the nearest level is 0 for all
    actual_levels = (L2(1).apply(original, original - levels / 255) - original).flatten() * 255
    assert actual_levels.round().tolist() == [0] * 44 + [-1] * 4


@pytest.mark.parametrize("eps", [0.1, 1, 10])
def test_l2_maximize_linear_matches_constrained_solver(eps):
    rng = np.random.default_rng(0)
    original, gradient = rng.uniform(-0.3, 1.3, 12).clip(0, 1), rng.standard_normal(12)
    expected = minimize(
        lambda point: -gradient @ point,
        original,
        bounds=[(0, 1)] * 12,
        constraints={"type": "ineq", "fun": lambda point: eps**2 - np.sum((point - original) ** 2)},
    ).x
    batches = (torch.from_numpy(array).float().view(1, 3, 2, 2) for array in (original, gradient))
    np.testing.assert_allclose(L2(eps).maximize_linear(*batches).flatten(), expected, atol=2e-3)


def test_threat_does_not_admit_points_outside_ball_or_pixel_range():
    original = torch.zeros(3, 2, 2)
    assert not Linf("8/255").admits(original, original + 9 / 255)
    assert not Linf("8/255").admits(original, original - 1 / 255)
    assert not Linf("8/255").admits(original, original * torch.nan)
    assert not L2(0.5).admits(original, original + 0.15)
