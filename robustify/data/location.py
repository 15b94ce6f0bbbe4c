"""Resolve `data.path` to files. This module imports no slow dependency, so it fails fast."""

import os
import re
from pathlib import Path

from robustify.data.columns import ColumnNames
from robustify.data.examples import Modality
from robustify.data.formatting import format_values
from robustify.data.hub import split_revision
from robustify.data.records import detect_encoding, read_records
from robustify.errors import UsageError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet")
UNSPLIT = "whole"
"""The split name of a source that has no splits."""

_SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_IGNORED_PREFIXES = (".", "~$", "__MACOSX")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_SHARD_SUFFIX = re.compile(r"-(\d+)-of-(\d+).*")


def normalize_split_name(name: str) -> str:
    """Map aliases such as `dev` to `train`, `validation` or `test`; return others unchanged."""
    return _SPLIT_ALIASES.get(name.lower(), name)


def resolve_local_path(path: str | Path) -> Path | None:
    """Return the existing file or directory, or None for a Hub name (`owner/name[@revision]`).

    Raises:
        UsageError: `path` does not exist and is not a Hub name.
    """
    local_path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on "~name")
    if str(path) and local_path.exists():
        return local_path
    repository, _ = split_revision(str(path))
    has_file_suffix = local_path.suffix.lower() in (*TABLE_SUFFIXES, ".txt")
    if _HUB_NAME.fullmatch(repository) and not (
        has_file_suffix or Path(repository).parent.exists()
    ):
        return None
    raise UsageError(
        f"There is no file or directory {local_path.absolute()}. "
        "Check data.path; a Hub data set is written owner/name or owner/name@revision."
    )


def list_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, except hidden, lock and archive metadata files."""
    return sorted(
        entry for entry in directory.iterdir() if not entry.name.startswith(_IGNORED_PREFIXES)
    )


def find_splits(path: Path) -> dict[str, list[Path]]:
    """Map each split name to its table, its shards or its directory of class directories.

    Raises:
        UsageError: `path` has an unsupported type or layout.
    """
    if not path.is_dir():
        if path.suffix.lower() not in (*TABLE_SUFFIXES, ".txt"):
            raise UsageError(
                f"data.path={path} has an unsupported file type. "
                f"Use one of {', '.join(TABLE_SUFFIXES)}."
            )
        return {UNSPLIT: [path]}
    entries = list_entries(path)
    tables = [entry for entry in entries if entry.suffix.lower() in TABLE_SUFFIXES]
    directories = [entry for entry in entries if entry.is_dir()]
    if splits := _group_by_split(tables):
        return splits
    manifests = list(filter(_is_image_manifest, tables))
    if len(manifests) == 1 or (len(tables) == 1 and len(directories) < 2):
        return {UNSPLIT: manifests or tables}
    # A class may be named "train", but then it has no subdirectories, and other classes exist.
    splits = _group_by_split(directories)
    nested_count = sum(any(map(Path.is_dir, list_entries(root))) for (root,) in splits.values())
    if splits and (len(splits) == len(directories) or nested_count > 1):
        return {name: [_find_image_source(root)] for name, (root,) in splits.items()}
    if directories and not nested_count and (len(directories) > 1 or not tables):
        return {UNSPLIT: [path]}
    raise UsageError(
        f"{path} contains {format_values([entry.name for entry in entries])}: neither train, "
        "validation and test splits nor one image directory for each class. "
        "Set data.path to one of these entries."
    )


def guess_modality(
    path: str | Path, text_column: str | None = None, image_column: str | None = None
) -> Modality | None:
    """Infer the modality of a data source from its layout or header.

    Args:
        path: The value of `data.path`.
        text_column: The value of `data.text_column`.
        image_column: The value of `data.image_column`.

    Returns:
        The modality, or None if the data must be loaded to determine it.

    Raises:
        UsageError: `path` does not exist, or has an unsupported type or layout.
    """
    local_path = resolve_local_path(path)
    if local_path is None:
        return None
    source = next(iter(find_splits(local_path).values()))[0]
    if source.is_dir():
        return "image"
    columns = ColumnNames(text=text_column, image=image_column)
    try:
        if source.suffix.lower() == ".parquet":
            from pyarrow.parquet import read_schema

            return columns.infer_modality(read_schema(source).names)
        _, header = next(read_records(source, columns.count_known_names, detect_encoding(source)))
        return columns.infer_modality(header)
    except ValueError, OSError:  # `load_corpus` reports the error
        return None


def _find_image_source(directory: Path) -> Path:
    return next(filter(_is_image_manifest, list_entries(directory)), directory)


def _is_image_manifest(file: Path) -> bool:
    return file.stem.lower() in ("labels", "metadata") and file.suffix.lower() in TABLE_SUFFIXES


def _group_by_split(entries: list[Path]) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for entry in entries:
        if name := _SPLIT_ALIASES.get(_SHARD_SUFFIX.sub("", entry.stem).lower()):
            splits.setdefault(name, []).append(entry)
    for name, files in splits.items():
        file_names = format_values([file.name for file in files])
        shards = [shard for file in files if (shard := _SHARD_SUFFIX.search(file.stem))]
        if len(files) > 1 and len(shards) < len(files):
            raise UsageError(
                f"{files[0].parent} has several {name} splits: {file_names}. Remove all but one."
            )
        shard_numbers = {shard[1] for shard in shards}
        if len({len(shards), len(shard_numbers), *(int(shard[2]) for shard in shards)}) > 1:
            raise UsageError(
                f"The {name} split of {files[0].parent} needs each shard once, but has "
                f"{file_names}. Add or remove files, or set data.path to one file."
            )
    return splits
