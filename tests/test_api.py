"""The Python API: `evaluate`, `harden` and the Lightning callback."""

import random
import signal
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
import transformers
from safetensors.torch import load_model
from torchvision.transforms.functional import to_pil_image

import robustify
from robustify.attacks.image.bim import Pgd
from robustify.attacks.text.random_edits import RandomEdits
from robustify.cli.main import run_command_line
from robustify.replaying import load_replay
from robustify.threats.image.ball import Linf
from robustify.threats.text.characters import CharacterThreat
from robustify.threats.text.evasion import EvasionThreat
from tests import tiny, tiny_images

ROWS = tiny.create_reviews(12)
TEXTS, LABELS = map(list, zip(*ROWS, strict=True))
SHORT_TRAINING = {
    "trainer": {"max_steps": 2},
    "training": {"validation_samples": 4},
    "samples": 8,
    "queries": 10,
    "precision": 32,
}


class RecordingModule(pl.LightningModule):
    """Records the batches passed to `training_step`."""

    def __init__(self, model, compute_loss):
        super().__init__()
        self.model, self.compute_loss, self.batches = model, compute_loss, []

    def training_step(self, batch):
        self.batches.append(batch)
        return self.compute_loss(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)

    def fit_batch(self, callback, batch):
        """Train for one step on `batch`, and return the batch that the step received."""
        loader = torch.utils.data.DataLoader([batch], batch_size=None, collate_fn=lambda item: item)
        trainer = pl.Trainer(max_epochs=1, callbacks=[callback], **tiny.QUIET_TRAINER_OPTIONS)
        trainer.fit(self, loader)
        return self.batches[0]


@pytest.fixture
def compute_outcomes(toy_threat):
    def evaluate_model(model, data=ROWS, **overrides):
        settings = {"threat": toy_threat, "attack": RandomEdits(), "queries": 16, "precision": 32}
        return robustify.evaluate(model, data, **settings | overrides).outcomes

    return evaluate_model


def get_random_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def test_every_export_can_be_imported():
    assert all(getattr(robustify, name) for name in robustify.__all__)


def test_every_text_model_type_gives_same_outcomes(compute_outcomes, bert_directory):
    expected = compute_outcomes(bert_directory)
    assert expected["broken"] and expected["survived"]
    pipeline = transformers.pipeline("text-classification", model=str(bert_directory))
    model, tokenizer = pipeline.model, pipeline.tokenizer

    def predict(texts):
        return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits

    assert compute_outcomes(pipeline) == compute_outcomes(predict) == expected
    max_length = tokenizer.model_max_length
    assert compute_outcomes(model.train(), tokenizer=tokenizer) == expected
    assert model.training
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    assert tokenizer.model_max_length == max_length


def test_every_data_format_gives_same_outcomes(compute_outcomes, toy_bert):
    label_names = [tiny.CLASSES[label].upper() for label in LABELS]
    reversed_dataset = datasets.Dataset.from_dict({"text": TEXTS[::-1], "label": LABELS[::-1]})
    expected = compute_outcomes(toy_bert)
    for data in (
        pd.DataFrame({"Review": TEXTS, "Label": label_names}),
        reversed_dataset.select(range(len(ROWS) - 1, -1, -1)),
        zip(TEXTS, torch.tensor(LABELS), strict=True),
        [*ROWS, ("a row without a label", None)],
    ):
        assert compute_outcomes(toy_bert, data) == expected


def test_autocast_of_caller_changes_no_outcome(compute_outcomes, toy_bert):
    with torch.autocast("cpu", torch.bfloat16):
        outcomes = compute_outcomes(toy_bert, attack="auto")
    assert outcomes == compute_outcomes(toy_bert, attack="auto")


def test_plain_image_network_matches_closed_form():
    linear_victim, threat = tiny_images.LinearVictim(), Linf()
    examples = tiny_images.create_examples(linear_victim, 16, 10, 246)
    expected_ids = [
        row.id
        for row in examples
        if linear_victim.compute_boundary_distance(row, threat) < threat.eps
    ]
    assert 0 < len(expected_ids) < len(examples)
    for convert_image in (torch.clone, lambda pixels: to_pil_image((pixels * 255).round().byte())):
        data = [(convert_image(row.input), row.label) for row in examples]
        report = robustify.evaluate(
            torch.nn.Sequential(linear_victim), data, queries=600, precision=32
        )
        assert report.outcomes["broken"] == expected_ids


def test_timm_model_keeps_its_normalization():
    victim = tiny_images.create_vit()
    data = [(row.input, row.label) for row in tiny_images.create_examples(victim, 12, 0, 256)]
    assert robustify.evaluate(victim.model, data, attack=None).clean_accuracy == 1


