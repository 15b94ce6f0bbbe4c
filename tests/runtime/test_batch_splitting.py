"""Batch splitting, with models that run out of memory above a small batch size."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch

from robustify import UsageError
from robustify.attacks.image.apgd import Apgd
from robustify.attacks.runner import find_adversarial_examples
from robustify.attacks.state import AttackState
from robustify.attacks.text.isma import Isma
from robustify.evaluation.evaluator import Evaluator
from robustify.runtime.batch_splitting import BatchSplitter
from robustify.threats.image.ball import Linf
from robustify.training.hardening import Hardening
from robustify.victims.oracle import open_oracle
from tests import tiny, tiny_images


def raise_out_of_memory(*_):
    torch.empty(2**60, dtype=torch.uint8)


def limit_memory(victim, method_name, max_batch_size, failing_pass="forward"):
    method = getattr(victim, method_name)

    def call_with_limit(batch, *args, **kwargs):
        if len(batch) > max_batch_size and failing_pass == "forward":
            raise_out_of_memory()
        result = method(batch, *args, **kwargs)
        if len(batch) > max_batch_size and result.requires_grad:
            result.register_hook(raise_out_of_memory)
        return result

    setattr(victim, method_name, call_with_limit)
    return victim


def test_splitter_raises_other_errors_and_fails_at_batch_size_one():
    with pytest.raises(RuntimeError, match="inconsistent"):
        BatchSplitter().map(lambda _: torch.ones(2) @ torch.ones(3), 8)
    with pytest.raises(UsageError, match="single example"):
        BatchSplitter().map(raise_out_of_memory, 8)


def test_split_text_attack_gives_equal_verdicts(toy_threat):
    victim, corpus = tiny.fit_victim(tiny.create_native_victim("textcnn")), tiny.create_corpus(16)
    evaluator = Evaluator(threat=toy_threat, queries=20, precision=32)
    expected = evaluator.run(victim, corpus)
    limit_memory(limit_memory(victim, "classify", 3), "_trace_embeddings", 2)
    assert expected.outcomes["broken"]
    assert evaluator.run(victim, corpus).outcomes == expected.outcomes


def test_split_image_attack_gives_equal_verdicts():
    victim = tiny_images.LinearVictim()
    rows = tiny_images.create_examples(victim, 12)
    expected = tiny_images.find_adversarial_images([Apgd()], victim, Linf(), rows)
    assert expected
    actual = tiny_images.find_adversarial_images(
        [Apgd()], limit_memory(victim, "forward", 3), Linf(), rows
    )
    assert actual.keys() == expected.keys()


@pytest.mark.parametrize("failing_pass", ["forward", "backward"])
def test_split_training_step_gives_equal_weights(toy_threat, failing_pass):
    def train_classifier(victim):
        options = tiny.QUIET_TRAINER_OPTIONS | {"max_steps": 3}
        training_config = replace(tiny.create_training_config(), warmup_epochs=1)
        settings = {
            "corpus": tiny.create_corpus(),
            "threats": [toy_threat],
            "attack": None,
            "precision": 32,
        }
        victim.untrained = True
        Hardening(
            victim=victim, training_config=training_config, trainer_options=options, **settings
        ).warm_up()
        return victim.model.classifier.weight

    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    expected = train_classifier(tiny.create_transformer("bert", **no_dropout))
    actual = train_classifier(
        limit_memory(tiny.create_transformer("bert", **no_dropout), "forward", 10, failing_pass)
    )
    assert actual.allclose(expected, atol=1e-5)
    assert not expected.allclose(tiny.create_transformer("bert").model.classifier.weight, atol=1e-3)


def test_oracle_frees_predictor_without_garbage_collection(toy_bert, toy_threat):
    gc.disable()
    try:
        with open_oracle(toy_bert) as oracle:
            states = [
                AttackState(example, query_limit=8)
                for example in tiny.create_corpus(4).splits["test"]
            ]
            find_adversarial_examples(Isma(), oracle, toy_threat, states)
            predictor_reference = weakref.ref(oracle.predict_fast)
        del oracle
        assert predictor_reference() is None
    finally:
        gc.enable()
