"""Harden text and image classifiers against adversarial examples, and gate them."""

from typing import TYPE_CHECKING

from robustify.runtime.lazy_exports import create_lazy_getattr

if TYPE_CHECKING:
    from robustify.api import evaluate as evaluate
    from robustify.api import harden as harden
    from robustify.errors import UsageError as UsageError
    from robustify.evaluation.gate import Gate as Gate
    from robustify.evaluation.report import Report as Report
    from robustify.reporting.examples import read_examples as read_examples
    from robustify.reporting.files import read_report as read_report
    from robustify.training.callback import AdversarialExamples as AdversarialExamples
    from robustify.training.generator import AdversarialGenerator as AdversarialGenerator
    from robustify.victims.conversion import as_victim as as_victim

_EXPORT_MODULES = {
    "evaluate": "api",
    "harden": "api",
    "UsageError": "errors",
    "Gate": "evaluation.gate",
    "Report": "evaluation.report",
    "read_examples": "reporting.examples",
    "read_report": "reporting.files",
    "AdversarialExamples": "training.callback",
    "AdversarialGenerator": "training.generator",
    "as_victim": "victims.conversion",
}
__all__ = list(_EXPORT_MODULES)

if not TYPE_CHECKING:
    __getattr__ = create_lazy_getattr(__name__, _EXPORT_MODULES)
