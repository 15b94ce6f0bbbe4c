"""End-to-end behavior of `train` and `evaluate`."""

import csv
import re
import shutil
from pathlib import Path

import pytest
import transformers

from robustify import read_examples, read_report
from robustify.cli import config_groups
from robustify.cli.main import run_command_line
from robustify.training import generator
from robustify.victims import identification
from tests import tiny

SHORT_TRAINING = (
    "trainer.max_steps=1",
    "training.validation_samples=4",
    "eval.samples=8",
    "eval.queries=10",
)
with config_groups.open_config_groups():
    TEXT_ATTACKS = {
        name: config_groups.get_compatibility("attack", name)["victim"].replace("bert", "lstm")
        for name in config_groups.list_options("attack")
        if config_groups.get_compatibility("attack", name).get("modality") == "text"
    }


@pytest.fixture
def run_without_lexicon(toy_settings):
    """A function like `run_command`, without the toy lexicon that selects `threat=words`."""
    settings = [setting for setting in toy_settings if not setting.startswith("threat.")]
    return lambda command, *arguments: run_command_line([command, *settings, *arguments])


def predict_with_transformers(directory, texts):
    classifier = transformers.pipeline("text-classification", model=str(directory))
    return [prediction["label"] for prediction in classifier(texts)]


def read_adversarial_rows(directory):
    return [row for row in read_examples(directory) if row["status"] == "broken"]


def save_without_head(victim, directory):
    victim.model.bert.save_pretrained(directory)
    victim.tokenizer.save_pretrained(directory)


def test_train_exports_hardened_model_for_plain_transformers(run_command, reviews_directory):
    assert run_command("train", "training.learning_rate=0.003", "trainer.max_epochs=6") == 0
    report = read_report("run")
    assert report.robust_accuracy > report.before.robust_accuracy + 0.15
    assert report.hashes["weights"] != report.before.hashes["weights"]
    rows = list(csv.DictReader((reviews_directory / "test.csv").read_text().splitlines()))
    predictions = predict_with_transformers("run/model", [row["text"] for row in rows])
    correct_count = sum(label == row["label"] for label, row in zip(predictions, rows, strict=True))
    assert correct_count / len(rows) == report.split_clean_accuracy

    assert run_command("evaluate", "model=run/model", "output=again", "gate.baseline=run") == 0
    assert read_report("again").hashes == report.hashes


def test_new_head_is_warmed_up_and_takes_label_names_from_data(run_command, toy_bert):
    save_without_head(toy_bert, "headless")
    settings = ["model=headless", "training.learning_rate=0.003", "eval.queries=10"]
    assert run_command("train", *settings) == 0
    assert read_report("run").before.clean_accuracy > 0.9
    predictions = predict_with_transformers("run/model", ["the film was good", "a bad plot"])
    assert predictions == ["positive", "negative"]


def test_excessive_clean_drop_fails_without_gate_and_exports_no_model(run_command):
    assert run_command("train", *SHORT_TRAINING, "training.learning_rate=1", "attack=none") == 3
    report = read_report("run")
    assert report.split_clean_accuracy < report.before.split_clean_accuracy - 0.2
    assert report.gate.verdict == "fail"
    assert not Path("run/model").exists()
    assert Path(report.model).samefile("run/rejected-model")


@pytest.mark.parametrize("precision", ["auto", "32"])
def test_adversarial_examples_are_misclassified_by_plain_transformers(
    run_command, bert_directory, precision
):
    assert run_command("evaluate", "attack=isma", f"precision={precision}") == 0
    rows = read_adversarial_rows("run")
    predictions = predict_with_transformers(bert_directory, [row["adversarial"] for row in rows])
    assert len(rows) > 5
    for row, prediction in zip(rows, predictions, strict=True):
        assert prediction != tiny.CLASSES[row["label"]]


