"""Encode the labels of a data source as class indices, and align them with a model's classes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np

from robustify.data.examples import Corpus, Split
from robustify.data.formatting import format_values
from robustify.errors import UsageError

type LabelMap = Mapping[Any, Any] | str | None

_INTEGER_PATTERN = re.compile(r"([+-]?\d{1,18})([.,]0{1,2}|\.0*(e\+0+)?)?")
_DECIMAL_PATTERN = re.compile(r"[+-]?(\d*[.,]\d+(e[+-]\d+)?|inf)", re.IGNORECASE)
_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_MISSING_VALUES = {"nan", "null", "n/a", *_SPREADSHEET_ERRORS}
_WORDNET_ID_PATTERN = re.compile(r"n\d{8}")


def get_class_names(class_count: int, names_by_index: Mapping[str, str] | None = None) -> list[str]:
    """Return `class_count` names: `names_by_index[str(index)]`, or else `LABEL_{index}`."""
    return [
        (names_by_index or {}).get(str(index), f"LABEL_{index}") for index in range(class_count)
    ]


def normalize_label(label: object) -> str:
    """Return a key that is equal for spellings of one label: `Good` and `good`, `1` and `1.0`."""
    name = " ".join(normalize("NFKC", str(label)).replace("_", " ").casefold().split())
    return str(int(number[1])) if (number := _INTEGER_PATTERN.fullmatch(name)) else name


class LabelEncoder:
    """Assign provisional codes to labels in order of appearance, then sort them into classes.

    Args:
        label_map: Renames labels as they are read: a mapping, or `"OLD:NEW,OLD:NEW"`.

    Raises:
        UsageError: `label_map` is malformed.
    """

    def __init__(self, label_map: LabelMap = None) -> None:
        self._renames = {
            normalize_label(old_label): str(new_label).strip()
            for old_label, new_label in _parse_label_map(label_map)
        }
        self._codes: dict[str, int] = {}
        self._names: list[str] = []
        self._declared_codes: dict[int, None] = {}

    def declare_classes(self, classes: Sequence[str]) -> None:
        """Register the classes that a source declares. They keep their order, even if unused."""
        self._declared_codes.update(dict.fromkeys(map(self._register_label, classes)))

    def encode_label(self, label: Any, classes: Sequence[str] = ()) -> int | None:
        """Return the code of `label`, or None if it is empty. An integer indexes any `classes`."""
        if label is None or label != label or not str(label).strip():
            return None
        if isinstance(label, list | dict | bytes):
            raise UsageError(f"A row must have one label; got {format_values([label])}.")
        if classes and isinstance(label, int):
            return self._register_label(classes[label]) if 0 <= label < len(classes) else None
        return self._register_label(str(label))

    def compute_missing_mask(self, codes: np.ndarray) -> np.ndarray:
        """Return which of one table's `codes` are placeholders for a missing label.

        `NA` is a placeholder only among integers, and -1 only if it is the sole label.
        """
        names = {code: normalize_label(self._names[code]) for code in np.unique(codes)}
        classes = set(names.values()) - _MISSING_VALUES - {"na"}
        placeholders = _MISSING_VALUES | ({"-1"} if classes == {"-1"} else set())
        if all(map(_INTEGER_PATTERN.fullmatch, classes)):
            placeholders.add("na")
        missing_codes = {code for code, name in names.items() if name in placeholders}
        return np.isin(codes, list(missing_codes - self._declared_codes.keys()))

    def finalize_classes(
        self, splits: dict[str, Split]
    ) -> tuple[dict[str, Split], tuple[str, ...]]:
        """Return `splits` with class indices in place of codes, and the sorted class names.

        Raises:
            UsageError: A label is a decimal number.
        """
        codes = {*self._declared_codes, *_get_used_labels(splits.values())}
        names = {code: self._names[code] for code in codes}
        if decimal_labels := sorted(
            name for name in names.values() if _DECIMAL_PATTERN.fullmatch(name)
        ):
            raise UsageError(
                f"The labels {format_values(decimal_labels)} are scores, not classes. "
                "Select another column with data.label_column=NAME, or map them to classes with "
                "data.label_map."
            )
        if all(map(_INTEGER_PATTERN.fullmatch, names.values())):
            order = sorted(codes, key=lambda code: int(names[code]))
        else:
            undeclared_codes = codes - self._declared_codes.keys()
            order = [*self._declared_codes]
            order += sorted(undeclared_codes, key=lambda code: normalize_label(names[code]))
        indices = {code: index for index, code in enumerate(order)}
        return _remap_labels(splits, indices), tuple(names[code] for code in order)

    def _register_label(self, label: str) -> int:
        name = self._renames.get(normalize_label(label), label.strip())
        key = normalize_label(name)
        if key not in self._codes:
            self._codes[key] = len(self._names)
            self._names.append(key if _INTEGER_PATTERN.fullmatch(key) else name)
        return self._codes[key]


def align_corpus_labels(corpus: Corpus, label_names: Sequence[str]) -> Corpus:
    """Convert a corpus's labels to a model's class indices.

    Args:
        corpus: The data.
        label_names: The model's class names, in output order.

    Returns:
        The corpus with `label_names` as its classes.

    Raises:
        UsageError: A label matches no class or several, or two labels match one class.
    """
    labels = _get_used_labels(corpus.splits.values())
    data_names = [corpus.classes[label] for label in labels]
    matches = _match_classes(
        list(map(normalize_label, data_names)), list(map(normalize_label, label_names))
    )
    matched_indices = [index for indices in matches for index in indices]
    ambiguous_names = [
        name
        for name, indices in zip(data_names, matches, strict=True)
        if len(indices) != 1 or matched_indices.count(indices[0]) > 1
    ]
    if ambiguous_names:
        model_classes = [f"{index}: {name}" for index, name in enumerate(label_names)]
        raise UsageError(
            f"Cannot match {format_values(ambiguous_names)} to one of the model's classes. "
            f"The data has {format_values(data_names)}; the model has "
            f"{format_values(model_classes)}. Rename the data's labels to the model's names or "
            "indices with 'data.label_map=\"OLD:NEW,OLD:NEW\"'."
        )
    splits = _remap_labels(corpus.splits, dict(zip(labels, matched_indices, strict=True)))
    return replace(corpus, splits=splits, classes=tuple(label_names))


def _match_classes(data_names: list[str], model_names: list[str]) -> list[list[int]]:
    """Return, for each data label, the indices of all model classes that it could denote."""
    indices_by_name, indices_by_alias = defaultdict(list), defaultdict(list)
    for index, name in enumerate(model_names):
        indices_by_name[name].append(index)
        for alias in {name, *map(normalize_label, name.split(","))}:
            indices_by_alias[alias].append(index)
    if all(name in indices_by_name for name in data_names):
        return [indices_by_name[name] for name in data_names]
    # For classes "1 star" to "5 stars", the label 1 may denote index 0 or index 1.
    index_by_number = {
        number: index
        for index, name in enumerate(model_names)
        for number in re.findall(r"\d+", name)
    }
    is_offset = all(
        name in index_by_number and index_by_number[name] != int(name) for name in data_names
    )
    integers_are_indices = not is_offset and not any(map(_INTEGER_PATTERN.fullmatch, model_names))
    synsets = (
        _load_imagenet_synsets() if any(map(_WORDNET_ID_PATTERN.fullmatch, data_names)) else {}
    )

    def find_indices(name: str) -> list[int]:
        if _INTEGER_PATTERN.fullmatch(name) and integers_are_indices:
            return [int(name)] if 0 <= int(name) < len(model_names) else []
        if name in synsets and name not in indices_by_alias:
            index, description = synsets[name]
            # Two ImageNet classes are named "crane"; the index disambiguates them.
            candidates = indices_by_alias[description] + indices_by_alias[description.split(",")[0]]
            return [index] if index in candidates else indices_by_name[description]
        return indices_by_alias[name]

    return [find_indices(name) for name in data_names]


def _load_imagenet_synsets() -> dict[str, tuple[int, str]]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return {
        synset: (index, normalize_label(info.label_name_to_description(synset)))
        for index, synset in enumerate(info.label_names())
    }


def _parse_label_map(label_map: LabelMap) -> list[tuple[Any, Any]]:
    if not isinstance(label_map, str):
        return list((label_map or {}).items())
    # Hydra's dictionary syntax does not allow Chinese characters or spaces in a key.
    entries = [entry.rpartition(":") for entry in label_map.strip("{} ").split(",")]
    if not all(old_label.strip() and new_label.strip() for old_label, _, new_label in entries):
        raise UsageError(f'data.label_map={label_map!r} must have the form "OLD:NEW,OLD:NEW".')
    return [(old_label, new_label) for old_label, _, new_label in entries]


def _get_used_labels(splits: Iterable[Split]) -> list[int]:
    return np.unique(np.concatenate([split.labels for split in splits])).tolist()


def _remap_labels(splits: dict[str, Split], indices: dict[int, int]) -> dict[str, Split]:
    lookup = np.full(max(indices, default=0) + 1, -1)
    lookup[list(indices)] = list(indices.values())
    return {name: replace(split, labels=lookup[split.labels]) for name, split in splits.items()}
