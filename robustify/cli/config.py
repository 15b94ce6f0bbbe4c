"""Composition of a job's config: unset options get defaults, and conflicts are rejected."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustify.cli import config_groups
from robustify.cli.arguments import Settings, unquote_value
from robustify.cli.config_groups import EVALUATION_GROUPS, TRAINING_GROUPS, get_compatibility
from robustify.cli.experiments import Experiment, load_experiment
from robustify.data.examples import Corpus
from robustify.data.location import guess_modality
from robustify.errors import UsageError
from robustify.jobs import defaults
from robustify.jobs.defaults import Config
from robustify.jobs.manifest import read_run_config
from robustify.jobs.threats import SINGLE_THREAT_MESSAGE, get_replayed_settings
from robustify.victims.identification import ModelSpec, identify_model

PROCESS_KEYS = ("trainer.accelerator", "trainer.devices", "trainer.num_nodes")
_WORD_THREAT_KEYS = {"threat.lexicon", "threat.lookalikes", "threat.max_options"}
_EVASION_THREAT_KEYS = ("threat.families", "training.families")
_SAMPLING_KEYS = ("families", "seed")
"""The settings that determine which perturbations a sampled threat contains."""
_SHARED_THREAT_KEYS = ("language", "side")


@dataclass(frozen=True)
class UserSettings:
    """The user's settings for one job. `overrides` take precedence over `experiment`."""

    overrides: Settings
    experiment: Experiment

    @classmethod
    def load(cls, command: str, overrides: Settings) -> UserSettings:
        return cls(overrides, load_experiment(command, overrides))

    @property
    def keys(self) -> set[str]:
        return {key.lstrip("+") for key in self.overrides} | self.experiment.keys

    def get_text(self, key: str) -> str | None:
        """Return the value of `key` as plain text, or None if it is unset or null."""
        if key in self.overrides:
            return unquote_value(self.overrides[key])
        value = self.experiment.get_value(key)
        return None if value is None else str(value)

    def get_options(self, group: str) -> list[str]:
        """Return the options selected in `group`; only `threat` can have several."""
        if group not in self.overrides:
            return self.experiment.options.get(group, [])
        name = unquote_value(self.overrides[group])
        if name and group == "threat" and name.startswith("["):
            return list(dict.fromkeys(re.findall(r"[\w-]+", name))) or [name]
        return [name] if name else []


def create_job_config(
    command: str,
    overrides: Settings,
    *,
    corpus: Corpus | None = None,
    get_model_spec: Callable[[str], ModelSpec] = identify_model,
) -> Config:
    """Compose the complete config of one job. Call this inside `open_config_groups`.

    Args:
        command: `train` or `evaluate`.
        overrides: The job's settings from the command line.
        corpus: The data, once loaded. Its modality determines the default threat.
        get_model_spec: The function that identifies `model`.

    Returns:
        The resolved settings, with the selected options under `choices` and the settings of each
        threat after the first under `more_threats`.

    Raises:
        UsageError: A setting is unknown, missing, or incompatible with another.
    """
    settings = UserSettings.load(command, overrides)
    groups = TRAINING_GROUPS if command == "train" else EVALUATION_GROUPS
    options = {group: names[0] for group in groups if (names := settings.get_options(group))}
    additional_threats = settings.get_options("threat")[1:]
    is_replay = options.get("attack") == "replay"
    if additional_threats and (is_replay or settings.get_text("gate.baseline")):
        raise UsageError(SINGLE_THREAT_MESSAGE)
    replayed_run = None
    if is_replay and command == "evaluate":
        replayed_run = _ReplayedRun.load(settings.get_text("attack.report"))
    if replayed_run:
        options.setdefault("threat", replayed_run.threat_option)
    modalities = {
        f"{group}={name}": get_compatibility(group, name).get("modality")
        for group, name in [*options.items(), *(("threat", name) for name in additional_threats)]
    }
    modalities |= _select_options_for_inputs(options, command, settings, corpus, get_model_spec)
    _fill_options(options, command, _resolve_modality(modalities))
    if "attack.surrogate" in settings.keys and options["attack"] in ("auto", "none"):
        raise UsageError(
            "attack.surrogate needs an attack with gradients, such as pgd or hotflip; "
            f"got attack={options['attack']}."
        )

    # Later overrides take precedence, so the command line comes last.
    config = config_groups.compose_config(
        command,
        [
            *(f"{group}={name}" for group, name in options.items()),
            *_list_suggested_overrides(options, command, settings.keys),
            *(
                f"{'++' if key.startswith('trainer.') else ''}{key}={value}"
                for key, value in overrides.items()
                if key not in groups
            ),
        ],
    )
    if replayed_run:
        keys = [key for key in config["threat"] if f"threat.{key}" not in settings.keys]
        if settings.get_options("threat"):  # a named threat keeps its defaults, such as the budget
            keys = [key for key in keys if key in _SAMPLING_KEYS]
        config["threat"] |= get_replayed_settings(replayed_run.threat, replayed_run.directory, keys)
    config["more_threats"] = {
        name: _compose_additional_threat(name, config) for name in additional_threats
    }
    _remove_unused_settings(config, command, settings.keys)
    return config | {"choices": options}


