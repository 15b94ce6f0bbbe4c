"""Files written by release 1dab880 still load, and its seeded verdicts are reproduced."""

import json
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch

import robustify
from robustify.attacks.image.bim import Pgd
from robustify.attacks.image.square import Square
from robustify.attacks.text.additive import Additive
from robustify.attacks.text.charmer import Charmer
from robustify.attacks.text.greedy import Greedy
from robustify.attacks.text.hotflip import HotFlip
from robustify.attacks.text.isma import Isma
from robustify.threats.image.ball import L2, Linf
from robustify.threats.text.characters import CharacterThreat
from robustify.threats.text.chinese.paper_edits import CWordAttackerThreat, HomophoneThreat
from robustify.threats.text.words import WordThreat
from tests import tiny

RELEASE_DIRECTORY = Path(__file__).with_name("1dab880")
TEST_FILE = RELEASE_DIRECTORY / "test.csv"
LEXICON_THREAT = WordThreat(language="en", lexicon=RELEASE_DIRECTORY / "lexicon.tsv")
CHARACTER_THREAT = CharacterThreat(language="en", max_edits=0.03)
# By name: the model, threat, attack and query budget of a recorded run.
RECORDED_RUNS = {
    "bert-words-auto": ("bert", LEXICON_THREAT, "auto", 200),
    "bert-words-isma": ("bert", LEXICON_THREAT, Isma(), 60),
    "bert-words-hotflip": ("bert", LEXICON_THREAT, HotFlip(), 60),
    "textcnn-words-greedy": ("textcnn", LEXICON_THREAT, Greedy(), 60),
    "textcnn-words-additive": ("textcnn", LEXICON_THREAT, Additive(), 60),
    "textcnn-characters-charmer": ("textcnn", CHARACTER_THREAT, Charmer(), 100),
    "cnn-linf-auto": ("cnn", Linf("8/255"), "auto", None),
    "cnn-linf-square": ("cnn", Linf("10/255"), Square(), 100),
    "cnn-l2-pgd": ("cnn", L2(0.4), Pgd(), None),
}


def read_json(name):
    return json.loads((RELEASE_DIRECTORY / name).read_text("utf-8"))


def read_text_rows():
    rows = [line.split(",") for line in TEST_FILE.read_text().splitlines()[1:]]
    return [(text, tiny.CLASSES.index(label)) for text, label in rows]


def create_image_rows():
    labels = torch.arange(18) % 3
    levels = torch.randint(60, 160, (18, 3, 8, 8), generator=torch.Generator().manual_seed(0))
    levels[torch.arange(18), labels] += 25
    return list(zip(levels / 255, labels.tolist(), strict=True))


def assert_contains(actual, expected):
    """Assert that `actual` has every value of `expected`; its dictionaries may have extra keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key] if isinstance(actual, dict) else vars(actual)[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("name", read_json("logits.json"))
def test_native_model_gives_recorded_logits(name):
    victim = robustify.as_victim(RELEASE_DIRECTORY / name)
    rows = create_image_rows() if name == "cnn" else read_text_rows()
    logits = victim(victim.collate([model_input for model_input, _ in rows[:4]]))
    expected = torch.tensor(read_json("logits.json")[name])
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)


def test_report_and_examples_load_with_every_field():
    report = robustify.read_report(RELEASE_DIRECTORY / "baseline")
    assert_contains(report, read_json("baseline/report.json"))
    examples = list(robustify.read_examples(RELEASE_DIRECTORY / "baseline"))
    assert [example["input"] for example in examples] == [text for text, _ in read_text_rows()]


def test_report_serves_as_baseline_under_word_threat():
    baseline = robustify.read_report(RELEASE_DIRECTORY / "baseline")
    report = robustify.evaluate(
        RELEASE_DIRECTORY / "textcnn",
        TEST_FILE,
        threat=WordThreat(language="en"),
        gate=robustify.Gate(baseline=baseline),
        precision=32,
    )
    assert report.gate.verdict == "pass"
    assert (report.outcomes, report.hashes) == (baseline.outcomes, baseline.hashes)


def test_threat_descriptions_match_recorded_ones():
    threats = {
        "words-en": WordThreat(language="en"),
        "words-zh": WordThreat(language="zh"),
        "words-file": LEXICON_THREAT,
        "homophones": HomophoneThreat(language="zh"),
        "cwordattacker": CWordAttackerThreat(language="zh"),
    }
    descriptions = {name: threat.describe() for name, threat in threats.items()}
    assert descriptions == read_json("threats.json")


@pytest.mark.parametrize("name", RECORDED_RUNS)
def test_seeded_run_gives_recorded_verdict(name):
    model, threat, attack, query_budget = RECORDED_RUNS[name]
    report = robustify.evaluate(
        RELEASE_DIRECTORY / model,
        create_image_rows() if model == "cnn" else TEST_FILE,
        threat=threat,
        attack=attack,
        gate=robustify.Gate(min_robust_accuracy=0.05) if attack == "auto" else None,
        queries=query_budget,
        precision=32,
        seed=1,
    )
    actual = {"verdict": report.gate.verdict, "outcomes": report.outcomes}
    assert actual == read_json("verdicts.json")[name]


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.victim = robustify.as_victim(RELEASE_DIRECTORY / "textcnn")

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.victim(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


@pytest.mark.parametrize("max_epochs", [1, 2])
def test_callback_resumes_from_lightning_checkpoint(max_epochs):
    path = RELEASE_DIRECTORY / "callback.ckpt"
    checkpoint = torch.load(path, weights_only=True)
    (stored_state,) = checkpoint["callbacks"]["AdversarialExamples"]["processes"]
    callback = robustify.AdversarialExamples(Isma(population=4), LEXICON_THREAT, queries=8)
    loader = torch.utils.data.DataLoader(read_text_rows()[:8], batch_size=4)
    trainer = pl.Trainer(max_epochs=max_epochs, callbacks=[callback], **tiny.QUIET_TRAINER_OPTIONS)
    trainer.fit(Module(), loader, ckpt_path=path, weights_only=True)
    (restored_state,) = callback.state_dict()["processes"]
    assert restored_state[0] == 8 * max_epochs  # attacked rows, including the stored count
    assert (restored_state == stored_state) == (max_epochs == 1)
