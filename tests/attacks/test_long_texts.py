"""Query budgets, search strength and memory on long texts."""

import math
import random
import re
import tracemalloc

import pytest
import torch

from robustify import Gate, evaluate
from robustify.attacks import Additive, Isma, TextAttack
from robustify.attacks.runner import run_attack
from robustify.attacks.state import AttackState
from robustify.attacks.text import engine
from robustify.attacks.text.coordinate_descent import CoordinateDescent
from robustify.data.examples import Example
from robustify.evaluation.plan import create_plan
from robustify.threats import CharacterThreat, Slot, TextThreat
from robustify.threats.text import space_cache
from robustify.victims.oracle import open_oracle
from tests import tiny

SUFFIXES = "abcd"
WEIGHT_RNG = random.Random(0)
WEIGHTS = {
    f"w{index}{suffix}": WEIGHT_RNG.gauss(0, 1)
    for index in range(500)
    for suffix in ("", *SUFFIXES)
}


class SuffixThreat(TextThreat):
    """Appends a letter to any word that starts with `w`."""

    name = "suffix"
    unit = "words"

    def cut(self, text):
        slots = [
            Slot(*word.span(), tuple(word[0] + suffix for suffix in SUFFIXES))
            for word in re.finditer(r"w\d+", text)
        ]
        return slots, len(slots)


THREAT = SuffixThreat(max_edits=0.25)


def predict_linear(texts):
    """Return logits whose margin is the sum of the word weights and a leading bias term."""
    logits = []
    for label, bias, *words in map(str.split, texts):
        margin = float(bias) + sum(map(WEIGHTS.__getitem__, words))
        logits.append([0.0, margin] if int(label) else [margin, 0.0])
    return logits


def create_row(seed, word_count, optimal_margin):
    """Return a text and label at which the lowest margin under `THREAT` is `optimal_margin`."""
    words = [f"w{index}" for index in random.Random(seed).sample(range(500), word_count)]
    effects = sorted(
        min(0, *(WEIGHTS[word + suffix] - WEIGHTS[word] for suffix in SUFFIXES)) for word in words
    )
    min_sum = sum(map(WEIGHTS.get, words)) + sum(effects[: math.ceil(word_count / 4)])
    return f"{seed % 2} {optimal_margin - min_sum} {' '.join(words)}", seed % 2


def evaluate_linear_model(rows, **settings):
    gate = Gate(min_robust_accuracy=0.01)
    return evaluate(predict_linear, rows, threat=THREAT, gate=gate, **settings)


def test_default_budget_reaches_linear_optimum_of_function_victim():
    rows = [create_row(seed, 30 + 10 * seed, 0.01 if seed < 6 else -0.01) for seed in range(12)]
    report = evaluate_linear_model(rows)
    assert report.outcomes["survived"] == list(range(6))
    assert report.query_cap > report.min_query_budget == 200
    assert not [finding for finding in report.findings if finding.severity != "note"]


def test_explicit_budget_is_hard_limit_and_cannot_pass_on_long_texts():
    rows = [create_row(seed, 150, -0.01) for seed in range(8)]
    report = evaluate_linear_model(rows, queries=300)
    assert report.query_cap == 300
    assert sum(attack.mean_queries for attack in report.attacks) == 300
    assert report.robust_accuracy == 1
    assert report.gate.verdict == "inconclusive"
    assert {"budget", "convergence"} <= {finding.check for finding in report.findings}


@pytest.mark.parametrize("attack", ["auto", Isma()], ids=["suite", "named_attack"])
@pytest.mark.parametrize("queries", [None, 100, 5000])
def test_short_text_query_limits_are_independent_of_long_text(attack, queries):
    victim = tiny.FunctionVictim(predict_linear)
    short_text, long_text = (create_row(0, word_count, 1)[0] for word_count in (12, 200))
    short_plan = create_plan(attack, victim, THREAT, queries, False, [short_text])
    plan = create_plan(attack, victim, THREAT, queries, False, [short_text, long_text])
    short_limits = [limit for limit in plan.compute_query_limits(THREAT, short_text) if limit]
    assert short_limits == short_plan.compute_query_limits(THREAT, short_text)
    assert short_limits[-1] == short_plan.query_cap == (queries or 200)
    expected_limit = queries or 200 + 2 * (200 * len(SUFFIXES) + 50)
    assert plan.compute_query_limits(THREAT, long_text)[-1] == plan.query_cap == expected_limit


def test_coordinate_descent_uses_one_edit_per_word_under_character_threat():
    words = [
        f"{first_letter}{second_letter}ough"
        for first_letter in "bcdfg"
        for second_letter in "lmnprstv"
    ]
    weights = {word: 1 + index / 100 for index, word in enumerate(words)}
    text, threat = " ".join(words), CharacterThreat(language="en", alphabet="#")
    max_edits = threat.space(text).max_edits
    min_sum = sum(sorted(weights.values())[:-max_edits])

    def predict(texts):
        sums = [sum(weights.get(word, 0) for word in text.split()) for text in texts]
        return torch.tensor([[total, min_sum + 0.005] for total in sums])

    state = AttackState(Example(0, text, 0), query_limit=5000)
    with open_oracle(tiny.FunctionVictim(predict)) as oracle:
        run_attack(CoordinateDescent(), oracle, threat, [state])
    assert state.result.claims_success


def test_coordinate_descent_uses_gradients_within_budget(toy_bert, toy_threat):
    examples = list(tiny.create_corpus(6, length=40).splits["test"])
    states = [AttackState(example, query_limit=150) for example in examples]
    with open_oracle(toy_bert, 32) as oracle:
        run_attack(CoordinateDescent(), oracle, toy_threat, states)
    assert any(state.result.claims_success for state in states)


def test_additive_search_memory_is_bounded_on_long_text():
    victim = tiny.FunctionVictim(lambda texts: torch.tensor([[len(text), 0.0] for text in texts]))
    threat = CharacterThreat(language="en", alphabet="ascii", max_edits=0.01)
    state = AttackState(Example(0, "quiet evening walk " * 526, 0), query_limit=30)
    tracemalloc.start()
    try:
        with open_oracle(victim) as oracle:
            run_attack(Additive(), oracle, threat, [state])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100 * 2**20


def test_victim_receives_bounded_batches_of_long_texts():
    class AllSingleEdits(TextAttack):
        name = "all_single_edits"

        def explore(self, context):
            slots = context.space.slots
            yield from context.score([{index: slot.options[0]} for index, slot in enumerate(slots)])

    character_counts = []

    def predict(texts):
        character_counts.append(sum(map(len, texts)))
        return torch.tensor([[1.0, 0.0]] * len(texts))

    text = "w1 " * 100 + "." * 20_000
    states = [AttackState(Example(index, text, 0), query_limit=100) for index in range(8)]
    with open_oracle(tiny.FunctionVictim(predict)) as oracle:
        run_attack(AllSingleEdits(), oracle, THREAT, states)
    assert [state.budget.used for state in states] == [100] * 8
    assert max(character_counts) < 2 * engine.MAX_POOL_CHARACTERS


def test_space_cache_evicts_by_total_size(monkeypatch):
    monkeypatch.setattr(space_cache, "MAX_OBJECT_COUNT", 120)
    threat = SuffixThreat(max_edits=0.25)
    first_space, second_space, third_space = (threat.space(f"w{index} " * 10) for index in range(3))
    assert threat.space(third_space.text) is third_space
    assert threat.space(second_space.text) is second_space
    assert threat.space(first_space.text) is not first_space
