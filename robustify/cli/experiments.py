"""The options and keys set by the config files appended with `+experiment=NAME`.

Defaults are passed to Hydra as overrides, which take precedence over any file. They must therefore
be omitted for each option or key that an appended file sets.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import hydra
from hydra.types import RunMode
from omegaconf import OmegaConf

from robustify.cli import config_groups
from robustify.cli.arguments import CLOSED_SECTIONS, Settings, reject_hydra_setting
from robustify.cli.config_groups import TRAINING_GROUPS
from robustify.errors import UsageError


@dataclass
class Experiment:
    """The combined contents of a job's appended config files.

    Attributes:
        options: By config group, the options selected with `override /GROUP:`.
        keys: The dotted keys that the files set.
        config: The configuration with the files applied and no default filled in.
    """

    options: dict[str, list[str]] = field(default_factory=dict)
    keys: set[str] = field(default_factory=set)
    config: Any = None

    def get_value(self, key: str) -> Any:
        """Return the resolved value that the files give `key`, or None."""
        with config_groups.translate_config_errors():
            return OmegaConf.select(self.config, key) if key in self.keys else None


def load_experiment(command: str, settings: Settings) -> Experiment:
    """Read the config files that `settings` append to the defaults list of `command`.

    Raises:
        UsageError: A file is missing, configures Hydra's runtime, or sets an unknown key.
    """
    loader = config_groups.get_config_loader()
    appending_overrides = [
        f"{key}={value}"
        for key, value in settings.items()
        if key.startswith("+") and loader.repository.group_exists(key.lstrip("+").split("@")[0])
    ]
    experiment = Experiment()
    if not appending_overrides:
        return experiment
    # The files may interpolate these settings, as in `output: runs/${seed}`.
    top_level_overrides = [f"{key}={settings[key]}" for key in ("seed", "model") if key in settings]
    with config_groups.translate_config_errors():
        base_entries, entries = (
            loader.compute_defaults_list(command, overrides, RunMode.RUN).defaults
            for overrides in ([], appending_overrides)
        )
        experiment.config = hydra.compose(command, appending_overrides + top_level_overrides)
    base_paths = {entry.config_path for entry in base_entries}
    for entry in entries:
        group, _, name = entry.config_path.rpartition("/")
        if entry.config_path in base_paths:
            continue
        reject_hydra_setting(group)
        if group not in TRAINING_GROUPS:
            contents = loader.repository.load_config(entry.config_path).config
            experiment.keys.update(_iterate_keys(OmegaConf.to_container(contents), entry.package))
        elif entry.parent == command:  # any other entry is an option that this one extends
            experiment.options.setdefault(group, []).append(name)
    _validate_keys(experiment.keys)
    return experiment


def _iterate_keys(node: Any, prefix: str) -> Iterator[str]:
    if not isinstance(node, dict):
        yield prefix
        return
    for key, value in node.items():
        yield from _iterate_keys(value, f"{prefix}.{key}" if prefix else str(key))


def _validate_keys(keys: set[str]) -> None:
    known_config = config_groups.compose_config("train", [])
    for key in sorted(keys):
        reject_hydra_setting(key)
        if key.startswith(CLOSED_SECTIONS):
            section, name, *_ = key.split(".")
            if name not in known_config[section]:
                raise UsageError(
                    f"The experiment sets {key}, which does not exist. "
                    f"Choose from {', '.join(known_config[section])}."
                )
