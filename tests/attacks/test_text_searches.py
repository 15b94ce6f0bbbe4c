"""The text searches, compared with brute force and with the optima of linear models."""

import itertools
import math
import zlib
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from robustify.attacks import (
    Additive,
    Charmer,
    Exhaustive,
    Greedy,
    HotFlip,
    Isma,
    RandomEdits,
    Taylor,
    TextAttack,
)
from robustify.attacks.runner import find_adversarial_examples, run_attack
from robustify.attacks.state import AttackState
from robustify.attacks.suite import create_auto_suite
from robustify.attacks.text import edit_history
from robustify.attacks.text.shrink import Shrink
from robustify.attacks.text.word_logic import apply_and, apply_or, apply_xor
from robustify.data.examples import Example
from robustify.threats import CharacterThreat, EvasionThreat, Slot, TextThreat, WordThreat
from robustify.victims.loading import load_victim
from robustify.victims.oracle import Oracle, open_oracle
from tests import tiny


@dataclass(kw_only=True)
class FixedCandidate(TextAttack):
    name = "fixed_candidate"

    edits: dict[int, str]

    def explore(self, context):
        yield from context.score([self.edits])


def get_attack_name(attack):
    return attack.name


def enumerate_perturbed_texts(text):
    """Yield the toy threat's space, without using the code under test."""
    words = text.split()
    choices = [(word, *tiny.SYNONYMS.get(word, ())) for word in words]
    for candidate in map(" ".join, itertools.product(*choices)):
        if 0 < count_edits(text, candidate) <= math.ceil(len(words) / 4):
            yield candidate


def count_edits(text, perturbed_text):
    word_pairs = zip(text.split(), perturbed_text.split(), strict=True)
    return sum(word != perturbed_word for word, perturbed_word in word_pairs)


def get_weight(word):
    return zlib.crc32(word.encode()) / 2**32


def create_margin_victim(compute_margin):
    """Create a victim for which `compute_margin(text)` is the margin of class 0."""
    return tiny.FunctionVictim(
        lambda texts: torch.tensor([[float(compute_margin(text)), 0.0] for text in texts])
    )


def create_linear_victim(bias, scale=1.0):
    return create_margin_victim(lambda text: scale * (bias + sum(map(get_weight, text.split()))))


def generate_borderline_examples(example_count=30):
    """Yield examples, each with the bias at which only the optimal edits are adversarial."""
    for index, (text, _) in enumerate(tiny.create_reviews(example_count, seed=5, length=14)):
        words = text.split()
        effects = sorted(
            min(map(get_weight, (word, *tiny.SYNONYMS.get(word, ())))) - get_weight(word)
            for word in words
        )
        min_sum = sum(map(get_weight, words)) + sum(effects[: math.ceil(len(words) / 4)])
        yield Example(index, text, 0), -min_sum - 1e-3


def find_adversarial_texts(attack, victim, threat, examples, query_limit):
    states = [AttackState(example, query_limit=query_limit) for example in examples]
    with open_oracle(victim, 32) as oracle:
        adversarial_texts = find_adversarial_examples(attack, oracle, threat, states)
    return {state.example.id: text for state, text in adversarial_texts.items()}


def perturb_input(attack, victim, threat, state):
    with open_oracle(victim) as oracle:
        return run_attack(attack, oracle, threat, [state])[0]


@pytest.mark.parametrize("word_count", [2, 3, 5])
def test_isma_operators_match_their_definition(word_count):
    rng, draw_count, words = np.random.default_rng(0), 3000, set(range(word_count))
    for first_word, second_word in itertools.product(words, words):
        expected_words = {
            apply_and: {first_word}
            if first_word == second_word
            else (words - {first_word, second_word} or {first_word}),
            apply_or: {first_word, second_word},
            apply_xor: words - {first_word}
            if first_word == second_word
            else {first_word, second_word},
        }
        operands = [np.full(draw_count, value) for value in (first_word, second_word, word_count)]
        for operator, expected in expected_words.items():
            word_counts = Counter(operator(*operands, rng))
            assert set(word_counts) == expected
            assert min(word_counts.values()) > 0.85 * draw_count / len(expected)


