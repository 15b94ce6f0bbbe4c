"""The results of an evaluation as plain data. The field names are those of the stored files."""

from dataclasses import dataclass, field
from typing import Any, Literal

SCHEMA_VERSION = 1

type Status = Literal["misclassified", "broken", "survived"]
type Verdict = Literal["pass", "fail", "inconclusive", "unset"]


@dataclass
class ExampleResult:
    """One example's worst case over all attacks: a line of examples.jsonl.

    Attributes:
        id: The example's id in the data.
        label: The true class index.
        status: `broken` if an attack found an adversarial example, `survived` if none did.
        input: A text, a pair of texts, or pixels in [0, 1] of shape `(C, H, W)`.
        prediction: The class predicted for `input`.
        queries: The number of queries used by all attacks.
        proven: Whether every admissible perturbation was scored in float32, without success.
        adversarial: The adversarial example, in the form of `input`.
        adversarial_prediction: The class predicted for `adversarial`.
        attack: The name of the attack that found `adversarial`.
        size: The number of edits, or the norm of the perturbation.
        queries_to_break: The value of `queries` before the perturbation was minimized.
        wmd: The Word Mover's Distance between `input` and `adversarial`.
    """

    id: int
    label: int
    status: Status
    input: Any
    prediction: int
    queries: int = 0
    proven: bool = False
    adversarial: Any = None
    adversarial_prediction: int | None = None
    attack: str | None = None
    size: float | None = None
    queries_to_break: int | None = None
    wmd: float | None = None


@dataclass
class AttackResult:
    """The metrics of one attack in the cascade.

    Attributes:
        name: The attack's name.
        attacked: The number of correctly classified examples on which all earlier attacks failed.
        broken: The number of adversarial examples that this attack found.
        success_rate: Their fraction of all correctly classified examples.
        mean_queries: The mean number of queries per attacked example.
        seconds: The attack's running time.
    """

    name: str
    attacked: int
    broken: int
    success_rate: float
    mean_queries: float
    seconds: float


@dataclass
class ClassResult:
    """The metrics of the evaluated examples of one class."""

    label: int
    name: str
    samples: int
    clean_accuracy: float
    robust_accuracy: float
    robust_accuracy_interval: tuple[float, float] | None = None


@dataclass
class FamilyResult:
    """The result of a short attack with one perturbation family alone.

    Attributes:
        name: The family's name.
        success_rate: The fraction of the attacked examples that have an adversarial example.
        attacked: The number of attacked examples, all of them correctly classified.
        trained: Whether this run hardened the model against the family.
    """

    name: str
    success_rate: float
    attacked: int
    trained: bool = False


@dataclass
class Finding:
    """A problem that a sanity check detected.

    Attributes:
        check: The check's name.
        severity: `invalid` if the metrics are meaningless, `optimistic` if they may be too high,
            and otherwise `note`.
        message: The cause and the remedy.
    """

    check: str
    severity: Literal["invalid", "optimistic", "note"]
    message: str


@dataclass
class Metrics:
    """The measurements of one state of the weights. docs/reports.md describes every field.

    Rates lie in [0, 1] and estimate the whole test split, so oversampled rows have less weight.
    A field with a default may be missing from a stored report.

    Attributes:
        curves: Robust accuracy as a step function of `size` and of `queries`.
        wmd_histogram: The fractions of adversarial texts with a Word Mover's Distance below 0.2,
            0.4, 0.6 and 0.8, and above.
        hashes: The hashes of the `weights`, the evaluated `data`, and any `lexicon`.
        outcomes: The ids of the examples with each status.
        split_clean_accuracy: After training, the clean accuracy on the whole test split.
        distinct_samples: The number of evaluated examples, with duplicates counted once.
        balanced_robust_accuracy: The mean of the classes' robust accuracies.
        proven_lower_bound: The lower confidence bound of the fraction of proven examples, overall
            or class-balanced, whichever is lower.
        families: The result of each perturbation family alone; empty for a threat without families.
    """

    samples: int
    clean_accuracy: float
    clean_accuracy_interval: tuple[float, float]
    robust_accuracy: float
    robust_accuracy_interval: tuple[float, float]
    success_rate: float
    proven: int
    attacks: list[AttackResult]
    attack_seconds: float
    classes: list[ClassResult]
    curves: dict[str, list[tuple[float, float]]]
    mean_size: float | None
    wmd_histogram: list[float] | None
    findings: list[Finding]
    hashes: dict[str, str]
    outcomes: dict[str, list[int]]
    split_samples: int | None = None
    split_clean_accuracy: float | None = None
    distinct_samples: int | None = None
    balanced_clean_accuracy: float | None = None
    balanced_clean_accuracy_interval: tuple[float, float] | None = None
    balanced_robust_accuracy: float | None = None
    balanced_robust_accuracy_interval: tuple[float, float] | None = None
    proven_lower_bound: float | None = None
    families: list[FamilyResult] = field(default_factory=list)


@dataclass
class GateResult:
    """The gate's verdict, the reasons for it, and the thresholds that were set."""

    verdict: Verdict = "unset"
    reasons: list[str] = field(default_factory=list)
    thresholds: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class Report(Metrics):
    """The content of report.json: the metrics, what they were measured on, and the verdict.

    Attributes:
        suite: The name and version of the `auto` suite, if it ran.
        query_cap: The largest query budget of any example.
        min_query_budget: The query budget of a short text or an image; None means `query_cap`.
        before: After training, the metrics of the model before hardening.
    """

    schema: int = SCHEMA_VERSION
    model: str
    data: str
    modality: str
    label_names: list[str]
    threat: dict[str, Any]
    size_unit: str
    suite: str | None
    query_cap: int
    min_query_budget: int | None = None
    seed: int
    precision: str
    versions: dict[str, str]
    gate: GateResult = field(default_factory=GateResult)
    before: Metrics | None = None
