"""Conversion of the arguments of `robustify.harden` to the parts of a `TrainingJob`."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from robustify.attacks.base import Attack
from robustify.data.examples import Corpus, Modality
from robustify.errors import UsageError
from robustify.evaluation.plan import AttackChoice
from robustify.jobs import defaults
from robustify.jobs.defaults import Config
from robustify.jobs.environment import select_device_type
from robustify.training.config import TrainingConfig
from robustify.victims.base import Victim
from robustify.victims.conversion import as_victim
from robustify.victims.identification import get_victim_option, identify_model
from robustify.victims.loading import load_victim


def create_trainable_victim(
    model: Any,
    corpus: Corpus,
    *,
    tokenizer: Any,
    label_names: Sequence[str] | None,
    option: str | None,
) -> tuple[Victim, str]:
    """Return the victim to train, and the option in conf/victim that holds its default settings.

    Raises:
        UsageError: Both `model` and `option` are given, or the model cannot be trained.
    """
    if model is None:
        option = option or defaults.DEFAULT_VICTIMS[corpus.modality]
        node = defaults.load_option("victim", option).get("victim")
        if node is None or node["fits"]["modality"] != corpus.modality:
            raise UsageError(f"victim={option} cannot be trained on {corpus.modality} data.")
        victim = defaults.instantiate_option(node, corpus=corpus)
        return as_victim(victim, label_names=label_names), option
    if option is not None:
        raise UsageError(f"victim={option} creates a new model. Pass model=None, or omit `victim`.")
    if isinstance(model, str | Path):
        spec = identify_model(model)
        _reject_deployed_victim(spec.victim)
        victim = load_victim(
            spec, corpus=corpus, label_names=label_names, new_labels=corpus.classes
        )
        return victim, spec.victim
    # Hardening can extend the vocabulary, which would leave the caller's model and tokenizer
    # inconsistent with the export that the report describes.
    weights = getattr(model, "model", model) if hasattr(model, "task") else model  # a pipeline
    is_copied = isinstance(weights, torch.nn.Module) and not isinstance(model, Victim)
    victim = as_victim(
        deepcopy(model) if is_copied else model, tokenizer, label_names=label_names, corpus=corpus
    )
    option = get_victim_option(victim)
    _reject_deployed_victim(option)
    return victim, option


def resolve_attacks(attack: AttackChoice, modality: Modality) -> tuple[Attack | None, AttackChoice]:
    """Return the attack with its settings for training, and with those for evaluation."""
    if attack is None or isinstance(attack, Attack):
        return attack, attack
    if attack != "auto":
        raise UsageError(f'`attack` must be "auto", None or an Attack; got {attack!r}.')
    node = defaults.load_option("attack", defaults.DEFAULT_TRAINING_ATTACKS[modality])
    training_attack = defaults.instantiate_option(node, **node.get("training", {}))
    return training_attack, defaults.instantiate_option(node)


def create_training_config(config: Config, overrides: Mapping[str, Any]) -> TrainingConfig:
    """Apply `overrides` to the `training` settings of `config`."""
    if unknown_keys := sorted(overrides.keys() - config["training"].keys()):
        raise UsageError(
            f"There is no setting training.{unknown_keys[0]}. "
            f"Choose from {', '.join(config['training'])}."
        )
    return TrainingConfig(**defaults.merge_configs(config["training"], dict(overrides)))


def select_device(trainer_options: Config) -> torch.device:
    return torch.device(select_device_type(trainer_options["accelerator"]))


def add_device_options(trainer_options: Config, device: torch.device) -> Config:
    """Return `trainer_options` with the options that make Lightning train on `device` only."""
    for key in ("devices", "num_nodes"):
        if trainer_options.get(key, 1) != 1:
            raise UsageError(
                f"trainer.{key}={trainer_options[key]} is not supported by robustify.harden, which "
                "runs in one process. Use the command `robustify train`."
            )
    devices = [device.index] if device.type == "cuda" else 1
    return trainer_options | {"accelerator": device.type, "devices": devices}


def _reject_deployed_victim(option: str) -> None:
    if option == "deployed":
        raise UsageError(defaults.DEPLOYED_TRAINING_MESSAGE)
