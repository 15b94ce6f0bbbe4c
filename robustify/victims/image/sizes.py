"""Validation and inference of image sizes."""

from collections.abc import Sequence
from statistics import median_high

from robustify.data.examples import Corpus
from robustify.errors import UsageError
from robustify.validation import PositiveInt, validate_value
from robustify.victims.base import Victim

type ImageSize = int | Sequence[int]
"""A side length or `(height, width)`, in pixels."""

SIZE_SAMPLE_COUNT = 32
MEDIAN_SAMPLE_COUNT = 15


def parse_image_size(image_size: ImageSize) -> tuple[int, int]:
    """Return `image_size` as `(height, width)`.

    Raises:
        UsageError: `image_size` is neither a positive integer nor a pair of them.
    """
    annotation = PositiveInt | tuple[PositiveInt, PositiveInt]
    size = validate_value("victim.image_size", image_size, annotation)
    return size if isinstance(size, tuple) else (size, size)


def check_image_size(victim: Victim, image_size: ImageSize | None) -> None:
    """Raise `UsageError` if `image_size` is given and is not the input size of `victim`."""
    size = getattr(victim, "size", None)
    if image_size is not None and parse_image_size(image_size) != size:
        inputs = f"images of size {size}" if size else victim.modality
        raise UsageError(f"image_size={image_size}, but the model takes {inputs}. Omit image_size.")


def infer_image_size(corpus: Corpus | None) -> tuple[int, int]:
    """Return the common `(height, width)` of a sample of the test images.

    Raises:
        UsageError: There are no images, or their sizes differ.
    """
    split = corpus.splits["test"] if corpus and corpus.modality == "image" else None
    sample = split.sample(SIZE_SAMPLE_COUNT, 0) if split else ()
    sizes = {example.input.size for example in sample}
    if len(sizes) != 1:
        raise UsageError(
            "The model does not declare its input size, and the data has no single image size. "
            "Set victim.image_size=224 or [HEIGHT,WIDTH]; in Python, pass image_size= to as_victim."
        )
    width, height = sizes.pop()
    return height, width


def compute_median_side(corpus: Corpus) -> int:
    """Return the median length of the shorter side in a sample of the images."""
    split = corpus.splits.get("train") or next(iter(corpus.splits.values()))
    return median_high(min(example.input.size) for example in split.sample(MEDIAN_SAMPLE_COUNT, 0))
