"""The attacker's goal: the margin that a search minimizes, and the test for success."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from robustify.attacks.state import AttackState
from robustify.victims.decision_rules import DecisionRule

UNTARGETED = -1


@dataclass(frozen=True)
class Criterion:
    """The goal of each row of a batch: any incorrect class, or one target class.

    Args:
        decision_rule: The victim's decision rule.
        labels: True class indices, shape `(N,)`.
        targets: Target class indices, shape `(N,)`; `UNTARGETED` accepts any incorrect class.
    """

    decision_rule: DecisionRule
    labels: Tensor
    targets: Tensor

    @classmethod
    def from_states(
        cls,
        decision_rule: DecisionRule,
        states: Sequence[AttackState],
        device: torch.device | None = None,
    ) -> Self:
        """Create the criterion for the labels and targets of `states`, on `device`."""
        labels = [state.example.label for state in states]
        targets = [UNTARGETED if state.target is None else state.target for state in states]
        return cls(decision_rule, *torch.tensor([labels, targets], device=device))

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, labels=self.labels[rows], targets=self.targets[rows])

    def compute_margins(self, logits: Tensor) -> Tensor:
        """Return the distances from the goal, shape `(N,)`, for `logits` of shape `(N, C)`.

        Unlike a probability, a margin does not saturate, so logit scaling cannot mask gradients.
        """
        is_targeted = self.targets != UNTARGETED
        classes = torch.where(is_targeted, self.targets, self.labels)
        margins = self.decision_rule.compute_margins(logits, classes)
        return torch.where(is_targeted, -margins, margins)

    def is_adversarial(self, logits: Tensor) -> Tensor:
        """Return a mask, shape `(N,)`, of the rows of `logits` that satisfy the criterion."""
        return torch.where(
            self.targets != UNTARGETED,
            self.decision_rule.is_correct(logits, self.targets),
            ~self.decision_rule.is_correct(logits, self.labels),
        )
