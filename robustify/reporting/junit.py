"""junit.xml: the gate as one test case, valid under Jenkins' junit-10.xsd."""

from xml.etree import ElementTree

from robustify.evaluation.report import Report
from robustify.reporting import formatting

PROPERTY_NAMES = ("model", "data", "samples", "clean_accuracy", "robust_accuracy", "seed")


def render_junit(report: Report) -> str:
    """Render `report` as JUnit XML: `fail` and `inconclusive` are failures, `unset` is skipped."""
    verdict = report.gate.verdict
    is_failure, is_skipped = verdict in ("fail", "inconclusive"), verdict == "unset"
    seconds = f"{report.attack_seconds:.3f}"
    totals = {
        "name": "robustify",
        "tests": "1",
        "failures": str(int(is_failure)),
        "errors": "0",
        "time": seconds,
    }
    root = ElementTree.Element("testsuites", totals)
    # The schema allows `skipped` on a testsuite, but not on the root.
    suite = _add_element(root, "testsuite", **totals, skipped=int(is_skipped))
    properties = _add_element(suite, "properties")
    for name in PROPERTY_NAMES:
        _add_element(properties, "property", name=name, value=getattr(report, name))
    # The name omits the model's path, so that CI can track one gate across runs.
    case_name = f"gate[{report.threat.get('name')}]"
    test_case = _add_element(suite, "testcase", classname="robustify", name=case_name, time=seconds)
    reasons = [formatting.format_verdict(report), *report.gate.reasons]
    if is_failure:
        _add_element(test_case, "failure", reasons, message=" ".join(reasons), type=verdict)
    elif is_skipped:
        _add_element(test_case, "skipped", message=reasons[0])
    details = [
        formatting.describe_threat(report),
        formatting.describe_weakest_class(report),
        *formatting.format_findings(report),
    ]
    _add_element(test_case, "system-out", reasons + details)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"


def _add_element(
    parent: ElementTree.Element, tag: str, lines: list[str] | None = None, /, **attributes: object
) -> ElementTree.Element:
    # ElementTree escapes markup, but not the control characters that XML forbids.
    element = ElementTree.SubElement(
        parent,
        tag,
        {key: formatting.escape_unprintable(value) for key, value in attributes.items()},
    )
    element.text = formatting.escape_unprintable("\n".join(lines or []))
    return element