@pytest.mark.parametrize(
    ("create_arguments", "message_pattern"),
    [
        (lambda bert: (bert.model, ROWS), "tokenizer"),
        (lambda bert: (bert, TEXTS), "pairs"),
        (lambda bert: (bert, [(["a", "good", "film"], 1)]), "3"),
        (lambda bert: (bert, [("good", 1), (("good", "film"), 1)]), "pairs"),
        (lambda bert: (bert, [("good", torch.tensor([0, 1]))]), "one label"),
        (lambda bert: (bert, []), "no rows"),
        (lambda bert: (3, ROWS), "`model` must be"),
        (lambda bert: (bert, [(torch.rand(3, 4, 4), 0)]), "data is image"),
        (lambda bert: (tiny_images.LinearVictim(), [(torch.rand(3, 6, 6) - 1, 0)]), r"\[0, 1\]"),
    ],
)
def test_evaluate_rejects_invalid_arguments(toy_bert, create_arguments, message_pattern):
    with pytest.raises(robustify.UsageError, match=message_pattern):
        robustify.evaluate(*create_arguments(toy_bert))


def test_evaluate_merges_verdicts_over_list_of_threats(toy_bert, toy_threat, tmp_path):
    threats = [toy_threat]
    threats += [CharacterThreat(language="en", max_edits=budget) for budget in (0.05, 0.5)]
    settings = {"queries": 20, "precision": 32, "gate": robustify.Gate(min_robust_accuracy=0.9)}
    report = robustify.evaluate(toy_bert, ROWS, threat=threats, output=tmp_path, **settings)
    assert any("threat=characters-2" in reason for reason in report.gate.reasons)
    expected = robustify.evaluate(toy_bert, ROWS, threat=threats[2], **settings)
    assert robustify.read_report(tmp_path / "threats/characters-2").outcomes == expected.outcomes
    with pytest.raises(robustify.UsageError, match="non-empty list"):
        robustify.evaluate(toy_bert, ROWS, threat=[])
    with pytest.raises(robustify.UsageError, match="one threat"):
        robustify.evaluate(toy_bert, ROWS, threat=threats, gate=robustify.Gate(baseline=expected))


@pytest.mark.parametrize("threat_name", ["words", "evasion"])
def test_replay_reuses_examples_and_threat_of_previous_run(
    toy_bert, toy_threat, tmp_path, threat_name
):
    threat, rows = toy_threat, tiny.create_reviews(40)
    if threat_name == "evasion":
        threat = EvasionThreat(language="en", families=["typo", "leetspeak"], seed=3)
    settings = {"threat": threat, "samples": 24, "queries": 40, "output": tmp_path}
    expected = robustify.evaluate(toy_bert, rows, **settings)
    report = robustify.evaluate(toy_bert, rows, attack=load_replay(tmp_path), samples=2, seed=1)
    assert len(expected.outcomes["broken"]) > 2
    assert (report.outcomes, report.threat) == (expected.outcomes, expected.threat)


def test_call_resumes_after_failure_with_images_written(tmp_path, monkeypatch):
    linear_victim = tiny_images.LinearVictim()
    data = [
        (row.input, row.label) for row in tiny_images.create_examples(linear_victim, 4, 10, 246)
    ]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("robustify.jobs.runner.write_report", lambda *_: 1 / 0)
        robustify.evaluate(linear_victim, data, attack=Pgd(), output=tmp_path)
    assert (tmp_path / "images").is_dir()
    assert robustify.evaluate(linear_victim, data, attack=Pgd(), output=tmp_path).samples == 4


def test_harden_gives_same_weights_as_command(bert_directory, reviews_directory, tmp_path):
    report = robustify.harden(bert_directory, reviews_directory, output=tmp_path, **SHORT_TRAINING)
    settings = (
        "trainer.max_steps=2 training.validation_samples=4 eval.samples=8 eval.queries=10 "
        f"precision=32 logger=none model={bert_directory} data.path={reviews_directory}"
    )
    assert run_command_line(["train", *settings.split(), f"output={tmp_path}/command"]) == 0
    expected = robustify.read_report(tmp_path / "command")
    assert (report.hashes, report.outcomes) == (expected.hashes, expected.outcomes)
    assert report.hashes["weights"] != report.before.hashes["weights"]
    assert Path(report.model) == tmp_path / "model"


@pytest.mark.parametrize("hook_name", ["on_train_batch_start", "on_train_end"])
def test_sigterm_during_harden_exits_with_nonzero_status(toy_bert, toy_threat, tmp_path, hook_name):
    callback = pl.callbacks.LambdaCallback(
        **{hook_name: lambda *_: signal.raise_signal(signal.SIGTERM)}
    )
    settings = SHORT_TRAINING | {"trainer": {"max_steps": 2, "callbacks": [callback]}}
    with pytest.raises(SystemExit) as exit_info:
        robustify.harden(
            toy_bert, tiny.create_corpus(), threat=toy_threat, output=tmp_path, **settings
        )
    assert exit_info.value.code == 143
    assert not (tmp_path / "model").exists()


