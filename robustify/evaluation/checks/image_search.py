"""Checks that the search on an image model was strong enough to support a pass."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from robustify.attacks.image.apgd import Apgd
from robustify.attacks.image.finite_difference import MAX_GRADIENT_COUNT, count_gradient_queries
from robustify.data.examples import Example
from robustify.evaluation.checks import image_probes
from robustify.evaluation.checks.evidence import PROBE_EXAMPLE_COUNT, Evidence
from robustify.evaluation.report import Finding
from robustify.victims.image.base import ImageVictim
from robustify.victims.oracle import Oracle, open_oracle

MAX_ROUGH_FRACTION = 0.2
MAX_ZERO_GRADIENT_FRACTION = 0.1
MIN_GRADIENT_SIMILARITY = 0.5
MIN_SURROGATE_AGREEMENT = 0.95
MIN_SURROGATE_SIMILARITY = 0.9
SURROGATE_REMEDY = (
    "Evaluate the PyTorch model instead, or add attack=apgd attack.surrogate=MODEL with the "
    "network that this model was exported from."
)


def check_rough_scores(evidence: Evidence) -> Iterator[Finding]:
    """Report an image model whose scores are noisy, rounded or constant near robust examples."""
    if not _has_robust_images(evidence):
        return
    oracle, examples = evidence.oracle, _load_robust_examples(evidence)
    rng = np.random.default_rng(evidence.seed)
    noise_levels = [image_probes.measure_noise(oracle, example, rng) for example in examples]
    tolerance = image_probes.compute_float32_tolerance(oracle, examples)
    rough_count = sum(level is None or level > tolerance for level in noise_levels)
    max_rough_count = MAX_ROUGH_FRACTION * len(examples)
    if rough_count > max_rough_count and _is_rounding_tolerated(evidence, examples):
        tolerance = image_probes.compute_low_precision_tolerance(oracle, examples)
        rough_count = sum(level is not None and level > tolerance for level in noise_levels)
    if rough_count > max_rough_count:
        remedy = "" if oracle.victim.differentiable else f" {SURROGATE_REMEDY}"
        yield Finding(
            "rough_scores",
            "optimistic",
            f"The model's scores are noisy, rounded or constant in {rough_count} of "
            f"{len(examples)} probes near robust examples, which misleads a search. Remove any "
            f"added noise, and any rounding of the scores or the input.{remedy}",
        )


def check_black_box_search(evidence: Evidence) -> Iterator[Finding]:
    """Report a search without gradients that neither converged nor had a faithful surrogate."""
    victim = evidence.oracle.victim
    if victim.modality != "image" or victim.differentiable or evidence.plan.suite is None:
        return
    convergence_flags = [
        evidence.entries[index].diagnostics.get("is_converged")
        for index in evidence.unproven_indices
    ]
    unconverged_count = sum(not is_converged for is_converged in convergence_flags)
    was_skipped = None in convergence_flags
    is_weak = was_skipped or unconverged_count > evidence.max_undetected_count
    if not is_weak or _has_faithful_surrogate(evidence):
        yield Finding(
            "black_box",
            "note",
            "This model provides no gradients, and image attacks are weaker without them. "
            "Evaluate the network that it was exported from as well.",
        )
        return
    message = (
        "This model provides no gradients, and the search did not converge on "
        f"{unconverged_count} of {len(convergence_flags)} robust examples. {SURROGATE_REMEDY}"
    )
    gradient_queries = count_gradient_queries(evidence.sample[0].input.numel())
    if evidence.plan.suite_query_budget < (query_count := MAX_GRADIENT_COUNT * gradient_queries):
        message += f" Alternatively, set eval.queries={query_count} to estimate its gradients."
    yield Finding("black_box", "optimistic", message)


def check_masked_gradients(evidence: Evidence) -> Iterator[Finding]:
    """Report an image model whose gradients are zero, incorrect or worse than a random search."""
    if not _has_robust_images(evidence) or not evidence.oracle.victim.differentiable:
        return
    # With correct gradients, a gradient-free attack finds almost no further adversarial examples.
    attack_names = {attack.name for attack, _ in evidence.plan.steps if not attack.needs_gradients}
    success_count = sum(attack.broken for attack in evidence.attacks if attack.name in attack_names)
    if success_count > evidence.max_undetected_count or not _has_correct_gradients(
        evidence.oracle, evidence.load_probe_examples(), evidence.seed
    ):
        yield Finding(
            "masked_gradients",
            "optimistic",
            "The model's gradients are missing or misleading, so the attacks may have missed "
            "adversarial examples. Evaluate it without the step that rounds or detaches its input.",
        )


def _has_robust_images(evidence: Evidence) -> bool:
    is_image_suite = evidence.threat.modality == "image" and evidence.plan.suite is not None
    return is_image_suite and bool(evidence.unproven_indices)


def _load_robust_examples(evidence: Evidence) -> list[Example]:
    """Load `PROBE_EXAMPLE_COUNT` evenly spaced robust examples, with repeats if there are fewer."""
    indices = evidence.unproven_indices
    return evidence.load_examples(
        indices[rank * len(indices) // PROBE_EXAMPLE_COUNT] for rank in range(PROBE_EXAMPLE_COUNT)
    )


def _is_rounding_tolerated(evidence: Evidence, examples: Sequence[Example]) -> bool:
    """Return whether the model has low precision by design, and the search had gradients."""
    if evidence.oracle.victim.differentiable:
        return image_probes.uses_half_precision(evidence.oracle, examples)
    return _has_faithful_surrogate(evidence)


def _has_correct_gradients(oracle: Oracle, examples: Sequence[Example], seed: int) -> bool:
    rng = np.random.default_rng(seed)
    pairs = [image_probes.measure_gradient_responses(oracle, example, rng) for example in examples]
    zero_gradient_count = sum(not predicted_changes.any() for predicted_changes, _ in pairs)
    if zero_gradient_count >= MAX_ZERO_GRADIENT_FRACTION * len(examples):
        return False
    similarity = np.nan_to_num([_compute_similarity(*pair) for pair in pairs]).mean()
    # In half precision, rounding can exceed the effect of one 8-bit level.
    return bool(similarity >= MIN_GRADIENT_SIMILARITY) or (
        image_probes.uses_half_precision(oracle, examples)
    )


def _find_surrogate(evidence: Evidence) -> ImageVictim | None:
    """Return the surrogate of a full APGD run; a weaker attack does not replace the suite's."""
    for attack, query_limit in evidence.plan.steps:
        if (
            isinstance(attack, Apgd)
            and attack.target is None
            and attack.steps >= Apgd.steps
            and query_limit >= attack.get_default_query_budget(evidence.threat)
        ):
            return cast(ImageVictim | None, attack.surrogate)
    return None


