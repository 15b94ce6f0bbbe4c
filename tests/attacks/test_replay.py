"""`attack=replay`, and the alignment that recovers the edits of a saved adversarial text."""

import random

import pytest
from PIL import Image

from robustify.cli.main import run_command_line
from robustify.data.examples import Corpus, Split
from robustify.errors import UsageError
from robustify.evaluation.evaluator import Evaluator
from robustify.replaying import load_replay
from robustify.reporting.examples import open_example_log, read_examples
from robustify.reporting.files import read_report, write_report
from robustify.threats import CharacterThreat, Linf
from robustify.victims.deployed.functions import ImageFunction


@pytest.mark.parametrize("seed", range(12))
def test_find_edits_returns_minimum_edit_count(seed):
    rng = random.Random(seed)

    def sample_text(index):
        first_side, second_side = (
            "".join(rng.choices("aab ", k=rng.randint(1, 4))) for _ in range(2)
        )
        return (first_side, second_side) if index % 2 else first_side + second_side

    space = CharacterThreat(language="en", alphabet="ab", max_edits=0.3).space(sample_text(seed))
    min_edit_counts = {space.text: 0}
    for edits in space.enumerate_edits():
        min_edit_counts.setdefault(space.render(edits), len(edits))
    for target in [*min_edit_counts, *map(sample_text, range(50))]:
        edits = space.find_edits(target)
        if target in min_edit_counts:
            assert space.admits(edits)
            assert (space.render(edits), len(edits)) == (target, min_edit_counts[target])
        else:
            assert edits is None


@pytest.fixture(scope="module")
def common_settings(bert_directory, reviews_directory, lexicon_file):
    return [
        f"model={bert_directory}",
        f"data.path={reviews_directory}",
        f"threat.lexicon={lexicon_file}",
        "threat.max_edits=0.5",
        "logger=none",
    ]


@pytest.fixture(scope="module")
def earlier_directory(common_settings, tmp_path_factory):
    directory = tmp_path_factory.mktemp("earlier")
    settings = ["seed=5", "eval.samples=30", f"output={directory}"]
    assert run_command_line(["evaluate", *common_settings, *settings]) == 0
    return directory


@pytest.fixture
def replay_settings(common_settings, earlier_directory, tmp_path):
    settings = ["attack=replay", f"attack.report={earlier_directory}", f"output={tmp_path}/replay"]
    return [*common_settings, *settings]


def test_replay_reproduces_adversarial_texts_at_one_query_each(
    replay_settings, earlier_directory, tmp_path
):
    assert run_command_line(["evaluate", *replay_settings]) == 0
    assert read_report(earlier_directory).outcomes["broken"]
    for expected, actual in zip(
        read_examples(earlier_directory), read_examples(tmp_path / "replay"), strict=True
    ):
        assert actual["id"] == expected["id"]
        assert actual.get("adversarial") == expected.get("adversarial")
        assert actual["queries"] == (expected["status"] == "broken")


def test_gated_replay_also_runs_suite(replay_settings, earlier_directory, tmp_path):
    assert run_command_line(["evaluate", *replay_settings, "gate.min_robust_accuracy=0.9"]) == 3
    report = read_report(tmp_path / "replay")
    assert report.suite
    assert report.attacks[0].name == "replay"
    assert report.attacks[0].broken == len(read_report(earlier_directory).outcomes["broken"])


def test_examples_outside_threat_are_skipped_only_with_partial(
    replay_settings, earlier_directory, tmp_path, capsys
):
    arguments = ["evaluate", *replay_settings, "threat.max_edits=0.1"]
    assert run_command_line(arguments) == 2
    assert "max_edits 0.5" in capsys.readouterr().err
    assert run_command_line([*arguments, "attack.partial=true"]) == 0
    expected_ids = [row["id"] for row in read_examples(earlier_directory) if row.get("size") == 1]
    assert read_report(tmp_path / "replay").outcomes["broken"] == expected_ids


@pytest.mark.parametrize(
    ("command", "setting", "message"),
    [
        ("evaluate", "data.path={reviews}/train.csv", "run to replay"),
        ("evaluate", "data.path={reviews}/validation.csv", "not in this test split"),
        ("evaluate", "eval.samples=5", "would skip some"),
        ("evaluate", "attack.report=null", "attack.report=DIRECTORY"),
        ("evaluate", "attack.report={reviews}", "report.json"),
        ("train", "seed=0", "cannot be trained on"),
    ],
)
def test_replay_rejects_invalid_settings(
    command, setting, message, replay_settings, reviews_directory, capsys
):
    assert (
        run_command_line([command, *replay_settings, setting.format(reviews=reviews_directory)])
        == 2
    )
    assert message in capsys.readouterr().err


def create_brightness_victim(threshold, image_size=4):
    def predict(batch):
        return batch.mean((1, 2, 3)) - threshold / 255

    return ImageFunction(predict, ["dark", "light"], image_size=image_size)


def create_gray_corpus(levels):
    images = [Image.new("RGB", (4, 4), (level,) * 3) for level in levels]
    split = Split.from_inputs(images, [level > 128 for level in levels])
    return Corpus("gray", "image", {"test": split}, ("dark", "light"))


def test_replayed_images_are_classified_by_new_model(tmp_path):
    victim, corpus = create_brightness_victim(128), create_gray_corpus([20, 126, 130, 240])
    with open_example_log(tmp_path) as write_example:
        report = Evaluator(threat=Linf(), queries=60).run(victim, corpus, on_example=write_example)
    write_report(report, tmp_path)
    assert report.outcomes["broken"] == [1, 2]
    attack = load_replay(tmp_path)
    evaluator = Evaluator(threat=Linf(), attack=attack)
    assert evaluator.run(victim, corpus).outcomes == report.outcomes
    assert evaluator.run(create_brightness_victim(140), corpus).outcomes["survived"] == [0, 1, 3]
    with pytest.raises(UsageError, match="4x4 images, but this model takes 8x8"):
        attack.select_examples(corpus, create_brightness_victim(128, image_size=8))
    with pytest.raises(UsageError, match="Image 1 is not the one"):
        evaluator.run(victim, create_gray_corpus([20, 125, 130, 240]))
    with pytest.raises(UsageError, match="2 of the 2 adversarial examples"):
        attack.validate_compatibility(victim, Linf("1/255"))
