import base64
import io
import re
from dataclasses import replace
from html.parser import HTMLParser
from itertools import chain
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image

from robustify.evaluation.report import ClassResult, Finding, GateResult
from robustify.reporting.charts import PLOT_BOTTOM, PLOT_TOP, render_curve_chart
from robustify.reporting.differences import compute_text_difference
from robustify.threats.text.perturbations import invisible


class ParsedPage(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed((directory / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("original", "adversarial", "removed", "added"),
    [
        ("a great film.", "a graet film.", ["great"], ["graet"]),
        ("味道不错，WiFi也快", "味道不锉，WiFl也快", ["错", "WiFi"], ["锉", "WiFl"]),
        ("صدا تولید می\u200cکند", "صدا تولید می\u200cکنذ", ["می\u200cکند"], ["می\u200cکنذ"]),
        ("فِيلم جَيِّد", "فِيلم جَيِّذ", ["جَيِّد"], ["جَيِّذ"]),
        ("很好", "很*好", [], ["*"]),
        ("ok 👩\u200d🍳", "ok 👩\u200d🚀", ["👩\u200d🍳"], ["👩\u200d🚀"]),
    ],
)
def test_highlights_cover_whole_words_or_single_chinese_characters(
    original, adversarial, removed, added
):
    for text, segments, expected in zip(
        (original, adversarial),
        compute_text_difference(original, adversarial),
        (removed, added),
        strict=True,
    ):
        assert "".join(segment.text for segment in segments) == text
        assert [segment.text for segment in segments if segment.is_changed] == expected


@pytest.mark.parametrize("word", ["free", "垃圾", "خوب", "อร่อย", "좋다"])
def test_every_inserted_invisible_character_has_its_own_segment(word):
    for character in chain.from_iterable(invisible.CHARACTERS):
        _, segments = compute_text_difference(word, word[0] + character + word[1:])
        assert [segment.text for segment in segments if segment.is_invisible] == [character]


def test_html_escapes_only_edited_invisible_characters(report, write_run):
    unchanged_text = "می\u200cخواهم 👩\u200d🍳 ❤\ufe0f "
    pairs = [
        (f"{unchanged_text}free", f"{unchanged_text}f\u200dr\ufe0fe\U000e0061e"),
        ("می\u200cکند", "می\u200cک\u200dند"),
        ("نامه\u200cها", "نامهها"),
    ]
    directory = write_run(report, pairs)
    html = (directory / "report.html").read_text("utf-8")
    assert re.findall(r'<(ins|del) class="invisible" dir="ltr">(.*?)<', html) == [
        ("ins", r"\u200d"),
        ("ins", r"\ufe0f"),
        ("ins", r"\U000e0061"),
        ("ins", r"\u200d"),
        ("del", r"\u200c"),
    ]
    assert ParsedPage(directory).text.count(unchanged_text) == 2
    assert "<ins>می\u200cک</ins>" in html


def test_long_text_is_abbreviated_around_its_change():
    context = "the plot " * 5000
    _, segments = compute_text_difference(f"{context}good {context}", f"{context}fine {context}")
    assert [segment.text for segment in segments if segment.is_changed] == ["fine"]
    assert sum(len(segment.text) for segment in segments) < 1000


def test_user_text_is_escaped(hardened_report, write_run):
    markup = '"></title></style><script src="x"></script>'
    report = replace(
        hardened_report,
        model=markup,
        label_names=[markup, markup],
        size_unit=markup,
        threat={"name": markup},
        classes=[ClassResult(0, markup, 1, 1, 1)],
        findings=[Finding(markup, "note", markup)],
        gate=GateResult("fail", [markup], {"baseline": markup}),
    )
    page = ParsedPage(write_run(report, [((markup, "a"), (markup, f"{markup}\ud800\u202e"))]))
    assert "script" not in page.tags and not page.sources
    assert markup + r"\ud800\u202e" in page.text
    assert page.text.index("The model does not meet") < page.text.index("Before and after")


def test_file_size_is_bounded(report, write_run):
    large_report = replace(
        report,
        classes=[ClassResult(label, f"c{label}", 1, 1, label / 5000) for label in range(5000)],
        curves={
            "queries": [(query_count, 1 - query_count / 50_000) for query_count in range(50_000)]
        },
        outcomes={"broken": list(range(60))},
    )
    directory = write_run(large_report, [("a b " * 600, "a c " * 600)] * 60)
    assert (directory / "report.html").stat().st_size < 500_000
    assert "A random 30 of 60 adversarial examples" in ParsedPage(directory).text


@pytest.mark.parametrize("channel_count", [1, 3])
def test_images_are_embedded_with_amplified_perturbation(report, write_run, channel_count):
    original = torch.full((channel_count, 1, 3), 100)
    adversarial = original + torch.tensor([-4, 0, 4])
    image_report = replace(report, modality="image", threat={"name": "linf", "eps": 4 / 255})
    page = ParsedPage(write_run(image_report, [(original / 255, adversarial / 255)]))
    embedded_images = [
        Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1]))) for uri in page.sources
    ]
    rows = [np.asarray(image.convert("L"))[0].tolist() for image in embedded_images]
    assert rows == [[100, 100, 100], [1, 128, 255], [96, 100, 104]]
    assert "by up to 4/255" in page.text


def test_run_without_attacks_renders_no_charts(report, write_run):
    clean_report = replace(
        report, attacks=[], curves={"size": []}, mean_size=None, wmd_histogram=None
    )
    page = ParsedPage(write_run(clean_report, []))
    assert "No attack ran" in page.text and "svg" not in page.tags


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_curve_step_aligns_with_axis_ticks(scale):
    chart = ElementTree.fromstring(render_curve_chart({"after": [(0, 1), (10, 0.25)]}, "x", scale))
    path = chart.find("{*}path[@class='after']").get("d")
    _, start_y, step_x, end_y, _ = map(float, re.findall(r"[\d.]+", path))
    assert step_x == float(chart.find("{*}text[.='10']").get("x"))
    assert (start_y, end_y) == (PLOT_TOP, PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) / 4)
