"""Decode image files to 8-bit RGB, with the orientation and transparency that viewers apply."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from robustify.errors import UsageError

MAX_PIXELS = 80_000_000
PIXEL_RANGE_TOLERANCE = 0.5 / 255
"""A value this far outside [0, 1] still rounds to a valid 8-bit level."""
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm"),
)
# Pillow detects the format from the content, and decodes some other formats in a subprocess.
_ALLOWED_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


@contextmanager
def open_image(source: Path | bytes, name: str) -> Iterator[Image.Image]:
    """Open an image without decoding it.

    Args:
        source: A file, or a file's content.
        name: The image's name in error messages.

    Yields:
        The lazily decoded image.

    Raises:
        UsageError: The image is missing, corrupt or larger than `MAX_PIXELS`.
    """
    size_message = f"{name} has over {MAX_PIXELS // 10**6} million pixels. Downscale it."
    try:
        file = BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(file, formats=_ALLOWED_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UsageError(size_message)
            yield image
    except UsageError:
        raise
    except Image.DecompressionBombError:
        raise UsageError(size_message) from None
    except FileNotFoundError:
        raise UsageError(
            f"{name} is missing. Paths in a table are relative to the table's directory."
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(
            f"{name} is corrupt or is not an image ({error}). Replace or remove it."
        ) from None


def read_image(source: Path | bytes, name: str) -> Image.Image:
    """Decode an image to 8-bit RGB. The arguments and errors are those of `open_image`."""
    with open_image(source, name) as image:
        return convert_to_rgb(image, name)


def convert_to_rgb(image: Image.Image, name: str) -> Image.Image:
    """Apply the EXIF orientation, reduce the bit depth to 8 and composite on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow's own conversion clips at 255 instead of rescaling.
        max_value = 1 if image.mode == "F" else 65535
        image = Image.fromarray(quantize_pixels(np.asarray(image) / max_value, name))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")


def quantize_pixels(pixels: np.ndarray, name: str) -> np.ndarray:
    """Convert floating-point pixels in [0, 1], of any shape, to `uint8`.

    Raises:
        UsageError: A value is NaN or outside [0, 1] by more than `PIXEL_RANGE_TOLERANCE`.
    """
    minimum, maximum = pixels.min(), pixels.max()
    if not (minimum >= -PIXEL_RANGE_TOLERANCE and maximum <= 1 + PIXEL_RANGE_TOLERANCE):
        raise UsageError(
            f"{name} has values from {minimum:.4g} to {maximum:.4g}, but pixels must lie in "
            "[0, 1]. Use 8-bit or 16-bit images, and move normalization into the model."
        )
    return np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
