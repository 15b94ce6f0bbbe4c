"""Fixtures shared by all tests: toy data, a lexicon and a trained tiny BERT."""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # the tests run in several processes
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"

import pytest

from tests import tiny


@pytest.fixture(scope="session")
def reviews_directory(tmp_path_factory):
    """A directory with train.csv, validation.csv and test.csv of toy reviews."""
    directory = tmp_path_factory.mktemp("toy") / "reviews"
    directory.mkdir()
    for seed, (name, row_count) in enumerate({"train": 256, "validation": 32, "test": 48}.items()):
        rows = [
            f"{text},{tiny.CLASSES[label]}" for text, label in tiny.create_reviews(row_count, seed)
        ]
        (directory / f"{name}.csv").write_text("\n".join(["text,label", *rows]))
    return directory


@pytest.fixture(scope="session")
def lexicon_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "lexicon.tsv"
    rows = [f"{word}\t{' '.join(options)}" for word, options in tiny.SYNONYMS.items()]
    path.write_text("\n".join(["word\tcandidates", *rows]))
    return path


@pytest.fixture(scope="session")
def toy_threat(lexicon_file):
    from robustify.threats.text.words import WordThreat

    return WordThreat(language="en", lexicon=str(lexicon_file))


@pytest.fixture(scope="session")
def bert_directory(tmp_path_factory):
    """A saved tiny BERT that was trained on the toy reviews."""
    directory = tmp_path_factory.mktemp("toy") / "bert"
    tiny.fit_victim(tiny.create_transformer("bert")).save(directory)
    return directory


@pytest.fixture
def toy_bert(bert_directory):
    from robustify.victims.loading import load_victim

    return load_victim(bert_directory)
