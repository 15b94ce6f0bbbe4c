"""WordHandling (Wang et al., 2019)."""

from dataclasses import dataclass

from robustify.attacks.text.greedy import DeletionGreedy


@dataclass(kw_only=True)
class WordHandling(DeletionGreedy):
    """Greedy search by deletion importance. The paper's edits are `threat=homophones`."""

    name = "wordhandling"
