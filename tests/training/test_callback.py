"""`AdversarialExamples` in a user's own `LightningModule`."""

import pickle

import pytorch_lightning as pl
import torch

from robustify.attacks.image.bim import Pgd
from robustify.attacks.text.isma import Isma
from robustify.threats.image.ball import Linf
from robustify.training.batch_loader import BatchLoader
from robustify.training.callback import AdversarialExamples
from tests import tiny, tiny_images


class ObservedModule(pl.LightningModule):
    """A module that passes each training batch to `on_batch`."""

    def __init__(self, victim, on_batch):
        super().__init__()
        self.victim = victim.train()
        self.on_batch = on_batch

    def training_step(self, batch):
        self.on_batch(batch)
        return torch.nn.functional.cross_entropy(self.victim(batch["inputs"]), batch["labels"])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)


def fit_module(module, callback, loader):
    pl.Trainer(max_epochs=1, callbacks=[callback], **tiny.QUIET_TRAINER_OPTIONS).fit(module, loader)


def test_callback_attacks_current_weights(toy_bert, toy_threat, training_config):
    verified_rows = []

    def compare_with_brute_force(batch):
        assert all(module.training for module in toy_bert.modules())
        clean_row_count = len(batch["labels"]) - len(batch["sources"])
        predict = toy_bert.eval().create_predictor(low_precision=False)
        for row, source_row in enumerate(batch["sources"].tolist(), clean_row_count):
            label = batch["labels"][source_row]
            space = toy_threat.space(batch["inputs"][source_row])
            assert batch["labels"][row] == label
            if space.has_at_most(4):
                texts = [batch["inputs"][row], *map(space.render, space.enumerate_edits())]
                probabilities = predict(texts).softmax(1)[:, label]
                assert probabilities[0] < 0.5 or probabilities[0] <= probabilities.min() + 1e-6
                verified_rows.append(source_row)
        toy_bert.train()

    callback = AdversarialExamples(Isma(), toy_threat, queries=30, precision=32)
    loader = BatchLoader(tiny.create_corpus(length=5).splits["train"], toy_bert, training_config)
    fit_module(ObservedModule(toy_bert, compare_with_brute_force), callback, loader)
    assert len(verified_rows) > 5


def test_unpickled_callback_ramps_over_trainer_steps():
    victim, batches = tiny_images.LinearVictim(), []
    images = torch.stack([example.input for example in tiny_images.create_examples(victim, 4)])
    callback = AdversarialExamples(Pgd(steps=4, step_size=1), Linf("16/255"), ramp=0.5)
    dataset = [{"inputs": images, "labels": torch.zeros(4).long()} for _ in range(8)]
    loader = torch.utils.data.DataLoader(dataset, batch_size=None)
    fit_module(ObservedModule(victim, batches.append), pickle.loads(pickle.dumps(callback)), loader)
    radii = [round(255 * float((batch["inputs"][4:] - images).abs().max())) for batch in batches]
    assert radii == [4, 8, 12, 16, 16, 16, 16, 16]
