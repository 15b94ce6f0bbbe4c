"""Fixtures for short training runs."""

from dataclasses import replace

import pytest

from robustify.training.hardening import Hardening
from tests import tiny

SHORT_VALIDATION = {"validations": 1, "validation_samples": 4, "validation_queries": 2}


@pytest.fixture(scope="session")
def training_config():
    return tiny.create_training_config()


@pytest.fixture
def hardening_factory(training_config, toy_threat):
    """A function that creates a short float32 `Hardening`; `config` overrides `training.*`."""

    def create_hardening(victim, config=None, trainer=None, **fields):
        defaults = {
            "corpus": tiny.create_corpus(),
            "threats": [toy_threat],
            "attack": None,
            "precision": 32,
            "training_config": replace(training_config, **SHORT_VALIDATION | (config or {})),
            "trainer_options": tiny.QUIET_TRAINER_OPTIONS | {"max_steps": 2} | (trainer or {}),
        }
        return Hardening(victim=victim, **defaults | fields)

    return create_hardening