def get_process_settings(jobs: list[UserSettings]) -> Config:
    """Return the `trainer` settings that determine the processes, which all `jobs` must share."""
    distinct_overrides = set()
    for job in jobs:
        values = {key: job.experiment.get_value(key) for key in job.keys & set(PROCESS_KEYS)}
        values |= {key.lstrip("+"): value for key, value in job.overrides.items()}
        overrides = tuple(f"++{key}={values[key]}" for key in PROCESS_KEYS if key in values)
        distinct_overrides.add(overrides)
    if len(distinct_overrides) > 1:
        raise UsageError(f"All jobs of one command must share {', '.join(PROCESS_KEYS)}.")
    return config_groups.compose_config("common", list(distinct_overrides.pop()))["trainer"]


@dataclass(frozen=True)
class _ReplayedRun:
    """The threat of the run that `attack.report` names."""

    directory: Path
    threat: dict[str, Any]

    @classmethod
    def load(cls, report_path: str | None) -> _ReplayedRun | None:
        from robustify.reporting.files import read_report  # too slow to import for --help

        if report_path is None:
            return None
        path = Path(report_path).expanduser()
        return cls(path if path.is_dir() else path.parent, read_report(path).threat)

    @property
    def threat_option(self) -> str:
        return read_run_config(self.directory).get("choices", {}).get("threat", self.threat["name"])


def _select_options_for_inputs(
    options: dict[str, str],
    command: str,
    settings: UserSettings,
    corpus: Corpus | None,
    get_model_spec: Callable[[str], ModelSpec],
) -> dict[str, str | None]:
    """Set the `options` that other settings imply, and return the data's and model's modality."""
    model, path = settings.get_text("model"), settings.get_text("data.path")
    modalities: dict[str, str | None] = {}
    if command == "evaluate" and model is None:
        raise UsageError("`model` is required: set model=DIRECTORY, a Hub name or timm/NAME.")
    if settings.keys & _WORD_THREAT_KEYS:
        options.setdefault("threat", "words")
    if any(map(settings.get_text, _EVASION_THREAT_KEYS)):
        options.setdefault("threat", "evasion")
    if path is not None:
        if "data.path" in settings.overrides or "data" not in settings.overrides:
            options["data"] = "files"
        columns = {key: settings.get_text(f"data.{key}") for key in ("text_column", "image_column")}
        modality = corpus.modality if corpus else guess_modality(path, **columns)
        modalities[f"data.path={path}"] = modality
    if model is not None:
        spec = get_model_spec(model)
        options["victim"], modalities[f"model={model}"] = spec.victim, spec.modality
        if "data" not in options:
            raise UsageError("`model` needs data: set data.path=FILE, or a built-in data=NAME.")
    if command == "train" and options.get("victim") == "deployed":
        raise UsageError(defaults.DEPLOYED_TRAINING_MESSAGE)
    return modalities


