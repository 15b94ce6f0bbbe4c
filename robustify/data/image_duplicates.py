"""Find image files with the same content, including re-encoded copies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageOps, ImageStat

from robustify.data.duplicates import compute_key, compute_pixel_key
from robustify.data.examples import Split
from robustify.data.images import convert_to_rgb, open_image

THUMBNAIL_SIZE = 8
SIGNATURE_DTYPE = np.dtype(
    [("key", "i8"), ("is_lossy", "?"), ("area", "i8"), ("thumbnail", "u1", THUMBNAIL_SIZE**2)]
)
NEIGHBOR_COUNT = 4
# In 8-bit levels.
MAX_THUMBNAIL_DIFFERENCE = 6
MAX_BLOCK_DIFFERENCE = 16
MAX_RELATIVE_ERROR = 0.2
"""The RMS luminance difference of two copies, relative to the luminance's standard deviation."""


def compute_image_signature(source: Path | bytes, name: str) -> bytes:
    """Decode an image and return one packed record of `SIGNATURE_DTYPE`.

    The arguments and errors are those of `open_image`.
    """
    size, resampling = (THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BILINEAR
    with open_image(source, name) as image:
        area, is_lossy = image.width * image.height, image.format in ("JPEG", "MPO", "WEBP")
        # A JPEG decodes faster at a reduced scale, but then only its bytes identify it exactly.
        if draft := image.draft("RGB", (128, 128)):
            key = compute_key(source if isinstance(source, bytes) else source.read_bytes())
            thumbnail = ImageOps.exif_transpose(image.resize(size, resampling, box=draft[1]))
        else:
            rgb_image = convert_to_rgb(image, name)
            key, thumbnail = compute_pixel_key(rgb_image), rgb_image.resize(size, resampling)
    luminance = np.asarray(thumbnail.convert("L")).ravel()
    return np.array((key, is_lossy, area, luminance), dtype=SIGNATURE_DTYPE).tobytes()


def merge_reencoded_images(splits: Sequence[Split], signatures: np.ndarray) -> list[Split]:
    """Give one group key to images that differ only by lossy compression.

    Thumbnails only propose candidates, because distinct images can have equal thumbnails.
    Each candidate pair is compared at full resolution.

    Args:
        splits: Splits of PIL images.
        signatures: The signatures of all their rows, concatenated, shape `(rows,)`.

    Returns:
        The splits with merged `groups`.
    """
    if not signatures["is_lossy"].any():
        return list(splits)
    from scipy.cluster.hierarchy import DisjointSet

    offsets = np.cumsum([0, *map(len, splits)])

    @lru_cache(NEIGHBOR_COUNT + 1)
    def load_image(index: int) -> Image.Image:
        split_index = int(np.searchsorted(offsets, index, side="right")) - 1
        return splits[split_index][index - offsets[split_index]].input

    keys = signatures["key"].tolist()
    groups = DisjointSet(keys)
    for first_index, second_index in _find_candidate_pairs(signatures):
        if not groups.connected(keys[first_index], keys[second_index]) and _is_reencoded_copy(
            load_image(first_index), load_image(second_index)
        ):
            groups.merge(keys[first_index], keys[second_index])
    merged_keys = np.array([groups[key] for key in keys], dtype=np.int64)
    return [
        replace(split, groups=split_keys)
        for split, split_keys in zip(splits, np.split(merged_keys, offsets[1:-1]), strict=True)
    ]


def _find_candidate_pairs(signatures: np.ndarray) -> list[tuple[int, int]]:
    """Return the index pairs with equal areas, similar thumbnails and at least one lossy image."""
    from scipy.spatial import KDTree

    _, indices = np.unique(signatures["key"], return_index=True)
    max_distance = MAX_THUMBNAIL_DIFFERENCE + 1
    points = np.column_stack(
        [signatures["area"][indices] * float(max_distance), signatures["thumbnail"][indices]]
    )
    distances, neighbors = KDTree(points).query(
        points, k=NEIGHBOR_COUNT + 1, p=np.inf, distance_upper_bound=max_distance
    )
    rows, columns = np.nonzero(np.isfinite(distances))
    pairs = np.sort(np.column_stack([indices[rows], indices[neighbors[rows, columns]]]), axis=1)
    is_candidate = (pairs[:, 0] != pairs[:, 1]) & signatures["is_lossy"][pairs].any(axis=1)
    return sorted(set(map(tuple, pairs[is_candidate].tolist())))


def _is_reencoded_copy(first_image: Image.Image, second_image: Image.Image) -> bool:
    if first_image.size != second_image.size:
        return False
    # Means of 8 x 8 blocks cancel compression noise but retain color changes and small objects.
    block_difference = ImageChops.difference(first_image.reduce(8), second_image.reduce(8))
    if np.asarray(block_difference).max() > MAX_BLOCK_DIFFERENCE:
        return False
    first_image, second_image = first_image.convert("L"), second_image.convert("L")
    rms_error = ImageStat.Stat(ImageChops.difference(first_image, second_image)).rms[0]
    return rms_error <= MAX_RELATIVE_ERROR * ImageStat.Stat(first_image).stddev[0]
