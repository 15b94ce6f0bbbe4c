"""Identify the input and label columns of a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from robustify.data.examples import Modality
from robustify.data.formatting import format_values
from robustify.errors import UsageError

_TEXT_NAMES = (
    *("text", "review", "sentence", "content", "comment", "tweet", "message", "document"),
    *("review text", "comment text", "文本", "评论", "评论内容", "评价", "内容", "句子", "正文"),
)
_PAIR_NAMES = (
    ("text", "text pair"),
    ("text a", "text b"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("句子1", "句子2"),
)
_IMAGE_NAMES = (
    *("image", "img", "file", "filename", "file name", "path", "image path", "图片", "文件"),
)
_LABEL_NAMES = ("label", "labels", "标签")
_LABEL_SYNONYMS = ("class", "category", "sentiment", "target", "polarity", "类别", "分类", "情感")
_ALL_TEXT_NAMES = frozenset(_TEXT_NAMES).union(*_PAIR_NAMES)
_ALL_NAMES = _ALL_TEXT_NAMES.union(_IMAGE_NAMES, _LABEL_NAMES, _LABEL_SYNONYMS)


@dataclass(frozen=True)
class ColumnLayout:
    """The indices of the input and label columns in a header."""

    modality: Modality
    input_indices: tuple[int, ...]
    label_index: int

    @property
    def indices(self) -> tuple[int, ...]:
        """The input indices followed by the label index."""
        return (*self.input_indices, self.label_index)


@dataclass(frozen=True)
class ColumnNames:
    """The column names that the user configured. None selects a column by conventional name."""

    text: str | None = None
    text_pair: str | None = None
    image: str | None = None
    label: str | None = None

    def count_known_names(self, row: Sequence[str]) -> int:
        """Count the cells that are column names, which distinguishes a header from a title."""
        configured_names = (name for name in vars(self).values() if name is not None)
        known_names = _ALL_NAMES.union(map(normalize_column_name, configured_names))
        return sum(normalize_column_name(cell) in known_names for cell in row)

    def infer_modality(self, header: Sequence[str]) -> Modality | None:
        """Return the modality that `header` implies, or None if it has no known input column."""
        if self.image is not None:
            return "image"
        names = set(map(normalize_column_name, header))
        if self.text is not None or names & _ALL_TEXT_NAMES:
            return "text"
        return "image" if names.intersection(_IMAGE_NAMES) else None

    def find_layout(self, header: Sequence[str], source: str) -> ColumnLayout:
        """Find the input and label columns.

        Args:
            header: The table's column names.
            source: The table's name in error messages.

        Returns:
            The modality and the column indices.

        Raises:
            UsageError: A column is missing or ambiguous.
        """
        names = [normalize_column_name(cell) for cell in header]

        def find_index(role: str, *names_by_priority: Sequence[str]) -> int:
            configured_name = getattr(self, role)
            if configured_name is not None:
                names_by_priority = ([normalize_column_name(configured_name)],)
            for candidate_names in names_by_priority:
                indices = [index for index, name in enumerate(names) if name in candidate_names]
                if len(indices) == 1:
                    return indices[0]
                if indices:
                    raise UsageError(
                        f"{source} has several possible {role} columns: "
                        f"{format_values([header[index] for index in indices])}. "
                        f"Set data.{role}_column to a unique column name."
                    )
            missing_description = (
                f"{role} column" if configured_name is None else f"column {configured_name!r}"
            )
            raise UsageError(
                f"{source} has no {missing_description}; its header contains "
                f"{format_values(header)}. Set data.{role}_column=NAME, or add a header row."
            )

        label_index = find_index("label", _LABEL_NAMES, _LABEL_SYNONYMS)
        names[label_index] = ""
        pair = next((pair for pair in _PAIR_NAMES if set(pair) <= set(names)), None)
        if self.infer_modality(names) == "image":
            image_index = find_index("image", _IMAGE_NAMES[:2], _IMAGE_NAMES)
            return ColumnLayout("image", (image_index,), label_index)
        if self.text_pair is not None or (pair and self.text is None):
            first_name, second_name = pair or ("text", "")
            indices = (
                find_index("text", [first_name], _TEXT_NAMES),
                find_index("text_pair", [second_name]),
            )
            return ColumnLayout("text", indices, label_index)
        return ColumnLayout("text", (find_index("text", ["text"], _TEXT_NAMES),), label_index)


def normalize_column_name(name: object) -> str:
    """Fold case and replace underscores, hyphens and runs of whitespace with one space."""
    return " ".join(str(name).replace("_", " ").replace("-", " ").casefold().split())
