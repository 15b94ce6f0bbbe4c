"""Open a local path, a Hub data set or in-memory data as a set of lazily read splits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from robustify.data.columns import ColumnNames
from robustify.data.hub import LOGIN_HINT, is_access_error, split_revision
from robustify.data.in_memory import IN_MEMORY_SOURCE, convert_to_table
from robustify.data.location import UNSPLIT, find_splits, normalize_split_name, resolve_local_path
from robustify.data.tables import Table, convert_dataset, read_table
from robustify.errors import UsageError


@dataclass(frozen=True)
class DataSource:
    """The splits that a value of `data.path` provides."""

    name: str
    kind: Literal["local", "hub", "memory"]
    readers: dict[str, Callable[[], Table]]
    """For each split name, or for `UNSPLIT` alone, a function that reads its table."""


def open_source(
    path: str | Path | Iterable[Any], columns: ColumnNames, encoding: str | None, subset: str | None
) -> DataSource:
    """Find the splits of `path`. The arguments and errors are those of `load_corpus`."""
    if not isinstance(path, str | Path):
        reader = partial(convert_to_table, path, columns)
        return DataSource(IN_MEMORY_SOURCE, "memory", {UNSPLIT: reader})
    local_path = resolve_local_path(path)
    if local_path is None:
        return _open_hub_dataset(str(path), columns, subset)
    return DataSource(
        str(path),
        "local",
        {
            name: partial(read_table, files, columns, encoding)
            for name, files in find_splits(local_path).items()
        },
    )


def _open_hub_dataset(name: str, columns: ColumnNames, subset: str | None) -> DataSource:
    import datasets

    repository, revision = split_revision(name)
    try:
        dataset_splits = datasets.load_dataset(repository, subset, revision=revision)
    except Exception as error:  # network, name and format errors have no common base class
        remedy = (
            LOGIN_HINT
            if is_access_error(error)
            else "Check the name and revision; data.subset=NAME selects a configuration."
        )
        raise UsageError(
            f"data.path={name} is not a local path and did not load as a Hub data set. {remedy} "
            f"Cause: {' '.join(str(error).split())[:400]}"
        ) from error
    return DataSource(
        name,
        "hub",
        {
            normalize_split_name(str(split)): partial(
                convert_dataset, dataset, f"{name} ({split})", columns
            )
            for split, dataset in dataset_splits.items()
        },
    )
