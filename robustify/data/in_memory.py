"""Convert in-memory data to a table."""

from collections.abc import Iterable
from io import BytesIO
from typing import Any

import pyarrow as pa
from PIL import Image

from robustify.data.columns import ColumnNames
from robustify.data.formatting import format_values
from robustify.data.images import quantize_pixels
from robustify.data.tables import Table, convert_dataset, create_record_batches, spool_batches
from robustify.data.total_rows import TotalRowDetector
from robustify.errors import UsageError

IN_MEMORY_SOURCE = "the data in memory"


def convert_to_table(data: Any, columns: ColumnNames) -> Table:
    """Convert in-memory data to a table.

    Args:
        data: A `datasets.Dataset`, a pandas DataFrame, or an iterable of (input, label). An input
            is a text, a pair of texts, a PIL image or a `(channels, height, width)` tensor.
        columns: The configured column names.

    Returns:
        The rows, with images encoded losslessly.

    Raises:
        UsageError: A row is malformed, or the rows have different input types.
    """
    if hasattr(data, "flatten_indices") and hasattr(data, "features"):
        return convert_dataset(data.flatten_indices(keep_in_memory=True), IN_MEMORY_SOURCE, columns)
    if hasattr(data, "iloc"):
        return _convert_dataframe(data, columns)
    try:
        cells = spool_batches(create_record_batches(map(_convert_row, data)), IN_MEMORY_SOURCE)
    except UsageError:
        raise
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UsageError(f"`data` must be (input, label) pairs of one type: {error}") from None
    is_image = pa.types.is_binary(cells.field(0).type)
    return Table(IN_MEMORY_SOURCE, "image" if is_image else "text", cells)


def _convert_dataframe(frame: Any, columns: ColumnNames) -> Table:
    layout = columns.find_layout(list(frame.columns), IN_MEMORY_SOURCE)
    strings = frame.iloc[:, [0, *layout.indices]].astype("string").fillna("")
    detector = TotalRowDetector()
    rows = (
        detector.record_row(row, first_cell) for first_cell, *row in strings.itertuples(index=False)
    )
    cells = spool_batches(create_record_batches(rows), IN_MEMORY_SOURCE)
    return Table(IN_MEMORY_SOURCE, layout.modality, cells, total_row_ids=detector.get_row_ids())


def _convert_row(row: Iterable[Any]) -> list[Any]:
    if not isinstance(row, tuple | list) or len(row) != 2:
        raise TypeError(f"got the row {str(row)[:60]}")
    content, label = row
    label = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(label, tuple | list):
        if len(label) != 1:
            raise UsageError(f"A row must have one label; got {format_values([label])}.")
        (label,) = label
    if isinstance(content, str | tuple | list):
        inputs: list[Any] = [content] if isinstance(content, str) else list(content)
        if len(inputs) not in (1, 2):
            raise UsageError(
                f"An input must be one text or two; got {len(inputs)}: {format_values(inputs)}."
            )
    else:
        inputs = [_encode_image(content)]
    return [*inputs, "" if label is None else str(label)]


def _encode_image(image: Any) -> bytes:
    if not isinstance(image, Image.Image):
        if not hasattr(image, "is_floating_point"):
            raise TypeError(f"an input must be a text, a PIL image or a tensor; got {type(image)}")
        import torch
        from torchvision.transforms.functional import to_pil_image

        if image.is_floating_point():
            pixels = image.detach().float().cpu().numpy()
            image = torch.from_numpy(quantize_pixels(pixels, "An image tensor in `data`"))
        image = to_pil_image(image)
    file = BytesIO()
    image.save(file, "TIFF" if image.mode in ("CMYK", "F", "YCbCr") else "PNG", compress_level=1)
    return file.getvalue()
