"""Load a user's data as a corpus."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from robustify.data.columns import ColumnNames
from robustify.data.examples import Corpus, Split, get_sides
from robustify.data.formatting import format_values
from robustify.data.labels import LabelEncoder, LabelMap
from robustify.data.language import detect_language
from robustify.data.location import UNSPLIT, normalize_split_name
from robustify.data.scanning import ScannedTable, merge_image_groups, scan_table
from robustify.data.sources import DataSource, open_source
from robustify.data.splitting import create_holdout_splits
from robustify.errors import UsageError
from robustify.validation import PositiveFraction, validate_value

type SplitNames = Annotated[tuple[Literal["train", "validation", "test"], ...], Field(min_length=1)]

LANGUAGE_SAMPLE_SIZE = 500
MAX_OVERLAP_IMAGES = 20_000
"""An evaluation does not decode a larger training split only to report its overlap."""


@dataclass(frozen=True)
class _LoadedSplits:
    scans: dict[str, ScannedTable]
    splits: dict[str, Split]
    classes: tuple[str, ...]
    notes: list[str]


def load_corpus(
    *,
    path: str | Path | Iterable[Any],
    seed: int,
    splits: Sequence[str] = ("test",),
    text_column: str | None = None,
    text_pair_column: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    label_map: LabelMap = None,
    encoding: str | None = None,
    language: str | None = None,
    subset: str | None = None,
    test_split: str | None = None,
    validation_share: float = 0.1,
    test_share: float = 0.1,
) -> Corpus:
    """Load labelled texts or images.

    Args:
        path: A file, a directory, a Hub data set (`owner/name` or `owner/name@revision`), a
            `datasets.Dataset`, a DataFrame, or an iterable of (input, label).
        seed: The seed of the held-out splits.
        splits: The splits to return, among `train`, `validation` and `test`. With `test` alone,
            a source without splits is all test data. Otherwise, the splits that the source lacks
            are held out from its training rows.
        text_column: The text column. For each column, None selects it by conventional name.
        text_pair_column: The column of a pair's second text.
        image_column: The image column.
        label_column: The label column.
        label_map: Renames labels: a mapping, or `"OLD:NEW,OLD:NEW"`.
        encoding: The codec of text files; None detects it.
        language: `zh`, `en` or `other`; None detects it.
        subset: The configuration of a Hub data set.
        test_split: The source's split to use as `test`.
        validation_share: The fraction to hold out if the source has no validation split.
        test_share: The fraction to hold out if the source has no test split.

    Returns:
        The corpus. Duplicate rows share a key in `Split.groups`, also across splits.

    Raises:
        UsageError: A parameter is invalid, or the data is missing or malformed.
    """
    split_names = validate_value("splits", splits, SplitNames)
    fractions = {
        "test": validate_value("data.test_share", test_share, PositiveFraction),
        "validation": validate_value("data.validation_share", validation_share, PositiveFraction),
    }
    columns = ColumnNames(text_column, text_pair_column, image_column, label_column)
    source = open_source(path, columns, encoding, subset)
    if set(split_names) == {"test"}:
        loaded_splits = _load_test_split(source, label_map, test_split)
    else:
        loaded_splits = _load_all_splits(source, label_map, test_split, fractions, seed)
    main_name = "train" if "train" in loaded_splits.splits else "test"
    modality = loaded_splits.scans[main_name].table.modality
    if modality == "text" and language is None:
        sample = loaded_splits.splits[main_name].sample(LANGUAGE_SAMPLE_SIZE, seed=0)
        language = detect_language(side for example in sample for side in get_sides(example.input))
    return Corpus(
        source.name,
        modality,
        {name: split for name, split in loaded_splits.splits.items() if name in split_names},
        loaded_splits.classes,
        language,
        tuple(loaded_splits.notes),
        _compute_fingerprint(loaded_splits),
    )


class _SplitReader:
    """Reads a source's splits under the names that the corpus uses, each at most once."""

    def __init__(self, source: DataSource, label_map: LabelMap) -> None:
        self.source = source
        self.pending_readers = dict(source.readers)
        self.encoder = LabelEncoder(label_map)
        self.scans: dict[str, ScannedTable] = {}
        self.notes: list[str] = []

    def read_split(self, source_name: str, corpus_name: str) -> None:
        if source_name in self.pending_readers:
            self.scans[corpus_name] = scan_table(
                self.pending_readers.pop(source_name)(), self.encoder
            )
            self.notes.extend(self.scans[corpus_name].notes)

    def read_test_split(self, test_split: str | None) -> None:
        source_name = normalize_split_name(test_split or "test")
        if test_split is not None and source_name not in self.pending_readers:
            raise UsageError(
                f"data.test_split={test_split} is not in {self.source.name}, "
                f"which has {self._format_split_names()}."
            )
        self.read_split(source_name, "test")
        # Benchmarks such as GLUE withhold their test labels, and are evaluated on validation.
        test_scan = self.scans.get("test")
        is_withheld = not test_scan.split if test_scan else self.source.kind == "hub"
        if is_withheld and test_split is None and "validation" in self.pending_readers:
            self.read_split("validation", "test")
            self.notes.append(
                f"{self.source.name} has no labelled test rows, "
                "so its validation split is the test split."
            )

    def require_split(self, name: str, remedy: str) -> None:
        if name not in self.scans:
            raise UsageError(
                f"{self.source.name} has no {name} split, only {self._format_split_names()}. "
                + remedy
            )

    def finalize_splits(self) -> _LoadedSplits:
        for name, scan in self.scans.items():
            if not scan.split:
                raise UsageError(
                    f"{scan.table.source} has no row with both an input and a label, so it cannot "
                    f"be the {name} split. Check its columns, or choose other data."
                )
        layouts = {
            name: (scan.table.modality, scan.table.cells.num_columns)
            for name, scan in self.scans.items()
        }
        if len(set(layouts.values())) > 1:
            raise UsageError(
                f"The splits of {self.source.name} differ in modality or column count: {layouts}. "
                "Use the same columns in every split."
            )
        scans = merge_image_groups(self.scans)
        splits = {name: scan.split for name, scan in scans.items()}
        return _LoadedSplits(scans, *self.encoder.finalize_classes(splits), self.notes)

    def _format_split_names(self) -> str:
        readers = self.source.readers
        return "no splits" if UNSPLIT in readers else format_values(list(readers))


