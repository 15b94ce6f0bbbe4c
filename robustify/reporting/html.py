"""report.html: a self-contained page without scripts, whose size is bounded for any run."""

import heapq
import random
from pathlib import Path
from typing import Any

from markupsafe import Markup

from robustify.evaluation.report import Metrics, Report
from robustify.reporting import formatting
from robustify.reporting.charts import Scale, render_curve_chart, render_wmd_chart
from robustify.reporting.differences import compute_image_difference, compute_text_difference
from robustify.reporting.examples import read_examples
from robustify.reporting.tables import (
    create_attacks_table,
    create_families_table,
    create_metrics_table,
)
from robustify.reporting.templating import render_template

MAX_DISPLAYED_EXAMPLES = {"text": 30, "image": 8}
MAX_DISPLAYED_CLASSES = 30


def render_html(report: Report, directory: Path) -> str:
    """Render `report`, with adversarial examples from the examples.jsonl in `directory`."""
    classes_before = report.before.classes if report.before else []
    return render_template(
        "report.html.j2",
        report=report,
        formatting=formatting,
        metrics_table=create_metrics_table(report),
        attacks_table=create_attacks_table(report),
        attacks_table_before=report.before and create_attacks_table(report.before),
        families_table=create_families_table(report),
        charts=_render_charts(report),
        classes=formatting.sort_classes(report)[:MAX_DISPLAYED_CLASSES],
        classes_before={result.label: result for result in classes_before},
        class_names=dict(enumerate(report.label_names)),
        examples=_sample_adversarial_examples(report, directory),
    )


def _render_charts(report: Report) -> dict[str, Markup]:
    """Return the charts that have data, by caption."""
    metrics_by_series: dict[str, Metrics] = {"before": report.before} if report.before else {}
    metrics_by_series["after"] = report
    curve_charts: list[tuple[str, str, str, Scale]] = [
        ("size", "By perturbation size", f"Size allowed ({report.size_unit})", "linear"),
        ("queries", "By query budget", "Queries allowed (log scale)", "log"),
    ]
    charts = {}
    for curve_name, caption, x_title, x_scale in curve_charts:
        curves = {
            series: curve
            for series, metrics in metrics_by_series.items()
            if (curve := metrics.curves.get(curve_name))
        }
        if any(len(curve) > 1 for curve in curves.values()):
            charts[caption] = render_curve_chart(curves, x_title, x_scale)
    histograms = {
        series: metrics.wmd_histogram
        for series, metrics in metrics_by_series.items()
        if metrics.wmd_histogram
    }
    if histograms:
        charts["Distance from the original text"] = render_wmd_chart(histograms)
    return charts


def _sample_adversarial_examples(report: Report, directory: Path) -> list[dict[str, Any]]:
    """Return a seeded random sample, which is more representative than the first or smallest."""
    rng = random.Random(report.seed)
    candidates = (example for example in read_examples(directory) if example["status"] == "broken")
    sample_size = MAX_DISPLAYED_EXAMPLES[report.modality]
    examples = heapq.nsmallest(sample_size, candidates, key=lambda _: rng.random())
    for example in examples:
        original, adversarial = example["input"], example["adversarial"]
        if report.modality == "image":
            example["images"] = compute_image_difference(
                directory / original, directory / adversarial
            )
        elif isinstance(original, str):
            example["sides"] = [compute_text_difference(original, adversarial)]
        else:
            example["sides"] = list(
                map(compute_text_difference, original, adversarial, strict=True)
            )
    return sorted(examples, key=lambda example: example["id"])
