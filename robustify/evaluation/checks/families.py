"""Notes on the perturbation families: those not tested, and mitigations for the others."""

from collections.abc import Iterator

from robustify.evaluation.checks.evidence import Evidence
from robustify.evaluation.report import Finding
from robustify.threats.text.evasion import EvasionThreat
from robustify.threats.text.perturbations.registry import list_families

UNCOVERED_PERTURBATIONS = "paraphrases, translations, emoji in place of words, and added sentences"
MAX_MITIGATION_COUNT = 3


def list_untested_perturbations(evidence: Evidence) -> Iterator[Finding]:
    """Name the families that were not selected, and the perturbations that no family covers."""
    if not isinstance(threat := evidence.threat, EvasionThreat):
        return
    message = f"Not tested: {UNCOVERED_PERTURBATIONS}."
    if excluded_names := [
        name for name in list_families(threat.language) if name not in threat.perturbations
    ]:
        message += f" Not in threat.families: {', '.join(excluded_names)}."
    yield Finding("untested", "note", message)


def suggest_mitigations(evidence: Evidence) -> Iterator[Finding]:
    """Name the input normalizations that would remove the most successful families."""
    if not isinstance(threat := evidence.threat, EvasionThreat):
        return
    names_by_mitigation: dict[str, list[str]] = {}
    for result in sorted(evidence.families, key=lambda result: -result.success_rate):
        if result.success_rate and (mitigation := threat.perturbations[result.name].mitigation):
            names_by_mitigation.setdefault(mitigation, []).append(result.name)
    suggestions = [
        f"{mitigation} ({', '.join(names)})" for mitigation, names in names_by_mitigation.items()
    ]
    if suggestions:
        yield Finding(
            "mitigation",
            "note",
            "To mitigate the most successful families, normalize the model's input: "
            f"{'; '.join(suggestions[:MAX_MITIGATION_COUNT])}.",
        )


CHECKS = (list_untested_perturbations, suggest_mitigations)
