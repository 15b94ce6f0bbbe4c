"""Read CSV, TSV, xlsx and JSON files as a stream of records. Data and lexicon files share this.

Cell types are never inferred, so texts such as `NA` and `007` are preserved.
"""

import codecs
import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO
from zipfile import BadZipFile

import charset_normalizer

from robustify.data.formatting import format_values
from robustify.errors import UsageError

type Record = tuple[int, list[Any]]
"""A line number (for JSON, an object number) and the cells: strings, JSON arrays or objects."""
type HeaderScorer = Callable[[Sequence[str]], int]
"""Counts the known column names in a row. A count of 2 identifies the header."""

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
_ENCODING_SAMPLE_BYTES = 1 << 20
_COMPLETE_LINES = re.compile(rb"(?:..)*(?:.\n|\n\0)", re.DOTALL)  # in any of `_ENCODINGS`
_HEADER_SEARCH_ROWS = 20
_JSON_HEADER_OBJECTS = 1000
_MAX_FIELD_SIZE = 1 << 27


def detect_encoding(path: Path) -> str:
    """Return the codec name of UTF-8, UTF-16, GB18030 or Windows-1252, from the first megabyte."""
    with path.open("rb") as file:
        sample = file.read(_ENCODING_SAMPLE_BYTES)
    if len(sample) == _ENCODING_SAMPLE_BYTES and (lines := _COMPLETE_LINES.match(sample)):
        sample = lines[0]
    # Valid UTF-8 takes precedence: the detector ranks misspelt and look-alike text as noise.
    with suppress(UnicodeDecodeError):
        if "\0" not in sample.decode():
            return "utf_8"
    # The default threshold rejects symbol-heavy text in every encoding.
    match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0).best()
    return match.encoding if match else "utf_8"


