"""Checks that the clean predictions are informative about the labels."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from robustify.evaluation.checks.evidence import Evidence
from robustify.evaluation.report import ExampleResult, Finding
from robustify.evaluation.statistics import compute_binomial_tail

MAX_PERMUTATION_GAIN = 0.1
"""The accuracy that a permutation of the labels may gain before their order counts as incorrect."""
MIN_EXAMPLES_PER_CLASS = 5
"""With fewer examples, some permutation of the labels has a high accuracy by chance."""
SIGNIFICANCE_LEVEL = 0.05
MAX_LISTED_CLASSES = 5


def check_clean_predictions(evidence: Evidence) -> Iterator[Finding]:
    """Report a constant model, else permuted labels, else an accuracy at chance level."""
    results, label_names = _drop_duplicates(evidence), evidence.oracle.victim.label_names
    labels = [result.label for result in results]
    confusion = np.zeros((len(label_names), len(label_names)), dtype=np.int64)
    np.add.at(confusion, (labels, [result.prediction for result in results]), 1)
    label_counts, prediction_counts = confusion.sum(1), confusion.sum(0)
    example_count, correct_count = len(results), int(confusion.trace())
    class_count = np.count_nonzero(label_counts)
    if np.count_nonzero(prediction_counts) == 1:
        if class_count > 1 or all(result.status != "broken" for result in evidence.results):
            yield Finding(
                "constant",
                "invalid",
                f"The model predicted {label_names[prediction_counts.argmax()]} for every example, "
                "and a constant model has no adversarial examples. Check its weights and "
                "preprocessing, and evaluate examples of several classes.",
            )
        return
    if class_count == 1:
        return
    accuracy = correct_count / example_count
    permuted_count = confusion[linear_sum_assignment(confusion, maximize=True)].sum()
    chance_accuracy = float(label_counts @ prediction_counts) / example_count**2
    if (
        example_count >= MIN_EXAMPLES_PER_CLASS * class_count
        and permuted_count - correct_count > MAX_PERMUTATION_GAIN * example_count
    ):
        yield Finding(
            "label_mismatch",
            "invalid",
            f"Accuracy is {accuracy:.0%}, but would be {permuted_count / example_count:.0%} with "
            "the labels in another order. If the data numbers its classes differently from the "
            "model, set data.label_map; otherwise the model has not learned the task.",
        )
    elif (
        correct_count < example_count
        and compute_binomial_tail(correct_count, example_count, chance_accuracy)
        > SIGNIFICANCE_LEVEL
    ):
        yield Finding(
            "chance_level",
            "invalid",
            f"Accuracy of {accuracy:.0%} on {example_count} distinct examples is not "
            f"significantly above chance ({chance_accuracy:.0%}). Check the model and the labels, "
            "or evaluate more examples.",
        )


def check_absent_classes(evidence: Evidence) -> Iterator[Finding]:
    """Report the model's classes of which no example was evaluated."""
    label_names = evidence.oracle.victim.label_names
    evaluated_labels = set(evidence.sample.labels.tolist())
    absent_names = [name for label, name in enumerate(label_names) if label not in evaluated_labels]
    if absent_names:
        listed_names = ", ".join(absent_names[:MAX_LISTED_CLASSES])
        ellipsis = ", ..." if len(absent_names) > MAX_LISTED_CLASSES else ""
        yield Finding(
            "absent_classes",
            "note",
            f"No example was evaluated for {len(absent_names)} of the model's {len(label_names)} "
            f"classes ({listed_names}{ellipsis}), so the metrics do not cover them.",
        )


def _drop_duplicates(evidence: Evidence) -> list[ExampleResult]:
    """Return one result per group of duplicates with the same label and prediction."""
    results_by_key = {
        (group, result.label, result.prediction): result
        for group, result in zip(evidence.group_keys, evidence.results, strict=True)
    }
    return list(results_by_key.values())


CHECKS = (check_clean_predictions, check_absent_classes)
