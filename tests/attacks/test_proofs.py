"""`proven` is claimed only where brute force finds no adversarial example."""

import builtins
import itertools
import math
import random

import pytest
import torch

from robustify.attacks.text.cache import compute_text_key
from robustify.data.examples import Example
from robustify.evaluation.cascade import Cascade
from robustify.evaluation.plan import create_plan
from robustify.threats import Slot, TextThreat
from robustify.victims.loading import load_victim
from robustify.victims.oracle import open_oracle
from tests import tiny


class FixedSlotThreat(TextThreat):
    name = "fixed_slots"
    unit = "words"

    def __init__(self, slots, max_edits=1):
        super().__init__(max_edits=max_edits)
        self.slots = slots

    def cut(self, text):
        return self.slots, max(len(self.slots), 1)


class SampledThreat(FixedSlotThreat):
    is_sampled = True


class TruncatingVictim(tiny.FunctionVictim):
    """Reads `window_length` characters. Its logits are small integers, so ties are frequent."""

    def __init__(self, seed, window_length):
        super().__init__(self.compute_logits, "abc")
        self.seed = seed
        self.window_length = window_length

    def compute_logits(self, texts):
        rngs = [random.Random(f"{self.seed}{text[: self.window_length]}") for text in texts]
        rows = [rng.choices([0.0, 1.0, math.nan], [40, 8, 0.2], k=3) for rng in rngs]
        return torch.tensor(rows) + torch.eye(3)[self.seed % 3]

    def get_window(self, text):
        return ((0, min(len(text), self.window_length)),)


def evaluate_text(victim, threat, text, label):
    plan = create_plan("auto", victim, threat, None, False)
    with open_oracle(victim, 32) as oracle:
        cascade, logits = Cascade(oracle, threat, plan, 0), oracle.predict_float32([text])
        return cascade.evaluate_examples([Example(0, text, label)], logits)[0].result


def sample_slots(rng, text):
    """Return up to four slots, which may be empty, adjacent, or at either end of `text`."""
    offsets = sorted(rng.choices([0, *range(len(text) + 1), len(text)], k=2 * rng.randint(0, 4)))
    return [
        Slot(start, end, tuple(rng.sample(["", "x", "y", "xy", " "], rng.randint(1, 2))))
        for start, end in itertools.batched(offsets, 2, strict=True)
    ]


def enumerate_perturbed_texts(text, slots, max_edit_count):
    for replacements in itertools.product(*[(None, *slot.options) for slot in slots]):
        if sum(replacement is not None for replacement in replacements) <= max_edit_count:
            perturbed_text = text
            for slot, replacement in zip(slots[::-1], replacements[::-1], strict=True):
                if replacement is not None:
                    suffix = perturbed_text[slot.end :]
                    perturbed_text = perturbed_text[: slot.start] + replacement + suffix
            yield perturbed_text


def test_proven_agrees_with_brute_force_on_random_threats_and_victims():
    outcomes = []
    for seed in range(400):
        rng = random.Random(seed)
        text = "".join(rng.choices("ab ", k=rng.randint(1, 10)))
        slots, max_edits = sample_slots(rng, text), rng.choice([0.25, 0.5, 1])
        window_length = rng.choice([4, 100, 100])
        victim, label = TruncatingVictim(seed, window_length), seed % 3
        texts = enumerate_perturbed_texts(text, slots, math.ceil(max_edits * len(slots)))
        logits = victim.compute_logits(list(texts))
        is_robust = bool((logits.argmax(1) == label).all() and logits.isfinite().all())
        result = evaluate_text(victim, FixedSlotThreat(slots, max_edits), text, label)
        assert is_robust or not result.proven, seed
        if slots and len(text) <= window_length:
            assert result.proven == (result.status == "survived") == is_robust, seed
        outcomes.append((result.status, result.proven))
    assert min(outcomes.count(("survived", True)), outcomes.count(("broken", False))) > 50


def create_keyword_victim(keyword):
    return tiny.FunctionVictim(
        lambda texts: torch.tensor([[0.5, keyword in text] for text in texts])
    )


@pytest.mark.parametrize(
    ("threat", "expected"),
    [
        (FixedSlotThreat([Slot(0, 1, ("x",))]), True),
        (SampledThreat([Slot(0, 1, ("x",))]), False),
        (FixedSlotThreat([]), False),
    ],
    ids=["listed", "sampled", "no_slots"],
)
def test_only_listed_non_empty_space_is_proven(threat, expected):
    result = evaluate_text(create_keyword_victim("absent"), threat, "a film", 0)
    assert (result.status, result.proven) == ("survived", expected)


def test_slot_outside_window_is_not_proven(bert_directory):
    victim, text = load_victim(bert_directory, max_length=6), "good great good great bad film"
    threat = FixedSlotThreat([Slot(0, 4, ("great",)), Slot(26, 30, ("plot",))])
    result = evaluate_text(victim, threat, text, 1)
    assert (result.status, result.proven) == ("survived", False)


@pytest.mark.parametrize("suffix", ["", " ", "\u200b\u200b"], ids=["word", "space", "invisible"])
def test_insertion_at_end_of_text_is_searched(suffix, toy_bert):
    text = "the good film" + suffix
    threat = FixedSlotThreat([Slot(len(text), len(text), (" bad poor dull bad poor dull",))])
    assert evaluate_text(toy_bert, threat, text, 1).status == "broken"


def test_scores_are_not_shared_between_texts_with_equal_python_hashes(monkeypatch):
    builtin_hash = hash
    monkeypatch.setattr(builtins, "hash", lambda key: 0 if type(key) is str else builtin_hash(key))
    threat = FixedSlotThreat([Slot(0, 1, ("x", "y", "z"))])
    assert evaluate_text(create_keyword_victim("x"), threat, "a film", 0).status == "broken"


def test_text_keys_distinguish_pairs_and_accept_lone_surrogates():
    pairs = [("ab", "c"), ("a", "bc"), ("abc", ""), ("\ud800", ""), ("\ud801", "")]
    assert len(set(map(compute_text_key, pairs))) == len(pairs)
