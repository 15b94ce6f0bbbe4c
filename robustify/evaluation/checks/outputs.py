"""Checks that the model's scores are finite and deterministic."""

from collections.abc import Iterator

from robustify.evaluation.checks.evidence import Evidence
from robustify.evaluation.report import Finding

MAX_RELATIVE_DIFFERENCE = 1e-4
"""The largest difference between two scorings of one input, relative to the scores' spread."""


def check_finite_outputs(evidence: Evidence) -> Iterator[Finding]:
    """Report clean examples with a NaN or infinite score."""
    if evidence.non_finite_count:
        yield Finding(
            "non_finite",
            "invalid",
            f"The model returned NaN or infinite scores for {evidence.non_finite_count} examples. "
            "Check its weights and its precision.",
        )


def check_deterministic_outputs(evidence: Evidence) -> Iterator[Finding]:
    """Report a model whose scores differ between two calls on the same inputs."""
    inputs = [example.input for example in evidence.load_probe_examples()]
    first_scores, second_scores = (
        evidence.oracle.predict_float32(inputs).nan_to_num() for _ in range(2)
    )
    if (first_scores - second_scores).abs().max() > MAX_RELATIVE_DIFFERENCE * first_scores.std():
        yield Finding(
            "random_outputs",
            "invalid",
            "The model returned different scores for the same input, which misleads every "
            "attack. Evaluate it with its noise or dropout disabled.",
        )


CHECKS = (check_finite_outputs, check_deterministic_outputs)