@pytest.mark.parametrize(
    ("settings", "status", "verdict"),
    [
        ("attack=none", 0, "unset"),
        ("gate.min_robust_accuracy=0.01", 0, "pass"),
        ("gate.min_robust_accuracy=0.95", 3, "fail"),
        ("gate.min_class_robust_accuracy=0.95", 3, "fail"),
        (
            "gate.min_clean_accuracy=0.01 data.label_map=positive:negative,negative:positive",
            3,
            "inconclusive",
        ),
    ],
)
def test_exit_status_follows_verdict(run_command, capsys, settings, status, verdict):
    assert run_command("evaluate", *settings.split()) == status
    assert read_report("run").gate.verdict == verdict
    assert f"Verdict: {verdict}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "setting", "message_pattern"),
    [
        ("train", "data.path=missing.csv", "missing.csv"),
        ("train", "data.label_column=stars", "stars"),
        ("evaluate", "data.path=unknown_label.csv", "neutral"),
        ("evaluate", "model=headless", "classification head"),
        ("evaluate", "model=./missing", "missing"),
        ("train", "attack=pgd", "attack may be .*isma"),
        ("train", "attack=ismar", "Choose from"),
        ("train", "trainer.max_epoch=1", "max_epoch"),
        ("train", "trainer.precision=17", "recision"),
        ("train", "trainer.devices=0", "trainer.devices=0"),
        ("train", "gate.min_robust_acuracy=0.5", "min_robust_acuracy"),
        ("train", "gate.min_robust_accuracy=60", "gate.min_robust_accuracy=60"),
        ("train", "attack.target=neutral", "attack.target=neutral"),
        ("train", "precision=16", "precision"),
        ("train", "trainer.max_epochs=-1", "trainer.max_epochs"),
        ("evaluate", "precision=16", "precision"),
        ("evaluate", "seed=-1", "seed=-1"),
        ("evaluate", "gate.baseline=", "no value"),
        ("evaluate", "+gate.min_robust=0.5", "gate.min_robust"),
        ("evaluate", "attack.surrogate=headless", "attack with gradients"),
        ("evaluate", "eval.queries=0", "eval.queries"),
    ],
)
def test_invalid_input_is_rejected_in_one_line_before_any_file_is_written(
    run_command, toy_bert, capsys, command, setting, message_pattern
):
    Path("unknown_label.csv").write_text("text,label\ngood,positive\nso so,neutral\n")
    save_without_head(toy_bert, "headless")
    assert run_command(command, setting) == 2
    (message,) = (line for line in capsys.readouterr().err.splitlines() if "error" in line)
    assert re.search(message_pattern, message)
    assert not Path("run").exists()


def test_model_is_identified_once(run_command, monkeypatch):
    created_specs, initialize = [], identification.ModelSpec.__init__

    def record_spec(spec, *arguments, **keywords):
        created_specs.append(spec)
        initialize(spec, *arguments, **keywords)

    monkeypatch.setattr(identification.ModelSpec, "__init__", record_spec)
    assert run_command("evaluate", "attack=none") == 0
    assert len(created_specs) == 1


