"""Each case runs in a subprocess, because torch's precision settings cannot all be reset."""

import subprocess
import sys

import pytest

PROGRAM = """
import torch
from torch.backends import cuda, cudnn, mkldnn
from robustify.runtime.precision import use_full_float32

def get_precisions():
    kernels = (cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    return [kernel.fp32_precision for kernel in kernels]

{setup}
original_precisions = get_precisions()
with use_full_float32():
    assert get_precisions() == ["ieee"] * 6
    assert not (cudnn.allow_tf32 or cuda.matmul.allow_tf32)  # torch.compile reads these
assert get_precisions() == original_precisions
{final_check}
"""


@pytest.mark.parametrize(
    ("setup", "final_check"),
    [
        (
            "torch.set_float32_matmul_precision('medium')",
            "assert cudnn.allow_tf32 and cuda.matmul.allow_tf32",
        ),
        (
            "torch.backends.fp32_precision = 'tf32'",
            "torch.backends.fp32_precision = 'ieee'; assert get_precisions() == ['ieee'] * 6",
        ),
    ],
)
def test_reduced_precision_is_disabled_and_restored(setup, final_check):
    subprocess.run(
        [sys.executable, "-c", PROGRAM.format(setup=setup, final_check=final_check)], check=True
    )