def _has_faithful_surrogate(evidence: Evidence) -> bool:
    """Return whether APGD's surrogate matches the victim's predictions and margin changes."""
    surrogate = _find_surrogate(evidence)
    if surrogate is None or len(surrogate.label_names) != len(evidence.oracle.victim.label_names):
        return False
    examples, seed = _load_robust_examples(evidence), evidence.seed
    # Two unrelated networks can agree on clean images, but not on the effect of a perturbation.
    victim_responses = image_probes.measure_responses(evidence.oracle, examples, seed)
    with open_oracle(surrogate, 32) as oracle:
        responses = image_probes.measure_responses(oracle, examples, seed)
        return (
            _compute_similarity(responses, victim_responses) >= MIN_SURROGATE_SIMILARITY
            and _has_correct_gradients(oracle, examples, seed)
            and _compute_agreement(evidence, oracle) >= MIN_SURROGATE_AGREEMENT
        )


def _compute_agreement(evidence: Evidence, surrogate_oracle: Oracle) -> float:
    """Return the fraction of examples on which the surrogate predicts the victim's class."""
    predictions: list[int] = []
    for examples in evidence.iterate_batches():
        images = torch.stack([example.input for example in examples])
        logits = image_probes.query_logits(surrogate_oracle, images)
        predictions += surrogate_oracle.victim.decision_rule.predict(logits).tolist()
    pairs = zip(predictions, evidence.results, strict=True)
    return sum(prediction == result.prediction for prediction, result in pairs) / len(predictions)


def _compute_similarity(first_tensor: Tensor, second_tensor: Tensor) -> float:
    """Return the cosine similarity of two tensors, or NaN if one is zero."""
    first_tensor, second_tensor = first_tensor.double().flatten(), second_tensor.double().flatten()
    return float(first_tensor @ second_tensor / (first_tensor.norm() * second_tensor.norm()))


CHECKS = (check_rough_scores, check_black_box_search, check_masked_gradients)
