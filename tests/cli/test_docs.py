"""The examples in the docs, run as written on toy files with the names that they use."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from torchvision.transforms.functional import to_pil_image

from robustify import read_report
from robustify.cli.main import run_command_line
from tests import tiny, tiny_images

PROJECT_ROOT = Path(__file__).parents[2]
PAGES = [*PROJECT_ROOT.glob("README*.md"), *sorted(PROJECT_ROOT.glob("docs/*.md"))]
RELEASED_PROGRAMS = Path(__file__).with_name("released_programs.txt")
COMMAND_PATTERN = re.compile(r"^(?:python |robustify )(train|evaluate)(?:\.py)? (.*)", re.MULTILINE)
FILE_NAME_PATTERN = re.compile(r"# (\S+\.\w+)\n")
SHORT_RUN_OVERRIDES = {
    "evaluate": "eval.samples=4 eval.queries=6",
    "train": "eval.samples=4 eval.queries=6 trainer.max_steps=1 training.batch_size=4 "
    "training.validation_samples=2 training.validation_queries=4 training.max_clean_drop=null",
}
SMALL_SAMPLE_SETTINGS = "data.train_rows=40 data.validation_rows=10 data.test_rows=10"
# An example that contains one of these strings is run by the named test file instead.
COVERED_ELSEWHERE = {
    "robustify train attack=isma victim=bert": "test_installing.py",
    "trainer.devices=2": "test_processes.py",
    "+experiment=": "test_config.py",
    "model.onnx": "victims/test_deployed_onnx.py",
    "SERVICE_URL": "victims/test_deployed_functions.py",
}
SERVING_MODULE = """
from transformers import pipeline
classify = pipeline("text-classification", model="./my-bert", top_k=None)
def predict(texts):
    rows = [sorted(row, key=lambda entry: entry["label"]) for row in classify(texts)]
    return [[entry["score"] for entry in row] for row in rows]
"""


def read_code_blocks(page, *languages):
    blocks = re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    return [source for language, source in blocks if language in languages]


def is_covered_elsewhere(source):
    return any(marker in source for marker in COVERED_ELSEWHERE)


def collect_commands(pages):
    commands = [
        (match[1], *shlex.split(match[2], comments=True))
        for page in pages
        for block in read_code_blocks(page, "bash")
        for match in COMMAND_PATTERN.finditer(block.replace("\\\n", " "))
        if not is_covered_elsewhere(match[0])
    ]
    return list(dict.fromkeys(commands))


def collect_programs(pages):
    """Return each distinct program with a test id."""
    return {
        block: f"{page.name}-{index}"
        for page in pages
        for index, block in enumerate(read_code_blocks(page, "python"))
        if not FILE_NAME_PATTERN.match(block) and not is_covered_elsewhere(block)
    }


def write_example_files(page, monkeypatch):
    """Write the code blocks of `page` that start with a file name, and make them importable."""
    for block in read_code_blocks(page, "python", "yaml"):
        if match := FILE_NAME_PATTERN.match(block):
            path = Path(match[1])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block)
            sys.modules.pop(path.stem, None)
    monkeypatch.syspath_prepend(Path.cwd())


def write_image_inputs():
    victim = tiny_images.create_vit()
    victim.model.pretrained_cfg["input_size"] = (3, 16, 16)
    victim.save(Path("my-resnet"))
    for example in tiny_images.create_examples(victim, 30):
        directory = Path(f"photos/class {example.id % 3}")
        directory.mkdir(parents=True, exist_ok=True)
        to_pil_image(example.input).save(directory / f"{example.id}.png")
    Path("labels.csv").write_text("file,label\nphotos/class 0/0.png,1\n")


def create_previous_run(directory):
    settings = f"model=./my-bert data.path=test.csv {SHORT_RUN_OVERRIDES['evaluate']} logger=none"
    assert run_command_line(["evaluate", *settings.split(), f"output={directory}"]) == 0


def assert_command_runs(arguments):
    command_line = " ".join(arguments)
    settings = SHORT_RUN_OVERRIDES[arguments[0]]
    if "data.path" not in command_line:
        settings += f" {SMALL_SAMPLE_SETTINGS}"
    if "photos" in command_line or "labels.csv" in command_line:
        write_image_inputs()
    if "old-run" in command_line:
        create_previous_run("outputs/old-run")
    if "hardened/model" in command_line:
        shutil.copytree("my-bert", "hardened/model")
    if "victim=bert" in command_line:
        settings += " victim.checkpoint=./my-bert threat=characters"
    status = run_command_line([*arguments, *settings.split(), "logger=none", "output=run"])
    assert status == (3 if "gate." in command_line else 0)  # four examples cannot reach a threshold
    report = read_report("run/0" if "-m" in arguments else "run")
    assert report.attacks and report.samples
    for name in re.findall(r"first_options|doubling", command_line):
        assert name in (report.attacks[0].name, report.threat["name"])


@pytest.fixture(autouse=True)
def input_files(bert_directory, reviews_directory):
    for name in ("my-bert", "new-model"):
        shutil.copytree(bert_directory, name)
    shutil.copytree(reviews_directory, "reviews")
    for name, row_count in {"train.csv": 24, "reviews.csv": 24, "test.csv": 12}.items():
        pd.read_csv(reviews_directory / "train.csv")[:row_count].to_csv(name, index=False)
    Path("serving.py").write_text(SERVING_MODULE)


@pytest.mark.parametrize("arguments", collect_commands(PAGES), ids=" ".join)
def test_documented_command_runs(arguments, monkeypatch):
    write_example_files(PROJECT_ROOT / "docs/extending.md", monkeypatch)
    assert_command_runs(arguments)


@pytest.mark.parametrize("arguments", collect_commands([RELEASED_PROGRAMS]), ids=" ".join)
def test_released_extension_runs(arguments, monkeypatch):
    write_example_files(RELEASED_PROGRAMS, monkeypatch)
    assert_command_runs(arguments)


PROGRAMS = collect_programs([*PAGES, RELEASED_PROGRAMS])


@pytest.mark.parametrize("source", PROGRAMS, ids=PROGRAMS.get)
def test_documented_or_released_program_runs(source, capsys):
    if "my-run" in source:
        create_previous_run("my-run")
        shutil.copytree("my-bert", "my-run/model")
        capsys.readouterr()
    namespace = {}
    exec(source, namespace)
    if "callback" in namespace:
        assert namespace["callback"].state_dict()["processes"][0][0] > 0  # attacked rows
    elif "generator" in namespace:
        assert namespace["loss"].isfinite()
    elif "report" in namespace:
        assert namespace["report"].clean_accuracy > 0.9
    else:
        output = capsys.readouterr().out
        assert any(label in output for label in tiny.CLASSES)


def test_links_point_to_existing_files_and_headings():
    for page in PAGES:
        links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
        for target, anchor in links:
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ]
                assert anchor in slugs, (page.name, target, anchor)
