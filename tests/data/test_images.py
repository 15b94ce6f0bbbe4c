import io

import datasets
import numpy as np
import pytest
import torch
from PIL import Image

from robustify.data.examples import SPLIT_NAMES
from robustify.data.images import read_image
from robustify.data.location import guess_modality
from robustify.errors import UsageError


def encode_image(image, image_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def create_gray_png(level):
    return encode_image(Image.new("L", (4, 4), level))


def get_gray_levels(rows):
    return [(image.getpixel((0, 0))[0], label) for image, label in rows]


@pytest.mark.parametrize(
    ("mode", "pixel", "image_format", "options", "expected"),
    [
        ("L", 100, "PNG", {}, (100, 100, 100)),
        ("1", 1, "PNG", {}, (255, 255, 255)),
        ("RGBA", (0, 0, 0, 0), "PNG", {}, (255, 255, 255)),
        ("RGBA", (255, 0, 0, 128), "PNG", {}, (255, 127, 127)),
        ("LA", (0, 0), "PNG", {}, (255, 255, 255)),
        ("P", 0, "PNG", {"transparency": 0}, (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "JPEG", {}, (255, 0, 0)),
        ("I;16", 100 * 257, "PNG", {}, (100, 100, 100)),
        ("I;16B", 100 * 257, "TIFF", {}, (100, 100, 100)),
        ("F", 0.2, "TIFF", {}, (51, 51, 51)),
    ],
)
def test_color_modes_are_converted_to_rgb(mode, pixel, image_format, options, expected):
    image = read_image(
        encode_image(Image.new(mode, (8, 8), pixel), image_format, **options), "The image"
    )
    assert image.mode == "RGB"
    assert image.getpixel((0, 0)) == expected


def test_exif_orientation_is_applied():
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    exif = Image.Exif()
    exif[0x0112] = 6  # displayed rotated by 90 degrees clockwise
    image = read_image(encode_image(Image.fromarray(pixels), exif=exif), "The image")
    assert np.array_equal(image, np.rot90(pixels, -1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_rounding_error_in_pixels_is_accepted(read_rows, dtype):
    pixels = torch.tensor([[[-3e-8, 1 + 1.2e-7, 0.2]]], dtype=dtype, requires_grad=True)
    ((image, _),) = read_rows([(pixels, 0)])
    assert np.asarray(image)[0, :, 0].tolist() == [0, 255, 51]


@pytest.mark.parametrize("value", [-0.01, 1.01, 255, float("nan")])
def test_pixels_outside_unit_interval_are_rejected(load_data, value):
    with pytest.raises(UsageError, match=r"must lie in \[0, 1\]"):
        load_data([(torch.full((3, 2, 2), float(value)), 0)])


def test_class_directory_may_be_named_train(write_file, load_data, read_rows, tmp_path):
    write_file("car/test.png", create_gray_png(1))
    write_file("train/a.PNG", create_gray_png(2))
    write_file("train/notes.txt", "")
    write_file("train/._a.png", "")
    assert guess_modality(tmp_path) == "image"
    assert get_gray_levels(read_rows(tmp_path)) == [(1, "car"), (2, "train")]
    assert "1 files that are not images" in load_data(tmp_path).notes[0]


def test_split_directories_share_class_indices(write_file, load_data, tmp_path):
    for name in "train/cat", "train/dog", "val/cat", "test/dog":
        write_file(f"{name}/a.png", create_gray_png(0))
    corpus = load_data(tmp_path, splits=SPLIT_NAMES)
    labels = {name: split.labels.tolist() for name, split in corpus.splits.items()}
    assert labels == {"train": [0, 1], "validation": [0], "test": [1]}


def test_split_directories_are_not_classes(write_file, read_rows, tmp_path):
    write_file("train/a.png", create_gray_png(1))
    write_file("test/a.png", create_gray_png(2))
    with pytest.raises(UsageError, match="no row with both"):
        read_rows(tmp_path)
    write_file("test/metadata.csv", "file_name,label\na.png,cat\n")
    assert get_gray_levels(read_rows(tmp_path)) == [(2, "cat")]


def test_manifest_paths_are_relative_to_its_directory(write_file, read_rows, tmp_path):
    write_file("images/a.png", create_gray_png(1))
    write_file("images/b.png", create_gray_png(2))
    path = write_file("labels.csv", "file,label\nimages/b.png,7\nimages\\a.png,3\n")
    assert (
        get_gray_levels(read_rows(path))
        == get_gray_levels(read_rows(tmp_path))
        == [(2, "7"), (1, "3")]
    )
    write_file("labels.csv", "file,label\nimages/c.png,7\n")
    with pytest.raises(UsageError, match=r"c\.png' is missing"):
        read_rows(path)


def test_parquet_from_datasets_keeps_declared_classes(load_data, read_rows, tmp_path):
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=["dog", "cat", "ant"])}
    columns = {
        "img": [{"bytes": create_gray_png(level), "path": None} for level in (5, 6, 7)],
        "label": [1, 0, -1],
    }
    path = tmp_path / "a.parquet"
    datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet(path)
    assert guess_modality(path) == "image"
    assert load_data(path).classes == ("dog", "cat", "ant")
    assert get_gray_levels(read_rows(path)) == [(5, "cat"), (6, "dog")]


def test_corrupt_file_is_named_in_error(write_file, load_data, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), dtype=np.uint8)
    write_file("cat/truncated.png", encode_image(Image.fromarray(noise))[:2000])
    with pytest.raises(UsageError, match=r"truncated\.png' is corrupt"):
        load_data(tmp_path)
    write_file("cat/page.jpg", "<html>")
    with pytest.raises(UsageError, match=r"page\.jpg' is corrupt"):
        load_data(tmp_path)


@pytest.mark.parametrize("side_length", [9000, 60_000])
def test_oversized_image_is_rejected_from_header(write_file, load_data, tmp_path, side_length):
    write_file("cat/huge.pgm", f"P5 {side_length} {side_length} 255\n")
    with pytest.raises(UsageError, match=r"huge\.pgm.*million pixels"):
        load_data(tmp_path)


def test_fingerprint_changes_when_image_file_is_replaced(tmp_path, load_data):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (4, 4)).save(tmp_path / name / "1.png")
    original_fingerprint = load_data(tmp_path).fingerprint
    assert load_data(tmp_path).fingerprint == original_fingerprint
    Image.new("RGB", (40, 40), "red").save(tmp_path / "cat/1.png")
    assert load_data(tmp_path).fingerprint != original_fingerprint