@pytest.mark.parametrize("attack", [Isma(), Additive(), Exhaustive()], ids=get_attack_name)
def test_search_succeeds_on_same_examples_as_brute_force(attack, toy_bert, toy_threat):
    examples = list(tiny.create_corpus(16, length=7).splits["test"])
    predict = toy_bert.create_predictor(low_precision=False)
    expected_ids = {
        example.id
        for example in examples
        if (texts := list(enumerate_perturbed_texts(example.input)))
        and (predict(texts).argmax(1) != example.label).any()
    }
    assert 1 < len(expected_ids) < 15
    assert set(find_adversarial_texts(attack, toy_bert, toy_threat, examples, 200)) == expected_ids


def test_guided_searches_find_optima_that_random_search_misses(toy_threat):
    random_count, *guided_counts = (
        sum(
            len(
                find_adversarial_texts(
                    attack, create_linear_victim(bias), toy_threat, [example], 120
                )
            )
            for example, bias in generate_borderline_examples()
        )
        for attack in (RandomEdits(), Isma(), Additive(), Greedy())
    )
    assert min(guided_counts) >= max(2 * random_count, 18)


@pytest.mark.parametrize("attack", [Isma(), Additive(), Greedy()], ids=get_attack_name)
def test_search_is_invariant_to_logit_scale(attack, toy_threat):
    example, bias = next(generate_borderline_examples())
    victims = [create_linear_victim(bias, scale) for scale in (1, 1024, 1 / 128)]
    for victim in victims:
        find_adversarial_texts(attack, victim, toy_threat, [example], 60)
    assert victims[0].queried_inputs == victims[1].queried_inputs == victims[2].queried_inputs


def test_shrink_reaches_minimum_edit_count(toy_threat):
    shrink = Shrink(queries_per_reduction=100)
    for index, (text, _) in enumerate(tiny.create_reviews(10, seed=1, length=10)):
        victim = create_linear_victim(0.7 - sum(map(get_weight, text.split())))
        adversarial_edit_counts = [
            count_edits(text, candidate)
            for candidate in enumerate_perturbed_texts(text)
            if victim([candidate])[0, 0] < 0
        ]
        state = AttackState(Example(index, text, 0), query_limit=400)
        with open_oracle(victim) as oracle:
            if find_adversarial_examples(Additive(), oracle, toy_threat, [state]):
                shrunk_text = find_adversarial_examples(shrink, oracle, toy_threat, [state])[state]
                assert count_edits(text, shrunk_text) == min(adversarial_edit_counts)
            else:
                assert not adversarial_edit_counts


def test_shrink_enumerates_smaller_changes_on_non_additive_scores(toy_threat):
    text, initial_edits = "bad dull good film plot", {0: "awful", 1: "drab"}
    single_edit_texts = [
        candidate
        for candidate in enumerate_perturbed_texts(text)
        if count_edits(text, candidate) == 1
    ]
    for index, expected in enumerate(single_edit_texts):
        margins = {expected: -1, toy_threat.apply(text, initial_edits): -1}
        victim = create_margin_victim(lambda candidate, margins=margins: margins.get(candidate, 1))
        state = AttackState(Example(index, text, 0), query_limit=100)
        perturb_input(FixedCandidate(edits=initial_edits), victim, toy_threat, state)
        assert perturb_input(Shrink(), victim, toy_threat, state) == expected


def test_charmer_finds_single_adversarial_character():
    victim = create_margin_victim(lambda text: 1 + 2 * ("plot" in text) - 2 * ("plo7" in text))
    threat = CharacterThreat(language="en", alphabet="0123456789")
    examples = [Example(0, "the very long plot was fine", 0)]
    adversarial_texts = find_adversarial_texts(Charmer(), victim, threat, examples, 2000)
    assert adversarial_texts == {0: "the very long plo7 was fine"}


def test_additive_search_finds_two_edits_in_one_word():
    victim = create_margin_victim(lambda text: 1.5 - max(word.count("#") for word in text.split()))
    threat = CharacterThreat(language="en", alphabet="#", max_edits=0.2)
    examples = [Example(0, "splendid stories", 0)]
    assert find_adversarial_texts(Additive(), victim, threat, examples, 400)


