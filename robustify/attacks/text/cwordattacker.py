"""CWordAttacker (Tong et al., 2020)."""

from dataclasses import dataclass

from robustify.attacks.text.greedy import DeletionGreedy


@dataclass(kw_only=True)
class CWordAttacker(DeletionGreedy):
    """Greedy search by deletion importance. The paper's edits are `threat=cwordattacker`."""

    name = "cwordattacker"
