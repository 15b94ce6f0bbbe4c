"""Composition of a job's config from the command line, experiment files and defaults."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from robustify.cli import config_groups
from robustify.cli.arguments import CommandLine
from robustify.cli.config import create_job_config
from robustify.cli.main import run_command_line
from robustify.jobs import defaults


def compose_configs(*arguments):
    command_line = CommandLine.parse(list(arguments))
    with config_groups.open_config_groups(command_line.config_directory):
        return [create_job_config("train", job) for job in command_line.expand_jobs()]


def write_user_config(name, text):
    """Write `text` to user_conf/`name`.yaml, and return the arguments that make it available."""
    path = Path("user_conf", f"{name}.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return ["--config-dir", "user_conf"]


def write_experiment(contents):
    text = f"# @package _global_\n{yaml.safe_dump(contents)}"
    return [*write_user_config("experiment/example", text), "+experiment=example"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "chinese_reviews bert evasion isma"),
        ("attack=isma victim=lstm", "chinese_reviews lstm evasion isma"),
        ("attack=hotflip", "english_reviews charcnn_lstm characters hotflip"),
        ("attack=hotflip victim=bert", "english_reviews bert evasion hotflip"),
        ("attack=hotflip threat=words data=chinese_reviews", "chinese_reviews charcnn_lstm words"),
        ("attack=hotflip_words", "english_reviews textcnn words"),
        ("victim=charcnn_lstm_paper", "english_reviews charcnn_lstm_paper evasion isma"),
        ("attack=taylor", "english_reviews textcnn vocabulary taylor"),
        ("attack=taylor threat.lexicon=user.tsv", "english_reviews textcnn words taylor"),
        ("threat.lexicon=user.tsv", "chinese_reviews bert words isma"),
        ("attack=hotflip threat.families=[typo]", "english_reviews charcnn_lstm evasion"),
        ("attack=hotflip training.families=[typo]", "english_reviews charcnn_lstm evasion"),
        ("attack=hotflip training.families=null", "english_reviews charcnn_lstm characters"),
        ("victim=cnn", "digits cnn linf pgd"),
        ("attack=zoo", "digits cnn l2 zoo"),
    ],
)
def test_unspecified_options_get_compatible_defaults(arguments, expected):
    (config,) = compose_configs(*arguments.split())
    options = [config["choices"][group] for group in config_groups.EVALUATION_GROUPS]
    assert " ".join(options).startswith(expected)


def test_command_line_overrides_victim_defaults():
    (config,) = compose_configs("victim=bert", "training.queries=3", "trainer.min_steps=2")
    assert (config["training"]["queries"], config["trainer"]["min_steps"]) == (3, 2)


def test_explicit_attack_setting_also_applies_in_training():
    assert "steps" in compose_configs("attack=pgd")[0]["attack"]["training"]
    assert "steps" not in compose_configs("attack=pgd", "attack.steps=10")[0]["attack"]["training"]


def test_explicit_default_threat_of_attack_gives_same_config():
    assert compose_configs("attack=zoo", "threat=l2") == compose_configs("attack=zoo")


@pytest.mark.parametrize(
    "name", ["评论 (1).csv", "a=b,c.csv", "it's [new].csv", "~tmp~.csv", "${x}.csv", "a\\b.csv"]
)
def test_path_is_parsed_verbatim(name):
    Path(name).write_text("text,label\ngood,1\n")
    assert compose_configs(f"data.path=./{name}")[0]["data"]["path"] == f"./{name}"


def test_multirun_expands_every_combination():
    arguments = ["-m", "attack=glob(hotflip*)", "seed=range(1,3)", "data.label_map=好:1,差:0"]
    configs = compose_configs(*arguments)
    combinations = [(config["choices"]["attack"], config["seed"]) for config in configs]
    assert combinations == [
        (name, seed) for name in ("hotflip", "hotflip_words") for seed in (1, 2)
    ]
    assert configs[0]["data"]["label_map"] == "好:1,差:0"


def test_option_can_come_from_user_directory(capsys):
    arguments = write_user_config("attack/custom", "_target_: custom.Search\nfits: {victim: lstm}")
    assert run_command_line(["train", *arguments, "attack=custom", "--cfg", "job"]) == 0
    assert "victim: lstm" in capsys.readouterr().out


@pytest.mark.parametrize("threats", ["evasion", "[words,evasion]"])
def test_evasion_threat_takes_seed_of_job(threats):
    (config,) = compose_configs(f"threat={threats}", "seed=5")
    assert config["more_threats"].get("evasion", config["threat"])["seed"] == 5


def test_experiment_overrides_defaults_but_not_command_line():
    experiment = {
        "defaults": [{"override /attack": "cw"}, {"override /victim": "vit"}],
        "threat": {"eps": 0.5},  # the default for attack=cw is 3
        "attack": {"steps": 7},
    }
    arguments = write_experiment(experiment)
    expected = compose_configs("attack=cw", "victim=vit", "threat.eps=0.5", "attack.steps=7")
    assert compose_configs(*arguments) == expected
    (config,) = compose_configs(*arguments, "victim=cnn", "threat.eps=2")
    assert (config["choices"]["victim"], config["threat"]["eps"]) == ("cnn", 2)


def test_experiment_can_set_inputs_and_output(bert_directory, reviews_directory):
    experiment = {
        "defaults": [{"override /attack": "none"}, {"override /logger": "none"}],
        "model": str(bert_directory),
        "data": {"path": str(reviews_directory)},
        "output": "run-${seed}",
        "gate": {"min_clean_accuracy": 0.99},
    }
    assert run_command_line(["evaluate", *write_experiment(experiment), "seed=4"]) == 3
    assert Path("run-4/report.json").exists()


@pytest.mark.parametrize(
    ("experiment", "key"),
    [
        ({"hydra": {"run": {"dir": "run"}}}, "hydra.run.dir"),
        ({"gate": {"min_robust_acuracy": 0.5}}, "gate.min_robust_acuracy"),
    ],
)
def test_unsupported_experiment_key_is_rejected_by_name(experiment, key, capsys):
    assert run_command_line(["train", *write_experiment(experiment)]) == 2
    assert key in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hydra.run.dir=run", "hydra.run.dir is not supported"),
        ("-m hydra.sweep.dir=run", "hydra.sweep.dir is not supported"),
        ("-m hydra/launcher=joblib", "hydra/launcher is not supported"),
        ("-m seed=interval(0,1)", "interval(0,1) is not supported"),
        ("-m attack=glob(missing*)", "glob(missing*) matches no value"),
        ("--config-name other", "--config-name is not supported"),
        ("threat=[words,linf]", "threat=linf is for image"),
        ("threat=[words,typo]", "There is no threat=typo"),
        ("threat=[words,characters] gate.baseline=earlier", "one threat"),
        ("objective=best", "There is no objective=best"),
        ("objective=freelb victim=cnn", "objective=freelb is for text"),
    ],
)
def test_unsupported_setting_is_rejected_by_name(arguments, message, capsys):
    assert run_command_line(["train", "victim=textcnn", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().glob("outputs/*"))


@pytest.mark.parametrize("victim", ["bert", "charcnn_lstm_paper", "textcnn", "cnn", "vit"])
def test_api_defaults_equal_command_defaults(victim):
    (config,) = compose_configs(f"victim={victim}")
    api_config = defaults.load_training_defaults(victim)
    del api_config["victim"]["fits"]
    for section in ("victim", "training", "trainer"):
        assert api_config[section] == config[section]


def test_help_and_config_errors_do_not_import_torch():
    program = (
        "import sys; from robustify.cli.main import run_command_line;"
        "assert run_command_line(['train', '--help']) == 0;"
        "assert run_command_line(['train', 'attack=isma', 'victim=vit']) == 2;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
