"""The contract of every text attack in conf/attack."""

import copy
import pickle
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch
import yaml

from robustify import UsageError, attacks, threats
from robustify.attacks.runner import find_adversarial_examples, run_attack
from robustify.attacks.state import AttackState
from robustify.data.examples import Example
from robustify.victims.oracle import open_oracle
from tests import tiny

CONFIG_DIRECTORY = Path(__file__).parents[2] / "conf"


def read_config(group, name):
    config = yaml.safe_load((CONFIG_DIRECTORY / group / f"{name}.yaml").read_text("utf-8"))
    for parent in config.pop("defaults", []):
        if parent != "_self_":
            config = read_config(group, parent) | config
    return config


def read_configs(group):
    paths = sorted((CONFIG_DIRECTORY / group).glob("*.yaml"))
    return {path.stem: read_config(group, path.stem) for path in paths}


CONFIGS = {
    name: config
    for name, config in read_configs("attack").items()
    if ".text." in config.get("_target_", "")
}


def create_attack(name, phase="evaluation"):
    config = CONFIGS[name]
    parameters = {key: config[key] for key in config.keys() - {"_target_", "fits", "training"}}
    overrides = config.get("training", {}) if phase == "training" else {}
    return resolve_name(config["_target_"])(**parameters | overrides)


def attack_examples(attack, victim, threat, examples, query_limit, phase="evaluation"):
    states = [
        AttackState(example, training=phase == "training", query_limit=query_limit)
        for example in examples
    ]
    with open_oracle(victim, 32) as oracle:
        return states, run_attack(attack, oracle, threat, states)


@pytest.fixture(scope="module")
def character_victim():
    return tiny.fit_victim(tiny.create_native_victim("charcnn_lstm"), steps=20)


@pytest.fixture(params=["words", "characters"])
def victim_and_threat(request, toy_bert, toy_threat, character_victim):
    if request.param == "words":
        return toy_bert, toy_threat
    return character_victim, threats.CharacterThreat(language="en", alphabet="letters")


@pytest.mark.parametrize("phase", ["evaluation", "training"])
@pytest.mark.parametrize("name", CONFIGS)
def test_attack_respects_budget_and_threat_and_leaves_victim_unchanged(
    name, phase, victim_and_threat
):
    victim, threat = victim_and_threat
    attack = create_attack(name, phase)
    examples = list(tiny.create_corpus(4).splits["test"])
    victim.train()
    victim.embedding.eval()
    for weight in victim.parameters():
        weight.grad = torch.ones_like(weight)
    weights = copy.deepcopy(victim.state_dict())
    modes = [module.training for module in victim.modules()]

    for query_limit in (1, 2, 3, 30):
        with torch.inference_mode():  # as in Lightning's validate and test
            states, texts = attack_examples(attack, victim, threat, examples, query_limit, phase)
        for state, text in zip(states, texts, strict=True):
            assert state.budget.used <= query_limit
            if text is not None:
                space, edits = threat.space(state.example.input), state.result.change
                assert 0 < len(edits) <= space.max_edits
                assert all(option in space.slots[index].options for index, option in edits.items())
                assert text == space.render(edits) != state.example.input
    assert any(texts) or name in ("exhaustive", "hotflip_words")

    unbatched_texts = [
        attack_examples(attack, victim, threat, [example], 30, phase)[1][0] for example in examples
    ]
    assert unbatched_texts == texts

    assert all(torch.equal(weights[key], value) for key, value in victim.state_dict().items())
    assert all(weight.requires_grad and (weight.grad == 1).all() for weight in victim.parameters())
    assert [module.training for module in victim.modules()] == modes
    assert not any(module._forward_hooks or module._backward_hooks for module in victim.modules())


@pytest.mark.parametrize(
    "name", [name for name in CONFIGS if not create_attack(name).needs_gradients]
)
def test_query_count_equals_distinct_texts_sent_to_victim(name, toy_bert, toy_threat):
    victim = tiny.FunctionVictim(toy_bert)
    examples = [Example(0, "good great fine film plot", 1)]
    (state,), _ = attack_examples(create_attack(name), victim, toy_threat, examples, 100)
    assert 0 < state.budget.used == len(victim.queried_inputs) == len(set(victim.queried_inputs))


@pytest.mark.parametrize("name", CONFIGS)
def test_text_without_slots_costs_no_query(name, toy_bert, toy_threat):
    states = [
        AttackState(Example(0, text, 0), query_limit=20) for text in ("", "?!", "unknown words")
    ]
    with open_oracle(toy_bert) as oracle:
        assert find_adversarial_examples(create_attack(name), oracle, toy_threat, states) == {}
    assert [state.budget.used for state in states] == [0, 0, 0]


@pytest.mark.parametrize("name", CONFIGS)
def test_used_attack_and_threat_can_be_pickled(name, toy_bert, toy_threat):
    attack, examples = create_attack(name), [Example(0, "good great fine film plot", 1)]
    _, expected = attack_examples(attack, toy_bert, toy_threat, examples, 10)
    attack, threat = pickle.loads(pickle.dumps((attack, toy_threat)))
    assert attack_examples(attack, toy_bert, threat, examples, 10)[1] == expected


@pytest.mark.parametrize(
    ("attack_class", "parameter", "value"),
    [
        (attacks.Charmer, "positions", -3),
        (attacks.Charmer, "queries_per_edit", 0),
        (attacks.HotFlip, "beam", 1.5),
        (attacks.HotFlip, "min_cosine", 2),
        (attacks.Isma, "population", 1),
        (attacks.Isma, "restart", -0.1),
        (attacks.TextFooler, "synonyms", True),
        (attacks.Additive, "surrogate", "model"),
    ],
)
def test_attack_rejects_invalid_parameters(attack_class, parameter, value):
    with pytest.raises(UsageError, match=f"attack.{parameter}={value!r}"):
        attack_class(**{parameter: value})


@pytest.mark.parametrize(("group", "package"), [("attack", attacks), ("threat", threats)])
def test_package_exports_every_configured_class(group, package):
    exports = [getattr(package, name) for name in package.__all__]
    for config in read_configs(group).values():
        if config.get("_target_", "").startswith(package.__name__):
            assert resolve_name(config["_target_"]) in exports
