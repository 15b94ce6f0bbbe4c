"""Hold out validation and test splits from training rows."""

import numpy as np

from robustify.data.examples import Split
from robustify.errors import UsageError


def create_holdout_splits(
    rows: Split, sort_keys: np.ndarray, fractions: dict[str, float], seed: int
) -> dict[str, Split]:
    """Split `rows` by class and by group, so that duplicates stay in one split.

    Args:
        rows: The training rows, with `groups` set.
        sort_keys: A content hash for each row, shape `(rows,)`. Groups are sorted by it before
            they are shuffled, which makes the result independent of the row order.
        fractions: For each split to hold out, its fraction of the groups.
        seed: The seed of the shuffle.

    Returns:
        `train` and one split for each key of `fractions`.

    Raises:
        UsageError: There are too few groups.
    """
    assert rows.groups is not None
    order = np.argsort(sort_keys, kind="stable")
    _, first_indices = np.unique(rows.groups[order], return_index=True)
    representative_indices = order[np.sort(first_indices)]
    representatives = rows.select(representative_indices)
    group_order = representatives.compute_stratified_order(seed)
    # The last group of each class is never held out, so that every class is trained on.
    _, offsets_from_end = np.unique(representatives.labels[group_order][::-1], return_index=True)
    available_indices = np.delete(group_order, len(group_order) - 1 - offsets_from_end)
    available_groups = rows.groups[representative_indices][available_indices]
    splits, is_held_out = {}, np.zeros(len(rows), dtype=bool)
    for name, fraction in fractions.items():
        group_count = max(1, round(fraction * len(representatives)))
        if group_count > len(available_groups):
            raise UsageError(
                f"{len(representatives)} distinct inputs in {len(offsets_from_end)} classes are "
                f"too few to hold out a {name} split. Add rows, or check data.label_column."
            )
        is_member = np.isin(rows.groups, available_groups[:group_count])
        splits[name] = rows.select(np.flatnonzero(is_member))
        is_held_out |= is_member
        available_groups = available_groups[group_count:]
    return {"train": rows.select(np.flatnonzero(~is_held_out)), **splits}