def test_paths_need_only_shell_quoting(run_command, bert_directory, reviews_directory, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    shutil.copytree(bert_directory, "home/模型 (1)")
    shutil.copytree(reviews_directory, "home/评论, a=b [新]")
    settings = ["model=~/模型 (1)", "data.path=~/评论, a=b [新]", "output=~/结果 (2)"]
    assert run_command("evaluate", "attack=none", *settings) == 0
    assert read_report("~/结果 (2)").samples == len(list(read_examples("~/结果 (2)"))) == 48


def test_same_attacks_run_before_and_after_training(run_command):
    run_command("train", "attack=random", "gate.min_robust_accuracy=0.01", *SHORT_TRAINING[:3])
    report = read_report("run")
    attack_names = [attack.name for attack in report.attacks]
    assert attack_names == [attack.name for attack in report.before.attacks]
    assert attack_names[0] == "random" and "additive" in attack_names


def test_overlap_of_test_and_training_rows_is_reported(run_command, reviews_directory):
    Path("overlapping").mkdir()
    for split in ("train", "test"):
        shutil.copy(reviews_directory / "test.csv", f"overlapping/{split}.csv")
    assert run_command("evaluate", "data.path=overlapping", "attack=none") == 0
    assert any("48 test rows" in finding.message for finding in read_report("run").findings)


def test_language_without_synonyms_is_hardened_under_default_threat():
    adjectives = (("خراب", "ضعیف", "افتضاح"), ("عالی", "زیبا", "فوق‌العاده"))
    texts = [f"گوشی‌های مدل {index} {adjectives[index % 2][index % 3]} است" for index in range(200)]
    lines = [f"{text},{index % 2}" for index, text in enumerate(texts)]
    Path("persian.csv").write_text("\n".join(["text,label", *lines]), "utf-8")
    settings = "data.path=persian.csv output=run trainer.max_epochs=1 eval.queries=20 logger=none"
    assert run_command_line(["train", "victim=textcnn", *settings.split()]) == 0
    threat = read_report("run").threat
    assert (threat["name"], threat["language"]) == ("evasion", "other")
    assert "typo" in threat["families"] and "synonym" not in threat["families"]
    assert all(row["input"] == texts[row["id"]] for row in read_examples("run"))
    rows = read_adversarial_rows("run")
    assert rows
    for row in rows:
        assert row["input"] != row["adversarial"] and 0 < row["size"] <= 2


def test_multirun_continues_after_failed_gate_and_logs_one_wandb_run_per_job(run_command):
    settings = ["gate.min_clean_accuracy=0.99,0.01", "attack=none", "logger=wandb"]
    assert run_command("evaluate", "-m", *settings) == 3
    assert [read_report(f"run/{index}").gate.verdict for index in (0, 1)] == ["fail", "pass"]
    for index in (0, 1):
        assert len(list(Path(f"run/{index}/wandb").glob("offline-run-*"))) == 1


@pytest.mark.parametrize(("attack", "victim"), TEXT_ATTACKS.items())
def test_text_attack_trains_on_built_in_sample(attack, victim):
    settings = "data.train_rows=64 data.validation_rows=8 data.test_rows=4 output=run logger=none"
    arguments = [f"attack={attack}", f"victim={victim}", "training.max_clean_drop=null"]
    assert run_command_line(["train", *arguments, *settings.split(), *SHORT_TRAINING]) == 0
    report = read_report("run")
    assert report.hashes["weights"] != report.before.hashes["weights"]


def test_gate_must_hold_under_every_threat(run_command):
    rows = [f"{word}\t{word.upper()}" for word in tiny.WORDS]  # the tokenizer ignores case
    Path("harmless.tsv").write_text("\n".join(["word\tcandidates", *rows]))
    settings = ["threat.lexicon=harmless.tsv", "gate.min_robust_accuracy=0.6", "eval.samples=24"]
    assert run_command("evaluate", "threat=[words,characters]", "eval.queries=200", *settings) == 3
    word_report, character_report = read_report("run"), read_report("run/threats/characters")
    assert word_report.robust_accuracy > 0.9 > character_report.robust_accuracy
    assert word_report.gate.verdict == character_report.gate.verdict == "fail"
    assert "Under threat=characters" in word_report.gate.reasons[-1]
    assert run_command("evaluate", "threat=words", *settings) == 0
    assert not Path("run/threats").exists()


def test_training_under_two_threats_evaluates_both_before_and_after(run_command):
    settings = ["threat=[words,characters]", "objective=freelb"]
    assert run_command("train", *settings, *SHORT_TRAINING, "trainer.max_steps=2") == 0
    word_report, character_report = read_report("run"), read_report("run/threats/characters")
    assert (word_report.threat["name"], character_report.threat["name"]) == ("words", "characters")
    assert word_report.before.hashes["weights"] == character_report.before.hashes["weights"]
    assert (
        word_report.hashes["weights"]
        == character_report.hashes["weights"]
        != character_report.before.hashes["weights"]
    )


def test_training_families_are_independent_of_evaluated_families(run_without_lexicon, monkeypatch):
    trained_families, run_attack = set(), generator.run_attack

    def record_families(attack, oracle, threat, states):
        trained_families.update(threat.perturbations)
        return run_attack(attack, oracle, threat, states)

    monkeypatch.setattr(generator, "run_attack", record_families)
    settings = ["training.families=[typo,masking]", "threat.families=[typo,leetspeak]"]
    assert run_without_lexicon("train", *settings, *SHORT_TRAINING) == 0
    assert trained_families == {"typo", "masking"}
    is_trained = {family.name: family.trained for family in read_report("run").families}
    assert is_trained == {"typo": True, "leetspeak": False}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("training.families=[pinyin]", "error: training.families=['pinyin'] is invalid"),
        ("training.families=[]", "error: training.families=[] is invalid"),
        ("training.families=[typo] threat=characters", "applies only to threat=evasion"),
    ],
)
def test_invalid_training_families_are_rejected(run_without_lexicon, capsys, settings, message):
    assert run_without_lexicon("train", *settings.split()) == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("earlier_settings", "replay_settings"),
    [
        ("threat=characters threat.max_edits=0.2", ""),
        ("threat.lexicon={lexicon} threat.max_edits=0.5", ""),
        ("seed=3 threat.families=[typo,leetspeak] threat.max_edits=0.5", ""),
        ("seed=3 threat.families=[typo,leetspeak]", "threat=evasion"),
    ],
)
def test_replay_inherits_threat_of_previous_run(
    run_without_lexicon, lexicon_file, earlier_settings, replay_settings
):
    settings = earlier_settings.format(lexicon=lexicon_file).split()
    settings += ["eval.samples=12", "eval.queries=60", "output=earlier"]
    assert run_without_lexicon("evaluate", *settings) == 0
    settings = ["attack=replay", "attack.report=earlier", *replay_settings.split()]
    assert run_without_lexicon("evaluate", *settings) == 0
    earlier_report, replay_report = read_report("earlier"), read_report("run")
    assert replay_report.threat == earlier_report.threat
    assert replay_report.outcomes["broken"] == earlier_report.outcomes["broken"] != []
