"""Validate a table's rows and index the usable ones, without keeping their inputs in memory."""

from array import array
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from os import process_cpu_count
from pathlib import Path
from typing import Any

import numpy as np

from robustify.data.duplicates import compute_key, compute_text_key
from robustify.data.examples import Split, Text, get_sides
from robustify.data.formatting import format_values
from robustify.data.image_duplicates import (
    SIGNATURE_DTYPE,
    compute_image_signature,
    merge_reencoded_images,
)
from robustify.data.images import open_image, read_image
from robustify.data.labels import LabelEncoder
from robustify.data.tables import BATCH_SIZE, Table
from robustify.errors import UsageError

MAX_CHARACTERS = 100_000
MAX_DECODING_THREADS = 4


@dataclass(frozen=True)
class ScannedTable:
    """A table and the index of its usable rows. Arrays have shape `(len(split),)`."""

    table: Table
    split: Split
    """Its labels are the provisional codes of a `LabelEncoder`."""
    notes: tuple[str, ...]
    digest: bytes
    """A hash of all inputs, without normalization."""
    sort_keys: np.ndarray
    """A hash of each input, for `create_holdout_splits`."""
    image_signatures: np.ndarray | None = None


def scan_table(table: Table, encoder: LabelEncoder) -> ScannedTable:
    """Validate `table`, encode its labels with `encoder` and group its duplicate rows.

    Raises:
        UsageError: An input is too large, unreadable or of an unsupported type.
    """
    encoder.declare_classes(table.classes)
    row_ids, codes = array("q"), array("q")
    skipped_counts: Counter[str] = Counter()
    digest = blake2b()
    for row_id, (*inputs, label) in enumerate(_iterate_rows(table)):
        if row_id in table.total_row_ids:
            skipped_counts["total"] += 1
        elif not _has_input(table, inputs, row_id):
            skipped_counts["empty"] += 1
        elif (code := encoder.encode_label(label, table.classes)) is None:
            skipped_counts["unlabelled"] += 1
        else:
            row_ids.append(row_id)
            codes.append(code)
            digest.update(_serialize_input(table, inputs, row_id))
    fetch = partial(_fetch_input, table, table.cells.columns[:-1])
    split = Split(np.array(row_ids), np.array(codes), fetch)
    split = split.select(np.flatnonzero(~encoder.compute_missing_mask(split.labels)))
    skipped_counts += Counter(unlabelled=len(row_ids) - len(split))
    notes = table.notes + tuple(
        f"{table.source}: skipped {row_count} {reason} of {len(table.cells)} rows."
        for reason, row_count in skipped_counts.items()
    )
    if table.modality == "image":
        signatures = _compute_image_signatures(table, split.ids)
        groups = sort_keys = signatures["key"]
    else:
        signatures = None
        groups, sort_keys = _compute_text_keys(table, split.ids)
    split = replace(split, groups=groups)
    return ScannedTable(table, split, notes, digest.digest(), sort_keys, signatures)


def merge_image_groups(scans: dict[str, ScannedTable]) -> dict[str, ScannedTable]:
    """Merge the groups of re-encoded images, within and across `scans`. Text is unchanged."""
    signatures = [
        scan.image_signatures for scan in scans.values() if scan.image_signatures is not None
    ]
    if len(signatures) < len(scans):
        return scans
    splits = [scan.split for scan in scans.values()]
    merged_splits = merge_reencoded_images(splits, np.concatenate(signatures))
    return {
        name: replace(scan, split=split)
        for (name, scan), split in zip(scans.items(), merged_splits, strict=True)
    }


def _iterate_rows(table: Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.cells.to_batches(max_chunksize=BATCH_SIZE):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _iterate_inputs(table: Table, row_ids: np.ndarray) -> Iterator[tuple[int, list[Any]]]:
    is_selected = np.zeros(len(table.cells), dtype=bool)
    is_selected[row_ids] = True
    for row_id, (*inputs, _) in enumerate(_iterate_rows(table)):
        if is_selected[row_id]:
            yield row_id, inputs


def _compute_text_keys(table: Table, row_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the group keys and the sort keys of the rows with `row_ids`."""
    groups, sort_keys = array("q"), array("q")
    for _, inputs in _iterate_inputs(table, row_ids):
        text = _convert_to_text(inputs)
        groups.append(compute_text_key(text))
        # Separate from the group key, so that a change to grouping does not reshuffle all splits.
        normalized_text = "\n".join(" ".join(side.casefold().split()) for side in get_sides(text))
        sort_keys.append(compute_key(normalized_text.strip().encode()))
    return np.array(groups), np.array(sort_keys)


def _compute_image_signatures(table: Table, row_ids: np.ndarray) -> np.ndarray:
    sources = (
        _resolve_image(table, inputs[0], row_id)
        for row_id, inputs in _iterate_inputs(table, row_ids)
    )
    records = bytearray()
    with ThreadPoolExecutor(min(MAX_DECODING_THREADS, process_cpu_count() or 1)) as executor:
        for record in executor.map(
            lambda source: compute_image_signature(*source), sources, buffersize=BATCH_SIZE
        ):
            records += record
    return np.frombuffer(records, dtype=SIGNATURE_DTYPE)


def _has_input(table: Table, inputs: list[Any], row_id: int) -> bool:
    """Return whether the input is not empty; raise `UsageError` if it is invalid."""
    if table.modality == "image":
        if not inputs[0]:
            return False
        with open_image(*_resolve_image(table, inputs[0], row_id)):
            return True
    sides = get_sides(_convert_to_text(inputs))
    if (length := sum(map(len, sides))) > MAX_CHARACTERS:
        raise UsageError(
            f"{table.source}, data row {row_id + 1}: a text of {length:,} characters exceeds the "
            f"limit of {MAX_CHARACTERS:,}. Shorten it, or look for an unclosed quotation mark."
        )
    return any(map(str.strip, sides))


def _serialize_input(table: Table, inputs: list[Any], row_id: int) -> bytes:
    """Return bytes that change with the input; for a file, its path, size and modification time."""
    if table.modality == "text":
        return repr(inputs).encode()
    source, _ = _resolve_image(table, inputs[0], row_id)
    if isinstance(source, bytes):
        return source
    file_status = source.stat()
    return repr((source, file_status.st_size, file_status.st_mtime_ns)).encode()


def _fetch_input(table: Table, input_columns: list[Any], row_id: int) -> Any:
    inputs = [column[row_id].as_py() for column in input_columns]
    if table.modality == "text":
        return _convert_to_text(inputs)
    return read_image(*_resolve_image(table, inputs[0], row_id))


def _convert_to_text(inputs: list[Any]) -> Text:
    if invalid_cells := [cell for cell in inputs if not isinstance(cell, str | None)]:
        raise UsageError(
            f"The text column contains {format_values(invalid_cells)}, which is not text. "
            "Select the correct column with data.text_column=NAME."
        )
    return (inputs[0] or "", inputs[1] or "") if len(inputs) == 2 else inputs[0] or ""


def _resolve_image(table: Table, cell: Any, row_id: int) -> tuple[Path | bytes, str]:
    """Return an image's bytes or path, and its name in error messages."""
    if isinstance(cell, dict):  # the `datasets.Image` feature
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return cell, f"The image in data row {row_id + 1} of {table.source}"
    path = table.directory / str(cell).strip().replace("\\", "/")
    return path, f"The image {str(path)[:300]!r}"
