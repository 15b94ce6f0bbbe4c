"""Default settings, read from the YAML files in conf/ without Hydra or torch."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml

from robustify.errors import UsageError

type Config = dict[str, Any]

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel contains conf/ inside the package, and a checkout contains it beside the package.
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "conf").is_dir() else _PACKAGE_DIRECTORY.parent
) / "conf"
DEFAULT_VICTIMS = {"text": "bert", "image": "cnn"}
DEFAULT_TRAINING_ATTACKS = {"text": "isma", "image": "pgd"}
DEFAULT_THREATS = {"text": "evasion", "image": "linf"}
DEFAULT_OBJECTIVE = "mixed"
DEPLOYED_TRAINING_MESSAGE = (
    "An ONNX file or a function can be evaluated but not trained. Set `model` to its torch weights."
)


def load_command_defaults(command: str) -> Config:
    """Return the settings of `train` or `evaluate` before any config group is selected."""
    return _load_config(CONFIG_DIRECTORY / f"{command}.yaml")


def load_option(group: str, name: str) -> Config:
    """Return the contents of conf/`group`/`name`.yaml, merged over the files that it extends.

    Raises:
        UsageError: The group has no such option.
    """
    paths = {path.stem: path for path in sorted((CONFIG_DIRECTORY / group).glob("*.yaml"))}
    if name not in paths:
        raise UsageError(f"There is no {group}={name}. Choose from {', '.join(paths)}.")
    return _load_config(paths[name])


def load_training_defaults(victim: str, objective: str | None = None) -> Config:
    """Return the settings of `train` for the options `victim` and `objective`.

    Args:
        victim: An option in conf/victim.
        objective: An option in conf/objective, or None for the victim's default.
    """
    config = merge_configs(load_command_defaults("train"), load_option("victim", victim))
    objective = objective or config["victim"]["fits"].get("objective", DEFAULT_OBJECTIVE)
    return merge_configs(config, load_option("objective", objective))


def merge_configs(base: Config, overrides: Config) -> Config:
    """Return `base` with the values of `overrides`; nested dictionaries are merged by key."""
    merged_config = dict(base)
    for key, value in overrides.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged_config[key] = merge_configs(base[key], value) if is_nested else value
    return merged_config


def instantiate_option(node: Config, **arguments: Any) -> Any:
    """Call the `_target_` of a built-in option with its settings and with `arguments`."""
    settings = {key: node[key] for key in node.keys() - {"_target_", "fits", "training"}}
    return resolve_name(node["_target_"])(**settings | arguments)


def _load_config(path: Path) -> Config:
    config = yaml.safe_load(path.read_text("utf-8"))
    base: Config = {}
    for entry in config.pop("defaults", []):
        if isinstance(entry, str) and entry != "_self_":  # other entries are config groups
            base = merge_configs(base, _load_config(path.with_name(f"{entry}.yaml")))
    return merge_configs(base, config)
