from unicodedata import normalize

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from robustify.data.duplicates import assign_groups, compute_text_key
from robustify.data.examples import SPLIT_NAMES, Split


def create_smooth_image(seed, size=(64, 48)):
    pixels = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


@pytest.mark.parametrize(
    "texts",
    [
        [
            "A good film.",
            "a  GOOD film",
            "a good, film!!",
            "A good\u00a0film…",
            "a go\u200bod film",
        ],
        ["don't", "don´t", "don’t", "don`t", "do n't", "ｄｏｎ＇ｔ"],
        ["café 10", normalize("NFD", "CAFÉ") + " １０."],
        ["很好吃，推荐！", "很好吃 推荐", "很好吃,推荐~"],
        ["❤", "❤\ufe0f!"],
    ],
)
def test_near_duplicate_texts_share_a_key(texts):
    assert len(set(map(compute_text_key, texts))) == 1


def test_distinct_texts_have_distinct_keys():
    texts = [
        *("👍", "👎", "ok 👍", "ok 👎", "!!!", "???", ":)", ":(", "ok :)", "ok :(", "ok"),
        *("15", "1.5", "1 5", "1/5", "-15", ".15", "15%", "$15", "16", "ดี", "ดู", "si", "sí"),
        *(("a", "bc"), ("ab", "c"), ("bc", "a"), "abc"),
    ]
    assert len(set(map(compute_text_key, texts))) == len(texts)


def test_holdout_splits_never_separate_near_duplicates(load_data):
    templates = ["the film {} was fine", "The film {} was fine.", "THE FILM, {}, WAS  FINE!"]
    rows = [(template.format(index), index % 2) for template in templates for index in range(50)]
    for split in load_data(rows, splits=SPLIT_NAMES).splits.values():
        assert set(np.unique(split.ids % 50, return_counts=True)[1]) == {3}
        assert len(set(split.groups)) == len(split) / 3


@pytest.mark.parametrize(
    "inputs",
    [
        ["Good!", "bad", "good"],
        [create_smooth_image(seed) for seed in (0, 1, 0)],
        [torch.full((3, 2, 2), value) for value in (0.0, 1 / 255, 0.0)],
    ],
)
def test_in_memory_inputs_are_grouped(load_data, inputs):
    loaded_split = load_data([(content, 0) for content in inputs]).splits["test"]
    for split in loaded_split, assign_groups(Split.from_inputs(inputs, [0, 0, 0])):
        assert split.groups[0] == split.groups[2] != split.groups[1]


@pytest.mark.parametrize("size", [(64, 48), (601, 403)])
def test_holdout_splits_never_separate_image_copies(load_data, tmp_path, size):
    suffixes = ["a.png", "b.bmp", "c.jpg", "d.jpg", "e.jpeg"]
    for index in range(6):
        image = create_smooth_image(index, size)
        for suffix in suffixes:
            quality = 70 if suffix == "e.jpeg" else 90
            path = tmp_path / str(index % 2) / f"{index}{suffix}"
            save_image(image, path, quality=quality, compress_level=0)
    for split in load_data(tmp_path, splits=SPLIT_NAMES).splits.values():
        assert set(np.unique(split.ids // len(suffixes), return_counts=True)[1]) == {len(suffixes)}
        assert len(set(split.groups)) == len(split) / len(suffixes)


def test_distinct_images_with_similar_thumbnails_are_not_merged(load_data, tmp_path):
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(96, 160, (96, 96), dtype=np.uint8)) for _ in range(6)]
    images += [Image.new("L", (96, 96), level) for level in (10, 12)]
    images += [create_smooth_image(0, (256, 256)) for _ in range(2)]
    ImageDraw.Draw(images[-1]).rectangle((96, 96, 103, 103), "black")
    for index, image in enumerate(images):
        save_image(image, tmp_path / "a" / f"{index}.jpg", quality=90)
    assert len(set(load_data(tmp_path).splits["test"].groups)) == len(images)


@pytest.mark.parametrize("splits", [SPLIT_NAMES, ["test"]])
def test_overlap_note_counts_image_copies(load_data, tmp_path, splits):
    for index in range(6):
        save_image(create_smooth_image(index), tmp_path / f"train/{index % 2}/{index}.png")
    for index, name in (0, "copy.png"), (2, "copy.jpg"), (9, "new.jpg"):
        save_image(create_smooth_image(index), tmp_path / "test/0" / name)
    assert load_data(tmp_path, splits=splits).notes[0].startswith("2 test rows are also training")
