"""Convert each type of data source to a memory-mapped Arrow table."""

import json
import mmap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robustify.data.columns import ColumnNames
from robustify.data.examples import Modality
from robustify.data.formatting import format_values
from robustify.data.images import IMAGE_SUFFIXES
from robustify.data.location import list_entries
from robustify.data.records import detect_encoding, read_records
from robustify.data.total_rows import TotalRowDetector
from robustify.errors import UsageError

BATCH_SIZE = 256


@dataclass(frozen=True)
class Table:
    """The input and label columns of one split."""

    source: str
    """The table's name in messages."""
    modality: Modality
    cells: pa.Table
    """One or two input columns, followed by the label column."""
    classes: tuple[str, ...] = ()
    """The class names that integer labels index, if the source declares them."""
    directory: Path = Path()
    """The base directory of relative image paths."""
    notes: tuple[str, ...] = ()
    total_row_ids: frozenset[int] = frozenset()
    """The rows that hold a spreadsheet's totals instead of an example."""


def read_table(paths: Sequence[Path], columns: ColumnNames, encoding: str | None) -> Table:
    """Read one split from disk.

    Args:
        paths: One file, the shards of one split, or one directory of class directories.
        columns: The configured column names.
        encoding: The codec of text files; None detects it.

    Returns:
        The input and label columns of all `paths`.

    Raises:
        UsageError: A file is unreadable or malformed, or lacks a required column.
    """
    if paths[0].is_dir():
        return _read_class_directories(paths[0])
    if paths[0].suffix.lower() == ".parquet":
        return _read_parquet(paths, columns)
    return _read_record_files(paths, columns, encoding)


def convert_dataset(dataset: Any, source: str, columns: ColumnNames) -> Table:
    """Wrap a `datasets.Dataset`, which is already memory-mapped, as the table named `source`."""
    layout = columns.find_layout(dataset.column_names, source)
    column_names = [dataset.column_names[index] for index in layout.indices]
    classes = getattr(dataset.features[column_names[-1]], "names", ())
    return Table(source, layout.modality, dataset.data.table.select(column_names), tuple(classes))


def create_record_batches(rows: Iterator[list[Any]]) -> Iterator[pa.RecordBatch]:
    """Convert `rows` to Arrow batches whose columns are named by index."""
    for batch in batched(rows, BATCH_SIZE, strict=False):
        columns = zip(*batch, strict=True)
        yield pa.record_batch({str(index): cells for index, cells in enumerate(columns)})


def spool_batches(
    batches: Iterable[pa.RecordBatch], source: str, content_name: str = "rows"
) -> pa.Table:
    """Write `batches` to an unnamed temporary file and map it, so that no cleanup is needed.

    Raises:
        UsageError: `source` contains no `content_name`, or contains a lone surrogate.
    """
    batches = iter(batches)
    try:
        first_batch = next(batches, None)
        if first_batch is None:
            raise UsageError(f"{source} contains no {content_name}. Check data.path.")
        with TemporaryFile() as file:
            with pa.ipc.new_stream(file, first_batch.schema) as writer:
                for batch in chain([first_batch], batches):
                    writer.write_batch(batch)
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except UnicodeEncodeError as error:
        raise UsageError(
            f"{source} contains an invalid Unicode character in {error.object[:40]!r}. Remove it."
        ) from None
    return pa.ipc.open_stream(pa.py_buffer(mapping)).read_all()


def _read_record_files(paths: Sequence[Path], columns: ColumnNames, encoding: str | None) -> Table:
    modalities, notes, detector = [], [], TotalRowDetector()

    def iterate_rows() -> Iterator[list[str]]:
        for shard in paths:
            codec = encoding or detect_encoding(shard)
            if not encoding and not codec.startswith("utf") and shard.suffix.lower() != ".xlsx":
                notes.append(f"{shard}: read as {codec}. If that is incorrect, set data.encoding.")
            records = read_records(shard, columns.count_known_names, codec)
            layout = columns.find_layout(next(records)[1], str(shard))
            modalities.append(layout.modality)
            for row_number, (_, cells) in enumerate(records, 1):
                row = [cells[index] for index in layout.indices]
                if nested_values := [cell for cell in row if not isinstance(cell, str)]:
                    raise UsageError(
                        f"{shard}, data row {row_number}: {format_values(nested_values)} is not "
                        "one text or label. Replace it with a string or a number."
                    )
                yield detector.record_row(row, first_cell=str(cells[0]))

    cells = spool_batches(create_record_batches(iterate_rows()), str(paths[0]))
    return Table(
        str(paths[0]),
        modalities[0],
        cells,
        directory=paths[0].parent,
        notes=tuple(notes),
        total_row_ids=detector.get_row_ids(),
    )


def _read_parquet(paths: Sequence[Path], columns: ColumnNames) -> Table:
    source = str(paths[0])
    try:
        schema = pq.read_schema(paths[0])
        layout = columns.find_layout(schema.names, source)
        column_names = [schema.names[index] for index in layout.indices]
        files = (pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) for path in paths)
        batches = (
            batch for file in files for batch in file.iter_batches(BATCH_SIZE, None, column_names)
        )
        cells = spool_batches((batch.select(column_names) for batch in batches), source)
    except (pa.ArrowException, OSError, KeyError) as error:
        raise UsageError(f"{source} cannot be read as parquet: {error}") from None
    dataset_info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    classes = dataset_info.get("features", {}).get(column_names[-1], {}).get("names", ())
    return Table(source, layout.modality, cells, tuple(classes), paths[0].parent)


def _read_class_directories(root: Path) -> Table:
    skipped_files: list[str] = []

    def iterate_files(directory: Path) -> Iterator[Path]:
        for entry in list_entries(directory):
            yield from iterate_files(entry) if entry.is_dir() else [entry.relative_to(root)]

    def iterate_rows() -> Iterator[list[str]]:
        for file in iterate_files(root):
            if file.suffix.lower() in IMAGE_SUFFIXES:
                yield [str(file), file.parts[0] if len(file.parts) > 1 else ""]
            else:
                skipped_files.append(str(file))

    batches = create_record_batches(iterate_rows())
    cells = spool_batches(batches, str(root), content_name="images in class directories")
    note = (
        f"{root}: skipped {len(skipped_files)} files that are not images: "
        f"{format_values(skipped_files, 3)}."
    )
    return Table(str(root), "image", cells, directory=root, notes=(note,) if skipped_files else ())
