"""Detect a spreadsheet's total rows, whose sums would otherwise become classes."""

import re
from collections import Counter

from robustify.data.labels import normalize_label

_TOTAL_WORDS = (
    r"(?:grand |sub-? ?)?totals?|totale|totaal|sum|summe|gesamt(?:summe)?|suma|soma|somme|razem"
    r"|total (?:general|général|geral|rows|count)|итого|всего|[合总總小共][计計]|总和|总数|汇总"
    r"|합계|총계|جمع(?: کل)?|(?:ال)?مجموع"
)
_TOTAL_LABEL = re.compile(rf"\W*(?:{_TOTAL_WORDS})\W*", re.IGNORECASE)
# "Average" is also a common class name, so statistics are recognized in other columns only.
_TOTAL_CAPTION = re.compile(
    rf"\W*(?:{_TOTAL_WORDS}|average|mean|count|平均值?)\W*(?:\d[\d.,]* ?\w*\W*)?", re.IGNORECASE
)
_NUMBER = re.compile(r"[-+]?\d[\d.,' ]*%?|=.+")


class TotalRowDetector:
    """Find the rows that have a caption such as `Total` and a label that no data row has."""

    def __init__(self) -> None:
        self._row_count = 0
        self._data_labels: set[str] = set()
        self._candidate_labels: dict[int, str] = {}
        self._labels_with_inputs: set[str] = set()

    def record_row(self, row: list[str], first_cell: str) -> list[str]:
        """Record the next row.

        Args:
            row: The input cells followed by the label.
            first_cell: The cell in the table's first column, which often holds the caption.

        Returns:
            `row`.
        """
        *inputs, label = row
        if _TOTAL_LABEL.fullmatch(label) or any(
            cell != label and _TOTAL_CAPTION.fullmatch(cell) for cell in (first_cell, *inputs)
        ):
            self._candidate_labels[self._row_count] = normalize_label(label)
            if not all(map(_is_summary_cell, inputs)):
                self._labels_with_inputs.add(normalize_label(label))
        else:
            self._data_labels.add(label)
        self._row_count += 1
        return row

    def get_row_ids(self) -> frozenset[int]:
        """Return the indices of the total rows among the recorded rows."""
        data_labels = set(map(normalize_label, self._data_labels))
        label_counts = Counter(self._candidate_labels.values())
        # Subtotals can be equal. A repeated label is a class if it is a word, or if its rows have
        # inputs, as when the first column holds a rating such as "average".
        subtotal_labels = set(
            filter(_NUMBER.fullmatch, label_counts.keys() - self._labels_with_inputs)
        )
        return frozenset(
            row_id
            for row_id, label in self._candidate_labels.items()
            if data_labels
            and label not in data_labels
            and (label_counts[label] == 1 or label in subtotal_labels)
        )


def _is_summary_cell(cell: str) -> bool:
    """Return whether `cell` is blank, a number or a caption, rather than an input."""
    return not cell.strip() or bool(_NUMBER.fullmatch(cell) or _TOTAL_CAPTION.fullmatch(cell))
