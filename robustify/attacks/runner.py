"""The entry points through which training and evaluation run an attack."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from robustify.attacks.base import Attack
from robustify.attacks.criteria import Criterion
from robustify.attacks.state import AttackState
from robustify.threats.base import Threat
from robustify.victims.oracle import Oracle, freeze_module


def run_attack(
    attack: Attack, oracle: Oracle, threat: Threat, states: Sequence[AttackState]
) -> list[Any | None]:
    """Run `attack` on `states`, without confirming that its results are adversarial.

    Args:
        attack: The attack.
        oracle: The victim's logits.
        threat: The admissible changes.
        states: The examples, each with its query budget. Their budgets and results are updated.

    Returns:
        For each state, the perturbed input, or None if the attack proposed no change.

    Raises:
        RuntimeError: The attack exceeded a query budget, or proposed a change outside `threat`.
    """
    for state in states:
        state.result.change, state.result.claims_success = None, False
        state.target = attack.get_target(state, oracle.victim.label_names)
    active_states = [
        state
        for state in states
        if state.budget.remaining > 0 and state.target != state.example.label
    ]
    if active_states:
        with freeze_module(attack.surrogate) if attack.surrogate else nullcontext():
            attack.search(oracle, threat, active_states)
    for state in active_states:
        _validate_result(attack, threat, state)
    return [
        None
        if state.result.change is None
        else threat.apply(state.example.input, state.result.change)
        for state in states
    ]


def find_adversarial_examples(
    attack: Attack, oracle: Oracle, threat: Threat, states: Sequence[AttackState]
) -> dict[AttackState, Any]:
    """Run `attack` on `states`, and confirm its results in float32.

    Args:
        attack: The attack.
        oracle: The victim's logits.
        threat: The admissible changes.
        states: The examples, each with its query budget. Their budgets and results are updated.

    Returns:
        The adversarial example of each state on which the attack succeeded.

    Raises:
        RuntimeError: The attack exceeded a query budget, or proposed a change outside `threat`.
    """
    perturbed_inputs = run_attack(attack, oracle, threat, states)
    proposals = {
        state: perturbed_input
        for state, perturbed_input in zip(states, perturbed_inputs, strict=True)
        if perturbed_input is not None
    }
    if not proposals:
        return {}
    logits = oracle.predict_float32(list(proposals.values()))
    rule = oracle.victim.decision_rule
    success_mask = Criterion.from_states(rule, list(proposals)).is_adversarial(logits).tolist()
    predictions = rule.predict(logits).tolist()
    adversarial_examples = {}
    unconfirmed_states = []
    for state, is_adversarial, prediction in zip(proposals, success_mask, predictions, strict=True):
        if is_adversarial:
            adversarial_examples[state] = proposals[state]
            state.result.confirmed_change = state.result.change
            state.result.prediction = int(prediction)
        elif state.result.claims_success:
            state.cache = None  # a cached false positive would end every later search
            unconfirmed_states.append(state)
    if unconfirmed_states and oracle.low_precision:
        adversarial_examples |= find_adversarial_examples(
            attack, oracle.to_float32(), threat, unconfirmed_states
        )
    return adversarial_examples


def _validate_result(attack: Attack, threat: Threat, state: AttackState) -> None:
    budget, change = state.budget, state.result.change
    if budget.remaining < 0:
        raise RuntimeError(
            f"attack={attack.name} made {budget.used} queries on example {state.example.id}, "
            f"which exceeds its query budget of {budget.limit}."
        )
    if change is not None and not threat.admits(state.example.input, change):
        raise RuntimeError(
            f"attack={attack.name} proposed a change to example {state.example.id} that is "
            f"outside threat={threat.name}."
        )
