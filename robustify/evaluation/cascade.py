"""The attack cascade: each attack runs on the examples on which all earlier attacks failed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from robustify.attacks.base import Attack
from robustify.attacks.runner import find_adversarial_examples
from robustify.attacks.state import AttackState
from robustify.data.examples import Example
from robustify.evaluation.families import FamilyExamples, FamilyMeasurement
from robustify.evaluation.plan import Plan
from robustify.evaluation.report import ExampleResult
from robustify.evaluation.result_store import Entry
from robustify.threats.base import Threat
from robustify.victims.oracle import Oracle


@dataclass(frozen=True)
class Cascade:
    """Runs a plan's attacks to find each example's worst case.

    Args:
        oracle: The oracle that returns the victim's logits.
        threat: The admissible perturbations.
        plan: The attacks and their query limits.
        seed: The seed of the attacks.
        families: The results of the threat's perturbation families, each alone.
    """

    oracle: Oracle
    threat: Threat
    plan: Plan
    seed: int
    families: FamilyMeasurement = field(default_factory=FamilyMeasurement)

    @property
    def attack_names(self) -> list[str]:
        """The names of the attacks, in the order in which they run."""
        names = [attack.name for attack, _ in self.plan.steps]
        return [*names, FamilyExamples.name] if self.families.edits_by_id else names

    def evaluate_examples(self, examples: Sequence[Example], logits: Tensor) -> list[Entry]:
        """Attack the correctly classified `examples`.

        Args:
            examples: The examples, with inputs prepared for the victim.
            logits: Their clean float32 logits, shape `(N, C)`.

        Returns:
            One entry per example, in the same order.
        """
        start_time = time.perf_counter()
        entries = self._create_entries(examples, logits)
        query_limits = {
            state: self.plan.compute_query_limits(self.threat, state.example.input)
            for state, entry in entries.items()
            if entry.result.status == "survived"
        }
        for step_index, (attack, _) in enumerate(self.plan.steps):
            attacked_entries = {}
            for state, limits in query_limits.items():
                if entries[state].result.status == "survived" and limits[step_index] > 0:
                    state.budget.limit = limits[step_index]
                    attacked_entries[state] = entries[state]
            self._run_attack(attack, attacked_entries)
        self._confirm_family_examples(entries)
        successful_results = {
            state: entry.result
            for state, entry in entries.items()
            if entry.result.status == "broken"
        }
        for state in successful_results:
            state.budget.limit = max(query_limits[state])
        self._shrink_adversarial_examples(successful_results)
        for state, result in successful_results.items():
            result.size = self._compute_change_size(state)
            result.adversarial_prediction = state.result.prediction
        seconds_per_example = (time.perf_counter() - start_time) / len(entries)
        for state, entry in entries.items():
            entry.seconds = seconds_per_example
            entry.diagnostics = state.diagnostics
            entry.result.queries = state.budget.used
            entry.result.proven = entry.result.status == "survived" and state.result.is_exhausted
        return list(entries.values())

    def _create_entries(
        self, examples: Sequence[Example], logits: Tensor
    ) -> dict[AttackState, Entry]:
        decision_rule = self.oracle.victim.decision_rule
        labels = torch.tensor([example.label for example in examples])
        predictions = decision_rule.predict(logits)
        correct_mask = decision_rule.is_correct(logits, labels)
        entries = {}
        for index, example in enumerate(examples):
            result = ExampleResult(
                example.id,
                example.label,
                "survived" if correct_mask[index] else "misclassified",
                example.input,
                int(predictions[index]),
            )
            state = AttackState(example, self.seed, family_weights=self.families.weights)
            entries[state] = Entry(result, logits[index], {})
        return entries

    def _run_attack(self, attack: Attack, entries: dict[AttackState, Entry]) -> None:
        """Run `attack`, and record its cost and its successes in `entries`."""
        start_time = time.perf_counter()
        initial_query_counts = {state: state.budget.used for state in entries}
        adversarial_examples = find_adversarial_examples(
            attack, self.oracle, self.threat, list(entries)
        )
        elapsed_seconds = time.perf_counter() - start_time
        for state, entry in entries.items():
            # Accumulated, because a named attack may also be a member of the suite.
            query_count, seconds = entry.attack_costs.get(attack.name, (0, 0.0))
            entry.attack_costs[attack.name] = (
                query_count + state.budget.used - initial_query_counts[state],
                seconds + elapsed_seconds / len(entries),
            )
        for state, adversarial in adversarial_examples.items():
            result = entries[state].result
            result.status, result.adversarial, result.attack = "broken", adversarial, attack.name
            result.queries_to_break = state.budget.used

    def _confirm_family_examples(self, entries: dict[AttackState, Entry]) -> None:
        """Count the adversarial examples that one family found and the plan's attacks missed."""
        edits_by_id = self.families.edits_by_id
        missed_entries = {
            state: entry
            for state, entry in entries.items()
            if entry.result.status == "survived" and state.example.id in edits_by_id
        }
        for state in missed_entries:
            state.budget.limit = state.budget.used + 1  # an attack runs only if a query remains
        self._run_attack(FamilyExamples(edits_by_id=edits_by_id), missed_entries)

    def _shrink_adversarial_examples(self, results: dict[AttackState, ExampleResult]) -> None:
        if self.plan.shrink_attack is None:
            return
        states = [state for state in results if self._compute_change_size(state) > 1]
        smaller_examples = find_adversarial_examples(
            self.plan.shrink_attack, self.oracle, self.threat, states
        )
        for state, adversarial in smaller_examples.items():
            results[state].adversarial = adversarial

    def _compute_change_size(self, state: AttackState) -> float:
        return self.threat.compute_size(state.example.input, state.result.confirmed_change)