def test_hotflip_produces_vocabulary_words_only_with_real_words():
    victim = tiny.fit_victim(tiny.create_native_victim("charcnn_lstm"), steps=20)
    victim.settings["words"] += [
        word[:index] + letter + word[index + 1 :]
        for word in tiny.WORDS
        for index in range(len(word))
        for letter in "abcdefghijklm"
    ]
    threat = CharacterThreat(language="en", alphabet="letters")
    examples = list(tiny.create_corpus(12).splits["test"])

    def find_produced_vocabulary_words(attack):
        adversarial_texts = find_adversarial_texts(attack, victim, threat, examples, 200)
        assert adversarial_texts
        return [
            word
            for index, text in adversarial_texts.items()
            for word in set(text.split()) - set(examples[index].input.split())
            if word in victim.vocabulary
        ]

    assert find_produced_vocabulary_words(HotFlip(real_words=True))
    assert not find_produced_vocabulary_words(HotFlip())


@pytest.mark.parametrize("pass_count", [1, 2])
def test_hotflip_in_training_uses_two_queries_per_pass_and_outperforms_random(pass_count):
    victim = tiny.fit_victim(tiny.create_native_victim("charcnn_lstm"), steps=80)
    threat = CharacterThreat(language="en", alphabet="letters", max_edits=0.2)
    examples = list(tiny.create_corpus(40).splits["test"])
    labels = torch.tensor([example.label for example in examples])

    def attack_and_compute_loss(attack):
        states = [AttackState(example, training=True, query_limit=12) for example in examples]
        with open_oracle(victim, 32) as oracle:
            texts = run_attack(attack, oracle, threat, states)
            return states, torch.nn.functional.cross_entropy(oracle.predict_float32(texts), labels)

    states, loss = attack_and_compute_loss(HotFlip(one_backward=True, character_passes=pass_count))
    assert {state.budget.used for state in states} == {2 * pass_count}
    option_lengths = {len(option) for state in states for option in state.result.change.values()}
    assert (option_lengths == {1}) == (pass_count == 1)
    assert loss > attack_and_compute_loss(RandomEdits())[1]


