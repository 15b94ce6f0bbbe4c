"""SVG charts. This module computes the coordinates, and templates/chart.svg.j2 draws them."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from markupsafe import Markup

from robustify.reporting.tables import SweepRows
from robustify.reporting.templating import render_template

type Curve = list[tuple[float, float]]
type Ticks = list[tuple[float, str]]
type Scale = Literal["linear", "log"]

PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, PLOT_BOTTOM = 56, 346, 20, 204
MAX_CURVE_POINTS = 200
MAX_TICK_INTERVALS = 6
WMD_BIN_LABELS = ["< 0.2", "0.2-0.4", "0.4-0.6", "0.6-0.8", "≥ 0.8"]


@dataclass(frozen=True)
class Axis:
    """A mapping from the values `low` to `high` onto the pixels `start_pixel` to `end_pixel`."""

    low: float
    high: float
    start_pixel: float = PLOT_LEFT
    end_pixel: float = PLOT_RIGHT
    scale: Scale = "linear"

    def to_pixel(self, value: float) -> float:
        """Return the coordinate of `value`; a value below `low` is clamped."""
        transform = math.log10 if self.scale == "log" else float
        low, high = transform(self.low), transform(self.high)
        fraction = (transform(max(value, self.low)) - low) / (high - low)
        return round(self.start_pixel + fraction * (self.end_pixel - self.start_pixel), 1)

    def compute_ticks(self, format_spec: str = ",g", min_step: float = 0) -> Ticks:
        """Return the coordinates and labels of ticks at round values."""
        if self.scale == "log":
            powers = [10**exponent for exponent in range(int(math.log10(self.high)) + 1)]
            return [(self.to_pixel(power), f"{power:,}") for power in powers]
        min_step = max((self.high - self.low) / MAX_TICK_INTERVALS, min_step)
        magnitude = 10 ** math.floor(math.log10(min_step))
        step = min(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
        indices = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        values = [index * step for index in indices]
        return [(self.to_pixel(value), format(value, format_spec)) for value in values]


Y_AXIS = Axis(0, 1, PLOT_BOTTOM, PLOT_TOP)


def downsample_curve(curve: Curve) -> Curve:
    """Return about `MAX_CURVE_POINTS` evenly spaced points at most, including both endpoints."""
    stride = max(1, math.ceil(len(curve) / MAX_CURVE_POINTS))
    return curve[:-1:stride] + curve[-1:]


def render_curve_chart(curves: dict[str, Curve], x_title: str, x_scale: Scale) -> Markup:
    """Plot robust accuracy as step functions. The keys, `before` and `after`, select the colors."""
    costs = [cost for curve in curves.values() for cost, _ in curve]
    # The axis extends past the last step, to show the final level.
    if x_scale == "log":
        x_axis = Axis(1, max(1.5 * max(costs), 10), scale="log")
    else:
        x_axis = Axis(0, 1.08 * max(costs) or 1)
    paths = {}
    for series, curve in curves.items():
        (start_x, start_y), *points = (
            (x_axis.to_pixel(cost), Y_AXIS.to_pixel(accuracy))
            for cost, accuracy in downsample_curve(curve)
        )
        steps = "".join(f"H{x}V{y}" for x, y in points)
        paths[series] = f"M{start_x} {start_y}{steps}H{PLOT_RIGHT}"
    min_step = 1 if all(float(cost).is_integer() for cost in costs) else 0
    x_ticks = x_axis.compute_ticks(min_step=min_step)
    return _render_chart(x_title, x_ticks, "Robust accuracy", paths=paths)


def render_wmd_chart(histograms: dict[str, list[float]]) -> Markup:
    """Plot Word Mover's Distance histograms. The keys, `before` and `after`, select the colors."""
    x_axis = Axis(0, len(WMD_BIN_LABELS))
    bar_width = 0.76 / len(histograms)
    bars = [
        (
            series,
            x_axis.to_pixel(bin_index + 0.12 + series_index * bar_width),
            x_axis.to_pixel(bar_width) - PLOT_LEFT - 2,
            Y_AXIS.to_pixel(fraction),
            fraction,
        )
        for series_index, (series, fractions) in enumerate(histograms.items())
        for bin_index, fraction in enumerate(fractions)
    ]
    x_ticks = [(x_axis.to_pixel(index + 0.5), label) for index, label in enumerate(WMD_BIN_LABELS)]
    return _render_chart("Word Mover's Distance", x_ticks, "Adversarial examples", bars=bars)


def render_sweep_chart(rows: SweepRows) -> Markup:
    """Plot a numbered point per finished job, with the interval of its robust accuracy."""
    jobs = [(job_index, name, report) for job_index, (name, report) in enumerate(rows) if report]
    clean_accuracies = [report.clean_accuracy for _, _, report in jobs] or [0, 1]
    x_axis = Axis(max(0, min(clean_accuracies) - 0.03), min(1, max(clean_accuracies) + 0.03))
    points = [
        (
            job_index,
            name,
            x_axis.to_pixel(report.clean_accuracy),
            Y_AXIS.to_pixel(report.robust_accuracy),
            [Y_AXIS.to_pixel(bound) for bound in report.robust_accuracy_interval],
        )
        for job_index, name, report in jobs
    ]
    x_ticks = x_axis.compute_ticks(".0%", min_step=0.01)
    return _render_chart("Clean accuracy", x_ticks, "Robust accuracy", points=points)


def _render_chart(x_title: str, x_ticks: Ticks, y_title: str, **marks: Any) -> Markup:
    return render_template(
        "chart.svg.j2",
        plot_area=(PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, PLOT_BOTTOM),
        x_title=x_title,
        x_ticks=x_ticks,
        y_title=y_title,
        y_ticks=Y_AXIS.compute_ticks(".0%"),
        **{"paths": {}, "bars": [], "points": []} | marks,
    )
