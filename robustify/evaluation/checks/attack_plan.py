"""Notes on attack plans that overstate robustness because they omit the auto suite."""

from collections.abc import Iterator

from robustify.evaluation.checks.evidence import Evidence
from robustify.evaluation.report import Finding


def check_attack_plan(evidence: Evidence) -> Iterator[Finding]:
    """Report a plan with no attack, a single attack, or a targeted attack only."""
    plan = evidence.plan
    if plan.suite is not None:
        return
    if not plan.steps:
        yield Finding(
            "no_attack", "note", "No attack ran, so robust accuracy equals clean accuracy."
        )
        return
    attack, _ = plan.steps[0]
    if attack.target is not None:
        yield Finding(
            "targeted",
            "note",
            f"Only predictions of attack.target={attack.target} count as adversarial examples, so "
            "this robust accuracy overstates robustness to an untargeted attack.",
        )
    yield Finding(
        "one_attack", "note", "A single attack overstates robustness; attack=auto runs a suite."
    )


CHECKS = (check_attack_plan,)
