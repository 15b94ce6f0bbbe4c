"""Number formats and the sentences that all output formats have in common."""

from typing import Any

import regex

from robustify.evaluation.report import ClassResult, Metrics, Report

VERDICT_EXPLANATIONS = {
    "pass": "the model meets every threshold that was set.",
    "fail": "the model does not meet the gate.",
    "inconclusive": "these metrics cannot decide the gate, so the model does not pass.",
    "unset": "no threshold was set, so nothing was gated. Set gate.min_robust_accuracy to gate.",
}
PASS_DISCLAIMER = (
    "A pass is a bound under this threat and these attacks, on data like this; it does not show"
    " that the model is robust to other perturbations, or to a stronger search."
)
# Controls, surrogates, non-characters, and characters that are invisible or reorder text.
# Joiners and direction marks are excluded, because Persian spelling and emoji need them.
UNPRINTABLE_PATTERN = regex.compile(
    r"[[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Noncharacter_Code_Point}"
    r"\xad\u200b\u202a-\u202e\u2060-\u2069\ufeff]--[\n\t]]",
    regex.VERSION1,
)


def escape_unprintable(text: object) -> str:
    """Return `text` with backslash escapes for characters that are unsafe in a terminal or XML."""
    return UNPRINTABLE_PATTERN.sub(lambda match: escape_characters(match[0]), str(text))


def escape_characters(text: str) -> str:
    """Return `text` with backslash escapes for all control and non-ASCII characters."""
    return text.encode("unicode_escape").decode()


def format_percent(fraction: float) -> str:
    """Format 0.125 as `12.5%`."""
    return f"{fraction:.1%}"


def format_points(difference: float) -> str:
    """Format a difference of two rates in signed percentage points."""
    return f"{100 * difference:+z.1f}"


def format_interval(interval: tuple[float, float]) -> str:
    """Format a confidence interval as `24.0% to 37.0%`."""
    return " to ".join(map(format_percent, interval))


def format_settings(settings: dict[str, Any]) -> str:
    """Format the values of `settings` that are not None as `key = value` pairs."""
    return ", ".join(
        f"{key} = {_format_setting(value)}" for key, value in settings.items() if value is not None
    )


def format_verdict(report: Report) -> str:
    """Return the line that states and explains the verdict."""
    return f"Verdict: {report.gate.verdict} - {VERDICT_EXPLANATIONS[report.gate.verdict]}"


def format_findings(report: Report) -> list[str]:
    """Return one line per finding, including those that affect only the unhardened model."""
    lines = [
        f"{finding.check} ({finding.severity}): {finding.message}" for finding in report.findings
    ]
    # These invalidate the comparison with the unhardened model, but not the verdict.
    return lines + [
        f"{finding.check} ({finding.severity}, before hardening): {finding.message}"
        for finding in (report.before.findings if report.before else [])
        if finding.severity != "note" and finding not in report.findings
    ]


def sort_classes(metrics: Metrics) -> list[ClassResult]:
    """Return the classes by ascending robust accuracy, with ties by ascending clean accuracy."""
    return sorted(
        metrics.classes, key=lambda result: (result.robust_accuracy, result.clean_accuracy)
    )


def describe_weakest_class(metrics: Metrics) -> str:
    """Return the sentence that names the class with the lowest robust accuracy."""
    if not metrics.classes:
        return ""
    result = sort_classes(metrics)[0]
    interval = result.robust_accuracy_interval
    interval_text = f" (confidence interval {format_interval(interval)})" if interval else ""
    return (
        f"Weakest class: {result.name}, with a robust accuracy of "
        f"{format_percent(result.robust_accuracy)}{interval_text} on {result.samples:,} "
        f"{'example' if result.samples == 1 else 'examples'}."
    )


def describe_hardening(before: Metrics, after: Metrics) -> str:
    """Return the sentence that states whether hardening raised robust accuracy."""
    clean_before, clean_after, scope = before.clean_accuracy, after.clean_accuracy, ""
    if before.split_clean_accuracy is not None and after.split_clean_accuracy is not None:
        clean_before, clean_after = before.split_clean_accuracy, after.split_clean_accuracy
        scope = " on the whole test split"
    change_summary = (
        f"robust accuracy went from {format_percent(before.robust_accuracy)} to "
        f"{format_percent(after.robust_accuracy)}, and clean accuracy{scope} from "
        f"{format_percent(clean_before)} to {format_percent(clean_after)}."
    )
    if after.robust_accuracy <= before.robust_accuracy:
        return f"Hardening did not help: {change_summary}"
    if any(finding.severity != "note" for finding in before.findings + after.findings):
        return f"A sanity check failed, so the effect of hardening is unknown: {change_summary}"
    if after.robust_accuracy_interval[0] <= before.robust_accuracy:
        return (
            f"The gain is within sampling error (raise eval.samples to reduce it): {change_summary}"
        )
    return f"Hardening helped: {change_summary}"


def describe_threat(report: Report) -> str:
    """Return the sentence that states the admissible perturbations and the query budget."""
    perturbation = _describe_perturbation(report.threat, report.size_unit)
    if not report.attacks:
        return f"No attack ran, so these metrics do not cover an attacker who may {perturbation}."
    budget = "1 query" if report.query_cap == 1 else f"{report.query_cap:,} queries"
    return f"The attacker may {perturbation}, with up to {budget} per example."


def _format_setting(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_setting, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _describe_perturbation(threat: dict[str, Any], unit: str) -> str:
    """Return a verb phrase for any threat description, including a user-defined one."""
    name = threat.get("name")
    if name == "linf" and "eps" in threat:
        return f"change every pixel value by up to {threat['eps'] * 255:.3g}/255"
    if name == "l2" and "eps" in threat:
        return f"add noise with an L2 norm of up to {threat['eps']:g} to pixels in [0, 1]"
    if "max_edits" not in threat:
        return f"make any change that the '{name}' threat admits"
    side = threat.get("side", "both")
    target_phrase = "a text" if side == "both" else f"the {side} text of a pair"
    edits_phrase = f"the edits of the '{name}' threat"
    if threat.get("families"):
        edits_phrase = "any mix of the selected perturbation families"
    if lexicon := threat.get("lexicon"):
        source = "a lexicon file" if lexicon == "file" else f"the '{lexicon}' lexicon"
        edits_phrase = (
            f"substitutes from {source}{' or look-alikes' if threat.get('lookalikes') else ''}"
        )
    percentage = f"{100 * threat['max_edits']:g}%"
    return (
        f"change up to {percentage} of the {unit} of {target_phrase} (rounded up), "
        f"using {edits_phrase}"
    )