def read_records(path: Path, score_header: HeaderScorer, encoding: str) -> Iterator[Record]:
    """Read a table, skipping title rows and blank lines.

    Args:
        path: An xlsx or JSON file; any other suffix is read as delimited text.
        score_header: Identifies the header row, the delimiter and the worksheet.
        encoding: The codec of a text file.

    Yields:
        The header, then the data rows, padded to the header's length.

    Raises:
        UsageError: The file is empty, unreadable or malformed.
    """
    suffix = path.suffix.lower()
    try:
        if suffix == ".xlsx":
            yield from _read_workbook(path, score_header)
            return
        codec = codecs.lookup(encoding).name
        with path.open(encoding="utf-8-sig" if codec == "utf-8" else codec, newline="") as file:
            if "json" in suffix:
                yield from _read_json(file, path)
            else:
                yield from _read_delimited_file(file, path, score_header)
    except UnicodeError:
        raise UsageError(
            f"{path} is not valid {encoding} text. Save it as UTF-8 or, for a data file, "
            "set data.encoding."
        ) from None
    except (OSError, BadZipFile, LookupError, SyntaxError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None


def _iterate_csv_rows(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """Raise the process-wide CSV field limit only while a row is being parsed."""
    while True:
        previous_limit = csv.field_size_limit(_MAX_FIELD_SIZE)
        try:
            row = next(reader, None)
        finally:
            csv.field_size_limit(previous_limit)
        if row is None:
            return
        yield row


def _read_delimited_file(file: TextIO, path: Path, score_header: HeaderScorer) -> Iterator[Record]:
    first_lines = list(islice(file, _HEADER_SEARCH_ROWS))

    def score_delimiter(delimiter: str) -> int:
        rows = _iterate_csv_rows(csv.reader(first_lines, delimiter=delimiter))
        return max(map(score_header, rows), default=0)

    delimiter = max("\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|", key=score_delimiter)
    file.seek(0)
    is_unquoted = delimiter == "\t" and not _is_quoted(file)
    file.seek(0)
    # Leading spaces are part of a text, unless the header has one after every delimiter.
    header = max((line.split(delimiter) for line in first_lines), key=score_header, default=[])
    is_padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    reader = csv.reader(
        file,
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=is_padded,
        strict=True,
    )
    records = ((reader.line_num, row) for row in _iterate_csv_rows(reader))
    try:
        yield from _align_with_header(records, path, score_header)
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {reader.line_num}: a quotation mark on or above this line is "
            f'unbalanced ({error}). Quote the cell and write quotation marks inside it as "".'
        ) from None


def _is_quoted(tsv: TextIO) -> bool:
    """Return whether a TSV file uses CSV quoting, as spreadsheets do and most corpora do not."""
    try:
        rows = _iterate_csv_rows(csv.reader(tsv, delimiter="\t", strict=True))
        return not any("\t" in cell and "\n" in cell for cell in chain.from_iterable(rows))
    except csv.Error:
        return False


def _read_workbook(path: Path, score_header: HeaderScorer) -> Iterator[Record]:
    from openpyxl import load_workbook

    def iterate_rows(sheet: Any) -> Iterator[list[Any]]:
        sheet.reset_dimensions()  # some writers declare too small a range
        return (list(map(_convert_cell, row)) for row in sheet.values)

    with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
        sheets = [
            sheet
            for sheet in workbook.worksheets
            if any(
                score_header(row) > 1 for row in islice(iterate_rows(sheet), _HEADER_SEARCH_ROWS)
            )
        ]
        if len(sheets) > 1:
            raise UsageError(
                f"{path} has a header on several sheets: "
                f"{format_values([sheet.title for sheet in sheets])}. Save each as a separate file."
            )
        rows = iterate_rows((sheets or workbook.worksheets)[0])
        yield from _align_with_header(enumerate(rows, 1), path, score_header)


def _align_with_header(
    records: Iterable[Record], path: Path, score_header: HeaderScorer
) -> Iterator[Record]:
    """Yield the header, then the records below it with the header's length."""
    records = ((line_number, row) for line_number, row in records if row)
    first_records = list(islice(records, _HEADER_SEARCH_ROWS))
    if not first_records:
        raise UsageError(f"{path} is empty. Add a header and data rows.")
    scores = [min(2, score_header(row)) for _, row in first_records]
    header_index = scores.index(max(scores))
    line_number, header = first_records[header_index]
    while header and not header[-1].strip():
        header.pop()
    yield line_number, header
    for line_number, row in chain(first_records[header_index + 1 :], records):
        if any(cell.strip() for cell in row[len(header) :]):
            raise UsageError(
                f"{path}, line {line_number}: {len(row)} cells under a header of {len(header)}. "
                "Quote any cell that contains the delimiter, and name every column."
            )
        yield line_number, (row + [""] * len(header))[: len(header)]


def _read_json(file: TextIO, path: Path) -> Iterator[Record]:
    # An object may omit a key, such as the label, so the header is the union over many objects.
    objects = _iterate_json_objects(file, path)
    first_objects = list(islice(objects, _JSON_HEADER_OBJECTS))
    if not first_objects:
        raise UsageError(f"{path} is empty. Add one JSON object for each row.")
    header = list(dict.fromkeys(chain.from_iterable(first_objects)))
    yield 1, header
    for object_number, record in enumerate(chain(first_objects, objects), 1):
        yield object_number, [_convert_cell(record.get(key)) for key in header]


def _iterate_json_objects(file: TextIO, path: Path) -> Iterator[dict[str, Any]]:
    first_line = next(filter(None, map(str.strip, file)), "")
    is_json_lines = first_line.startswith("{") and first_line.endswith("}")
    file.seek(0)
    for index, chunk in enumerate(file if is_json_lines else [file.read()]):
        try:
            value = json.loads(chunk) if chunk.strip() else []
        except (json.JSONDecodeError, RecursionError) as error:
            line_number = index + 1 if is_json_lines else getattr(error, "lineno", 1)
            raise UsageError(f"{path}, line {line_number}: invalid JSON.") from None
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise UsageError(
                    f'{path} must contain objects such as {{"text": "...", "label": 1}}, '
                    "in one array or one on each line."
                )
            yield record


def _convert_cell(value: object) -> Any:
    if isinstance(value, list | dict):
        return value
    return "" if value is None or value != value else str(value)