@pytest.mark.parametrize("query_limit", [6, 12])
def test_isma_reserves_queries_for_lookalike_stage(query_limit, monkeypatch):
    remaining_counts = []
    monkeypatch.setattr(
        Isma,
        "_run_lookalike_stage",
        lambda _, context: remaining_counts.append(context.remaining_queries) or (),
    )
    state = AttackState(
        Example(0, "味道很好，送餐速度很快，服务态度不错", 0), query_limit=query_limit
    )
    perturb_input(Isma(population=3), create_linear_victim(5.0), WordThreat(language="zh"), state)
    assert remaining_counts == [query_limit // 5]


def test_edit_history_is_bounded_under_resampled_threat(monkeypatch):
    monkeypatch.setattr(edit_history, "MAX_FEATURE_COUNT", 20)
    history, threat = edit_history.EditHistory(), EvasionThreat(language="en", families=["typo"])
    example = Example(0, "splendid stories about wonderful people", 0)
    for seed in range(10):
        state = AttackState(example, seed, training=True, query_limit=12, edit_history=history)
        perturb_input(Isma(), create_linear_victim(5.0), threat.resample(seed), state)
        assert 0 < len(history.harm) <= 20


@pytest.mark.parametrize("attack", [Isma(), Greedy(), Additive(), Taylor()], ids=get_attack_name)
@pytest.mark.parametrize("truncation_side", ["right", "left"])
def test_no_query_edits_text_outside_context_window(
    attack, truncation_side, bert_directory, toy_threat
):
    victim = load_victim(bert_directory, max_length=8)
    victim.tokenizer.truncation_side = truncation_side
    state = AttackState(Example(0, " ".join(["good film"] * 100), 1), query_limit=50)
    perturb_input(attack, victim, toy_threat, state)
    assert state.budget.used > 1
    expected_indices = range(6) if truncation_side == "right" else range(194, 200)
    assert list(state.cache.slot_indices) == list(expected_indices)


def test_pair_truncated_by_context_window_is_edited_inside_it(bert_directory, toy_threat):
    victim = load_victim(bert_directory, max_length=9)
    pair = ("the was and " + "film " * 20, "good plot cast")
    result = perturb_input(
        Isma(), victim, toy_threat, AttackState(Example(0, pair, 1), query_limit=9)
    )
    assert result[0] == pair[0]
    assert result[1] != pair[1]


@pytest.mark.parametrize(("side", "edited_index"), [("first", 0), ("second", 1)])
@pytest.mark.parametrize("attack", [Isma(), HotFlip()], ids=get_attack_name)
def test_only_selected_side_of_pair_changes(attack, side, edited_index, toy_bert, lexicon_file):
    pair = ("good film and great cast", "the plot was fine")
    threat = WordThreat(language="en", lexicon=str(lexicon_file), side=side)
    result = perturb_input(
        attack, toy_bert, threat, AttackState(Example(0, pair, 1), query_limit=30)
    )
    assert result[edited_index] != pair[edited_index]
    assert result[1 - edited_index] == pair[1 - edited_index]


@pytest.mark.parametrize(("target", "word"), [("b", "movie"), (2, "picture")])
def test_targeted_attack_succeeds_only_on_its_target_class(target, word, toy_threat):
    def predict(texts):
        return torch.tensor([[0.5, "movie" in text, "picture" in text, 0] for text in texts])

    victim, examples = tiny.FunctionVictim(predict, "abcd"), [Example(0, "the film was long", 0)]
    actual = find_adversarial_texts(Greedy(target=target), victim, toy_threat, examples, 20)
    assert actual == {0: f"the {word} was long"}
    assert not find_adversarial_texts(Greedy(target="d"), victim, toy_threat, examples, 20)


def test_surrogate_provides_gradients_for_black_box_victim(toy_bert, toy_threat):
    examples = list(tiny.create_corpus(20).splits["test"])
    expected = find_adversarial_texts(Taylor(), toy_bert, toy_threat, examples, 20)
    attack, victim = Taylor(surrogate=toy_bert), tiny.FunctionVictim(toy_bert)
    assert find_adversarial_texts(attack, victim, toy_threat, examples, 20) == expected != {}


def test_search_continues_in_float32_after_false_low_precision_success(toy_threat):
    def create_victim(adversarial_word):
        return create_margin_victim(lambda text: -1 if adversarial_word in text else 1)

    oracle = Oracle(create_victim("picture"), low_precision=True)
    oracle.predict_fast = create_victim("movie")
    state = AttackState(Example(0, "the film was long", 0), query_limit=20)
    actual = find_adversarial_examples(Greedy(), oracle, toy_threat, [state])
    assert actual == {state: "the picture was long"}


def test_small_low_precision_margin_is_rescored_in_float32(toy_threat):
    def create_predictor(picture_margin):
        margins = {"the movie was long": 0.001, "the picture was long": picture_margin}
        return lambda texts: torch.tensor([[5 + margins.get(text, 1.0), 5] for text in texts])

    oracle = Oracle(tiny.FunctionVictim(create_predictor(-0.001)), low_precision=True)
    oracle.predict_fast = create_predictor(0.002)
    state = AttackState(Example(0, "the film was long", 0), query_limit=20)
    actual = find_adversarial_examples(Greedy(), oracle, toy_threat, [state])
    assert actual == {state: "the picture was long"}


def test_runner_rejects_change_outside_threat(toy_bert, toy_threat):
    class InadmissibleAttack(TextAttack):
        name = "inadmissible"

        def explore(self, context):
            context.propose_edits({0: "terrible"})
            yield from ()

    state = AttackState(Example(0, "good film", 1), query_limit=5)
    with pytest.raises(RuntimeError, match="outside threat=words"):
        perturb_input(InadmissibleAttack(), toy_bert, toy_threat, state)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"unit": "words"}, ("additive", 200)),
        ({"unit": "characters"}, ("charmer", 2000)),
        ({"unit": "letters", "edits_characters": True}, ("charmer", 2000)),
        ({"unit": "words", "base_query_budget": 500}, ("additive", 500)),
    ],
)
def test_suite_depends_on_threat_attributes(attributes, expected):
    members = {"name": "custom", "cut": lambda _, text: ([Slot(0, 1, ("x",))], 1)} | attributes
    threat = type("CustomThreat", (TextThreat,), members)(max_edits=1)
    suite = create_auto_suite(create_linear_victim(0), threat)
    assert (suite.stages[1].attack.name, suite.default_query_budget) == expected