def test_api_leaves_model_and_random_states_unchanged(toy_bert, toy_threat, tmp_path):
    weights_hash, random_states = toy_bert.compute_weights_hash(), get_random_states()
    rows = tiny.create_reviews(60)
    settings = {"tokenizer": toy_bert.tokenizer, "threat": toy_threat}
    report = robustify.harden(toy_bert.model, rows, output=tmp_path, **settings | SHORT_TRAINING)
    robustify.evaluate(toy_bert.model, ROWS, queries=10, **settings)
    assert get_random_states() == random_states
    assert toy_bert.compute_weights_hash() == weights_hash != report.hashes["weights"]


def test_harden_creates_named_architecture(toy_threat, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus, settings = tiny.create_corpus(), SHORT_TRAINING | {"trainer": {"max_epochs": 1}}
    report = robustify.harden(None, corpus, victim="textcnn", threat=toy_threat, **settings)
    assert Path(report.model).is_relative_to("outputs")
    assert robustify.as_victim(report.model).compute_weights_hash() == report.hashes["weights"]


def test_harden_exports_weights_of_plain_image_network(tmp_path):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(108, 2))
    initial_weight = network[1].weight.clone()
    data = [(torch.rand(3, 6, 6), index % 2) for index in range(40)]
    report = robustify.harden(network, data, output=tmp_path, **SHORT_TRAINING)
    assert network[1].weight.equal(initial_weight)
    load_model(network, Path(report.model, "model.safetensors"))
    assert not network[1].weight.equal(initial_weight)


@pytest.mark.parametrize(
    ("arguments", "message_pattern"),
    [
        ({"model": lambda texts: [[0.0, 2.0]] * len(texts)}, "not trained"),
        ({"victim": "textcnn"}, "model=None"),
        ({"attack": "isma"}, "`attack` must be"),
        ({"objective": "best"}, "objective=best"),
        ({"training": {"learning_rat": 1}}, "training.learning_rat"),
        ({"trainer": {"devices": 2}}, "trainer.devices=2"),
    ],
)
def test_harden_rejects_invalid_arguments(toy_bert, tmp_path, arguments, message_pattern):
    valid_arguments = {"model": toy_bert, "data": tiny.create_corpus(), "output": tmp_path}
    with pytest.raises(robustify.UsageError, match=message_pattern):
        robustify.harden(**valid_arguments | arguments)


def test_callback_tokenizes_rows_added_to_tokenized_batch(toy_bert, toy_threat):
    model, tokenizer = toy_bert.model, toy_bert.tokenizer
    tokens = dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))
    callback = robustify.AdversarialExamples(
        RandomEdits(), toy_threat, victim=robustify.as_victim(model, tokenizer), keys=("text", "y")
    )
    module = RecordingModule(model, lambda batch: model(batch["input_ids"], labels=batch["y"]).loss)
    batch = module.fit_batch(callback, tokens | {"text": TEXTS, "y": torch.tensor(LABELS)})
    assert len(batch["text"]) == len(batch["y"]) == 2 * len(ROWS)
    expected = tokenizer(batch["text"], padding=True, return_tensors="pt")
    assert all(batch[name].equal(tensor) for name, tensor in expected.items())


def test_callback_rejects_text_pairs_collated_by_side(toy_bert, toy_threat):
    batch = torch.utils.data.default_collate([((text, "the film"), label) for text, label in ROWS])
    module = RecordingModule(toy_bert, lambda batch: toy_bert(batch[0]).sum())
    with pytest.raises(robustify.UsageError, match="2 inputs and 12 labels"):
        module.fit_batch(robustify.AdversarialExamples(RandomEdits(), toy_threat), batch)


def test_callback_attacks_plain_image_network():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 2))
    victim = robustify.as_victim(network, label_names=["a", "b"], image_size=6)
    module = RecordingModule(network, lambda batch: network(batch[0]).sum())
    images, labels = torch.randint(20, 230, (4, 1, 6, 6)) / 255, torch.zeros(4, dtype=torch.long)
    callback = robustify.AdversarialExamples(Pgd(), Linf(), victim=victim, precision=32)
    inputs, _ = module.fit_batch(callback, [images, labels])
    optimal_perturbation = (network[1].weight[1] - network[1].weight[0]).sign().view(6, 6) * 8 / 255
    assert inputs[4:].allclose(images + optimal_perturbation, atol=1e-6)
    with pytest.raises(robustify.UsageError, match=r"\[0, 1\]"):
        module.fit_batch(callback, [images - 0.5, labels])
