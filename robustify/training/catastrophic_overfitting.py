"""Detection of catastrophic overfitting in single-step adversarial training (Wong et al., 2020)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from robustify.attacks.base import Attack
from robustify.attacks.criteria import Criterion
from robustify.attacks.image.bim import Bim
from robustify.attacks.state import AttackState
from robustify.victims.oracle import Oracle

CHECK_INTERVAL_STEPS = 16
MAX_SUCCESS_RATE_GAP = 0.12
"""The amount by which the multi-step success rate may exceed the single-step one."""

type Proposals = dict[AttackState, Any]
"""The perturbed input for each attack state, or None where the attack proposed no change."""


class OverfittingGuard:
    """Switch a single-step attack to five steps while catastrophic overfitting is detected.

    Args:
        attack: The training attack. Any attack other than a single-step `Bim` runs unchanged.
    """

    def __init__(self, attack: Attack) -> None:
        self.attack = attack
        self.multi_step_attack: Attack | None = None
        if isinstance(attack, Bim) and attack.steps == 1:
            self.multi_step_attack = replace(attack, steps=5, step_size=0.4)
        self.is_overfitted = False

    def run_search(
        self, search: Callable[[Attack], Proposals], oracle: Oracle, step: int
    ) -> Proposals:
        """Call `search` with the attack for `step`. On a check step, run and compare both."""
        if self.multi_step_attack is None:
            return search(self.attack)
        if step % CHECK_INTERVAL_STEPS:
            return search(self.multi_step_attack if self.is_overfitted else self.attack)
        single_step_rate = _compute_success_rate(search(self.attack), oracle)
        proposals = search(self.multi_step_attack)
        multi_step_rate = _compute_success_rate(proposals, oracle)
        self.is_overfitted = multi_step_rate - single_step_rate > MAX_SUCCESS_RATE_GAP
        return proposals


def _compute_success_rate(proposals: Proposals, oracle: Oracle) -> float:
    inputs = [
        state.example.input if proposal is None else proposal
        for state, proposal in proposals.items()
    ]
    criterion = Criterion.from_states(oracle.victim.decision_rule, list(proposals))
    return float(criterion.is_adversarial(oracle.predict_fast(inputs)).float().mean())
