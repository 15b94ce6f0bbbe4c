"""oneDNN linear layers, compared with torch's."""

import pytest
import torch
from torch.nn import functional

from robustify.runtime import onednn
from robustify.runtime.precision import use_precision


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
def test_onednn_matches_torch_outputs_and_gradients(is_frozen, has_bias):
    torch.manual_seed(0)
    layer = torch.nn.Linear(200, 300, has_bias).requires_grad_(not is_frozen)
    rows = torch.randn(9, 200, 11, requires_grad=True)
    leaves = [rows, *(weight for weight in layer.parameters() if weight.requires_grad)]
    output_gradient = torch.randn(9, 11, 300)

    def compute_output_and_gradients():
        output = layer(rows.mT).mul_(2)
        return output, *torch.autograd.grad(output, leaves, output_gradient)

    with use_precision(torch.device("cpu"), low_precision=False):
        actual = compute_output_and_gradients()
        node_name = layer(rows.mT).grad_fn.next_functions[0][0].name()
    assert (node_name == "_LinearBackward") == onednn.HAS_ONEDNN
    torch.testing.assert_close(actual, compute_output_and_gradients(), atol=2e-4, rtol=1e-4)


def test_other_dtypes_use_torch():
    rows, weight = torch.randn(100, 200), torch.randn(300, 200)
    with torch.autocast("cpu", torch.bfloat16):
        assert onednn.linear(rows, weight).dtype == torch.bfloat16
    float64_operands = rows.double(), weight.double()
    assert torch.equal(onednn.linear(*float64_operands), functional.linear(*float64_operands))


def test_activation_checkpointing_gives_correct_gradients():
    layer = torch.nn.Linear(256, 256).requires_grad_(False)
    rows, output_gradient = torch.randn(100, 256, requires_grad=True), torch.randn(100, 256)
    with use_precision(torch.device("cpu"), low_precision=False):
        output = torch.utils.checkpoint.checkpoint(layer, rows, use_reentrant=False)
    torch.testing.assert_close(
        torch.autograd.grad(output, rows, output_gradient)[0], output_gradient @ layer.weight
    )