def _resolve_modality(modalities: dict[str, str | None]) -> Any:
    """Return the modality common to all settings; text if none has one."""
    settings = [setting for setting in reversed(modalities) if modalities[setting]]
    if len({modalities[setting] for setting in settings}) < 2:
        return modalities[settings[0]] if settings else "text"
    # `max` prefers the model and the data, which the user is least likely to replace.
    reference_setting = max(settings, key=lambda key: not key.startswith(("attack=", "objective=")))
    expected_modality = modalities[reference_setting]
    conflicting_setting = next(key for key in settings if modalities[key] != expected_modality)
    message = (
        f"{conflicting_setting} is for {modalities[conflicting_setting]}, but "
        f"{reference_setting} is for {expected_modality}."
    )
    group = conflicting_setting.partition("=")[0]
    if group in TRAINING_GROUPS:
        compatible_options = [
            name
            for name in config_groups.list_options(group)
            if get_compatibility(group, name).get("modality") in (None, expected_modality)
        ]
        message += f" With {reference_setting}, {group} may be {', '.join(compatible_options)}."
    raise UsageError(message)


def _fill_options(options: dict[str, str], command: str, modality: Any) -> None:
    """Set missing `options` from the `fits` of the attack and victim, or from `defaults`."""
    if options.setdefault("attack", "auto") == "auto" and command == "train":
        options["attack"] = defaults.DEFAULT_TRAINING_ATTACKS[modality]
    attack = get_compatibility("attack", options["attack"])
    options.setdefault("victim", attack.get("victim", defaults.DEFAULT_VICTIMS[modality]))
    victim = get_compatibility("victim", options["victim"])
    if "threat" not in options:
        options["threat"] = (
            (attack.get("follows_victim") and victim.get("threat"))
            or attack.get("threat")
            or defaults.DEFAULT_THREATS[modality]
        )
    if command == "train":
        options.setdefault("objective", victim.get("objective", defaults.DEFAULT_OBJECTIVE))
    if "data" not in options:
        options["data"] = attack.get("data") or victim["data"]


def _list_suggested_overrides(
    options: dict[str, str], command: str, user_keys: Collection[str]
) -> list[str]:
    """Return the overrides in the options' `fits.defaults` that apply to this job."""
    excluded_prefixes = [f"{key}=" for key in user_keys]
    suggested_threat = get_compatibility("attack", options["attack"]).get("threat")
    if suggested_threat not in (None, options["threat"]):
        excluded_prefixes.append("threat.")
    if command == "evaluate":
        excluded_prefixes += ["training", "trainer"]
    return [
        override
        for group in EVALUATION_GROUPS
        for override in get_compatibility(group, options[group]).get("defaults", [])
        if not override.startswith(tuple(excluded_prefixes))
    ]


def _compose_additional_threat(name: str, config: Config) -> Config:
    node = config_groups.compose_threat(name, config["seed"])
    shared_keys = node.keys() & config["threat"].keys() & set(_SHARED_THREAT_KEYS)
    return node | {key: config["threat"][key] for key in shared_keys}


def _remove_unused_settings(config: Config, command: str, user_keys: Collection[str]) -> None:
    for node in [*(config[group] for group in EVALUATION_GROUPS), *config["more_threats"].values()]:
        node.pop("fits", None)
    config.pop("objective", None)
    for name in list(config["attack"].get("training") or ()):
        if f"attack.{name}" in user_keys and f"attack.training.{name}" not in user_keys:
            del config["attack"]["training"][name]  # the user's value also applies in training
    if command == "evaluate":
        config.pop("training", None)
        config["trainer"] = {key: config["trainer"][key] for key in ("accelerator", "devices")}
        config["attack"].pop("training", None)