def _load_test_split(
    source: DataSource, label_map: LabelMap, test_split: str | None
) -> _LoadedSplits:
    reader = _SplitReader(source, label_map)
    reader.read_test_split(test_split)
    reader.read_split(UNSPLIT, "test")
    reader.require_split("test", "Set data.path to one file, or set data.test_split=NAME.")
    loaded_splits = reader.finalize_splits()
    if source.kind == "local" and "train" in reader.pending_readers:
        with suppress(UsageError):  # an invalid training split must not prevent an evaluation
            table = reader.pending_readers["train"]()
            if table.modality == "text" or len(table.cells) <= MAX_OVERLAP_IMAGES:
                scans = loaded_splits.scans | {"train": scan_table(table, LabelEncoder(label_map))}
                loaded_splits.notes.extend(_describe_overlap(merge_image_groups(scans)))
    return loaded_splits


def _load_all_splits(
    source: DataSource,
    label_map: LabelMap,
    test_split: str | None,
    fractions: dict[str, float],
    seed: int,
) -> _LoadedSplits:
    reader = _SplitReader(source, label_map)
    reader.read_split(UNSPLIT, "train")
    reader.read_test_split(test_split)
    reader.read_split("train", "train")
    reader.read_split("validation", "validation")
    reader.require_split("train", "Set data.path to one file.")
    loaded_splits = reader.finalize_splits()
    _validate_training_classes(loaded_splits, source.name)
    loaded_splits.notes.extend(
        _describe_overlap(loaded_splits.scans) + _describe_singleton_classes(loaded_splits)
    )
    fractions = {
        name: value for name, value in fractions.items() if name not in loaded_splits.splits
    }
    if sum(fractions.values()) >= 1:
        settings = " + ".join(f"data.{name}_share={value}" for name, value in fractions.items())
        raise UsageError(f"{settings} leaves no training rows. Hold out a total below 1.")
    if fractions:
        sort_keys = loaded_splits.scans["train"].sort_keys
        loaded_splits.splits.update(
            create_holdout_splits(loaded_splits.splits["train"], sort_keys, fractions, seed)
        )
        sizes = " and ".join(f"{len(loaded_splits.splits[name])} {name}" for name in fractions)
        loaded_splits.notes.append(
            f"Held out {sizes} rows from the training rows, with seed {seed}."
        )
    return loaded_splits


def _validate_training_classes(loaded_splits: _LoadedSplits, source_name: str) -> None:
    train_labels = np.unique(loaded_splits.splits["train"].labels)
    for name, split in loaded_splits.splits.items():
        if unknown_labels := [
            loaded_splits.classes[label] for label in np.setdiff1d(split.labels, train_labels)
        ]:
            raise UsageError(
                f"The {name} split of {source_name} has labels that no training row has: "
                f"{format_values(unknown_labels)}. Correct them, or rename them with "
                "data.label_map."
            )
    if len(train_labels) < 2:
        raise UsageError(
            f"Every training row of {source_name} is labelled "
            f"{format_values([loaded_splits.classes[train_labels[0]]])}. "
            "Training requires at least two classes."
        )


def _describe_overlap(scans: dict[str, ScannedTable]) -> list[str]:
    groups = {name: np.asarray(scan.split.groups) for name, scan in scans.items()}
    return [
        f"{overlap_count} {name} rows are also training rows, or near-duplicates of them, "
        "which inflates the metrics."
        for name, keys in groups.items()
        if name != "train" and (overlap_count := np.isin(keys, groups["train"]).sum())
    ]


def _describe_singleton_classes(loaded_splits: _LoadedSplits) -> list[str]:
    row_counts = np.bincount(loaded_splits.splits["train"].labels)
    names = [loaded_splits.classes[label] for label in np.flatnonzero(row_counts == 1)]
    note = f"Labels on only one training row, possibly by mistake: {format_values(names)}."
    return [note] if names else []


def _compute_fingerprint(loaded_splits: _LoadedSplits) -> str:
    parts = [
        repr(loaded_splits.classes).encode(),
        *(scan.digest for scan in loaded_splits.scans.values()),
    ]
    parts += [
        split.ids.tobytes() + split.labels.tobytes() for split in loaded_splits.splits.values()
    ]
    return sha256(b"".join(parts)).hexdigest()
