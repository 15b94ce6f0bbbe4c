from dataclasses import replace

import pytest

from robustify.evaluation.report import (
    AttackResult,
    ClassResult,
    ExampleResult,
    FamilyResult,
    Metrics,
    Report,
)
from robustify.reporting.examples import open_example_log
from robustify.reporting.files import write_report


@pytest.fixture
def metrics():
    return Metrics(
        samples=200,
        clean_accuracy=0.9,
        clean_accuracy_interval=(0.85, 0.94),
        robust_accuracy=0.3,
        robust_accuracy_interval=(0.24, 0.37),
        success_rate=2 / 3,
        proven=4,
        attacks=[AttackResult("isma", 180, 120, 2 / 3, 81.5, 12.0)],
        attack_seconds=12.5,
        balanced_robust_accuracy=0.3,
        balanced_robust_accuracy_interval=(0.24, 0.37),
        classes=[
            ClassResult(0, "差评", 100, 0.9, 0.4, (0.3, 0.5)),
            ClassResult(1, "好评", 100, 0.9, 0.2, (0.13, 0.29)),
        ],
        curves={"size": [(0, 0.9), (1, 0.5), (2, 0.3)], "queries": [(0, 0.9), (40, 0.3)]},
        mean_size=1.3,
        wmd_histogram=[0.4, 0.3, 0.2, 0.1, 0.0],
        findings=[],
        hashes={"weights": "ab12", "data": "cd34"},
        outcomes={"broken": [0], "survived": [1], "misclassified": []},
    )


@pytest.fixture
def report(metrics):
    return Report(
        **vars(metrics),
        model="my-bert",
        data="reviews.csv",
        modality="text",
        label_names=["差评", "好评"],
        threat={"name": "words", "max_edits": 0.25, "side": "both"},
        size_unit="words",
        suite="words-1",
        query_cap=200,
        seed=0,
        precision="32",
        versions={"robustify": "0.1.0"},
    )


@pytest.fixture
def hardened_report(report, metrics):
    return replace(
        report,
        before=replace(metrics, split_samples=1500, split_clean_accuracy=0.912),
        robust_accuracy=0.55,
        robust_accuracy_interval=(0.48, 0.62),
        split_samples=1500,
        split_clean_accuracy=0.903,
    )


@pytest.fixture
def evasion_report(report):
    families = [FamilyResult("typo", 0.25, 20), FamilyResult("letter_case", 0.5, 20)]
    threat = report.threat | {"name": "evasion", "families": ["typo", "letter_case"]}
    return replace(report, threat=threat, families=families)


@pytest.fixture
def hardened_evasion_report(evasion_report, metrics):
    """Only `typo` was trained on, and only `typo` was measured before hardening."""
    typo, letter_case = evasion_report.families
    return replace(
        evasion_report,
        before=replace(metrics, families=[replace(typo, success_rate=0.75)]),
        families=[replace(typo, trained=True), letter_case],
    )


@pytest.fixture
def write_run(tmp_path):
    """A function that writes a report and (input, adversarial) pairs, and returns the directory."""

    def write_files(report, pairs=(("味道不错", "味道不锉"),), directory=tmp_path):
        with open_example_log(directory) as write_result:
            for example_id, (original, adversarial) in enumerate(pairs):
                result = ExampleResult(
                    example_id,
                    1,
                    "broken",
                    original,
                    prediction=1,
                    queries=9,
                    adversarial=adversarial,
                    adversarial_prediction=0,
                    attack="isma",
                    size=1,
                )
                write_result(result)
        write_report(report, directory)
        return directory

    return write_files
