"""Settings, numerical precision, side effects and recovery of a hardening run."""

import errno
import io
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import MixedPrecision

from robustify.attacks.text.isma import Isma
from robustify.data.examples import Split
from robustify.errors import UsageError
from robustify.training import resuming, state_files
from robustify.training.batch_loader import BatchLoader
from robustify.training.module import Classifier
from tests import tiny, tiny_images


class SimulatedCrashError(Exception):
    """Raised by a test to abort training."""


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def corrupt_file(path):
    """Overwrite part of the content, and keep the size and the archive's directory."""
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = b"\x01" * 4096
    path.write_bytes(content)


def replace_with_other_format(path):
    torch.save({"weights": {}}, path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("batch_size", 0),
        ("learning_rate", float("nan")),
        ("warmup_epochs", 1.5),
        ("adversarial_share", 2),
        ("queries", True),
        ("max_clean_drop", "2%"),
        ("augment", {"shift": 0.1, "flip": False, "rotate": 5}),
    ],
)
def test_training_config_rejects_invalid_values(training_config, name, value):
    with pytest.raises(UsageError, match=f"training.{name}="):
        replace(training_config, **{name: value})


@pytest.mark.parametrize("precision", ["bf16-true", "16-true", "64-true", 64, "transformer-engine"])
def test_hardening_rejects_precision_without_float32_weights(precision, hardening_factory):
    with pytest.raises(UsageError, match=f"trainer.precision={precision} is not supported"):
        hardening_factory(tiny_images.LinearVictim(), trainer={"precision": precision})


@pytest.mark.parametrize("max_norm", [0.01, 1000])
def test_gradient_clipping_applies_to_unscaled_gradients(max_norm, training_config):
    victim = tiny_images.LinearVictim()
    images = torch.stack([example.input for example in tiny_images.create_examples(victim, 8)])
    batch = {"inputs": images, "labels": torch.zeros(8).long()}
    loss = torch.nn.functional.cross_entropy(victim(images), batch["labels"])
    unclipped_norm = torch.autograd.grad(loss, victim.layer.weight)[0].norm().item()
    # On a CPU, Lightning enables loss scaling only through an explicit plugin.
    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=1024))
    options = {"max_steps": 1, "gradient_clip_val": max_norm, "accelerator": "cpu"}
    trainer = pl.Trainer(plugins=[precision], **options, **tiny.QUIET_TRAINER_OPTIONS)
    loader = torch.utils.data.DataLoader([batch], batch_size=None)
    trainer.fit(Classifier(victim, training_config), loader)
    # After one step, Adam's first moment is (1 - beta1) times the gradient that it received.
    first_moment = trainer.optimizers[0].state[victim.layer.weight]["exp_avg"]
    expected_norm = min(unclipped_norm, max_norm)
    assert first_moment.norm().item() / 0.1 == pytest.approx(expected_norm, rel=0.01)


def test_half_precision_weights_are_trained_in_float32(hardening_factory):
    victim = tiny.create_transformer("bert").bfloat16()
    hardening_factory(victim).run_hardening()
    assert {weight.dtype for weight in victim.parameters()} == {torch.float32}


def test_hardening_neither_reads_nor_changes_global_rng(toy_bert, hardening_factory):
    victims = [toy_bert, deepcopy(toy_bert)]
    for seed, victim in enumerate(victims):
        expected_state = torch.manual_seed(seed).get_state()
        hardening_factory(victim, {"queries": 2}, attack=Isma()).run_hardening()
        assert torch.get_rng_state().equal(expected_state)
    assert victims[0].compute_weights_hash() == victims[1].compute_weights_hash()


def test_image_augmentation_depends_only_on_batch_index(training_config):
    victim = tiny_images.LinearVictim()
    victim.prepare_input = torch.clone
    split = Split.from_inputs(torch.rand(8, 3, 6, 6), [0] * 8)
    config = replace(training_config, batch_size=4, augment={"shift": 0.3, "flip": True})
    rng_state = torch.get_rng_state()
    _, expected = BatchLoader(split, victim, config)
    resumed_loader = BatchLoader(split, victim, config)
    resumed_loader.next_batch_index = 1
    assert next(iter(resumed_loader))["inputs"].equal(expected["inputs"])
    assert torch.get_rng_state().equal(rng_state)


def test_progress_is_sent_to_callback_when_output_is_not_terminal(
    toy_bert, hardening_factory, capsys
):
    updates = []
    hardening_factory(
        toy_bert,
        trainer_options={"logger": False, "max_steps": 2},
        on_progress=lambda *update: updates.append(update),
    ).run_hardening()
    assert updates == [("train", 1, 2), ("train", 2, 2)]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("file_name", ["train.ckpt", "train.pt"])
def test_only_valid_state_file_is_resumed(
    file_name, toy_bert, hardening_factory, tmp_path, monkeypatch
):
    monkeypatch.setattr(resuming, "MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(resuming, "MAX_CHECKPOINT_TIME_FRACTION", 1e9)

    def run_hardening(directory, crash_step=None):
        victim, steps = deepcopy(toy_bert), []

        def record_step(_phase, step, _total_steps):
            if step == crash_step:
                raise SimulatedCrashError
            steps.append(step)

        config, trainer = {"validations": 3, "batch_size": 8}, {"max_steps": 3}
        options = {"checkpoint_directory": directory, "on_progress": record_step}
        result = hardening_factory(victim, config, trainer, **options).run_hardening()
        return steps, (victim.compute_weights_hash(), result)

    _, expected = run_hardening(tmp_path)
    if file_name == "train.ckpt":
        (tmp_path / "train.pt").unlink()
        with pytest.raises(SimulatedCrashError):
            run_hardening(tmp_path, crash_step=3)
    content = (tmp_path / file_name).read_bytes()
    assert run_hardening(tmp_path) == ([3] if file_name == "train.ckpt" else [], expected)
    for invalidate_file in (truncate_file, corrupt_file, replace_with_other_format):
        path = tmp_path / invalidate_file.__name__ / file_name
        path.parent.mkdir()
        path.write_bytes(content)
        invalidate_file(path)
        assert run_hardening(path.parent) == ([1, 2, 3], expected)


@pytest.mark.parametrize("capacity", [0, 1000, 20_000])
def test_full_disk_raises_enospc(capacity, tmp_path, monkeypatch):
    class BoundedFile(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > capacity:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    @contextmanager
    def replace_on_full_disk(_path):
        yield SimpleNamespace(open=lambda _mode: BoundedFile())

    monkeypatch.setattr(state_files, "replace_atomically", replace_on_full_disk)
    with pytest.raises(OSError, match=r"train\.pt") as error:
        state_files.save_state_file({"weights": torch.zeros(10_000)}, tmp_path / "train.pt")
    assert error.value.errno == errno.ENOSPC
