"""Sanity checks: independent functions from `Evidence` to findings. docs/gate.md describes each."""

from robustify.evaluation.checks import (
    attack_plan,
    families,
    image_search,
    outputs,
    predictions,
    text_search,
)
from robustify.evaluation.checks.evidence import Check, Evidence
from robustify.evaluation.report import Finding

CHECKS: tuple[Check, ...] = (
    *outputs.CHECKS,
    *predictions.CHECKS,
    *text_search.CHECKS,
    *image_search.CHECKS,
    *attack_plan.CHECKS,
    *families.CHECKS,
)
SEVERITY_ORDER = ("invalid", "optimistic", "note")


def run_checks(evidence: Evidence) -> list[Finding]:
    """Run every check on `evidence`, and return the findings with the most severe first."""
    findings = [finding for check in CHECKS for finding in check(evidence)]
    return sorted(findings, key=lambda finding: SEVERITY_ORDER.index(finding.severity))
