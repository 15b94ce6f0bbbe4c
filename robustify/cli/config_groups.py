"""Access to the config groups in conf/ and in `--config-dir`, through Hydra."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from robustify.errors import UsageError
from robustify.jobs.defaults import CONFIG_DIRECTORY, Config

EVALUATION_GROUPS = ("data", "victim", "threat", "attack")
TRAINING_GROUPS = (*EVALUATION_GROUPS, "objective")


@contextmanager
def open_config_groups(user_directory: str | None = None) -> Iterator[None]:
    """Initialize Hydra on conf/ for the block. Options in `user_directory` take precedence."""
    with hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        if user_directory:
            directory = Path(user_directory).expanduser().absolute()
            if not directory.is_dir():
                raise UsageError(f"--config-dir {directory} is not a directory.")
            loader = get_config_loader()
            loader.get_search_path().prepend("user", f"file://{directory}")
            loader.repository.initialize_sources(loader.get_search_path())
        get_compatibility.cache_clear()
        yield


@contextmanager
def translate_config_errors() -> Iterator[None]:
    """Raise the errors of Hydra and OmegaConf as a one-line `UsageError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        message = (str(error) or str(error.__cause__)).splitlines()[0]
        raise UsageError(f"{message.rstrip('.')}. See --cfg job.") from error


def get_config_loader() -> Any:
    return GlobalHydra.instance().config_loader()


def list_options(group: str) -> list[str]:
    """Return the names of the options in `group`."""
    return get_config_loader().get_group_options(group)


@cache
def get_compatibility(group: str, name: str) -> Config:
    """Return an option's `fits` entry: its modality, and its default options for other groups."""
    if name not in list_options(group):
        raise UsageError(
            f"There is no {group}={name}. Choose from {', '.join(list_options(group))}."
        )
    file = get_config_loader().repository.load_config(f"{group}/{name}.yaml")
    node = file.config.get(group, {}) if file.header["package"] == "_global_" else file.config
    if "defaults" in file.config or file.defaults_list:  # the option extends another one
        with translate_config_errors():
            node = hydra.compose(overrides=[f"+{group}={name}"])[group]
    return _convert_to_dict(node.get("fits") or OmegaConf.create())


def compose_threat(name: str, seed: Any) -> Config:
    """Return the default settings of the threat `name`, in which `${seed}` is `seed`."""
    return compose_config(None, [f"+threat={name}", f"++seed={seed}"])["threat"]


def compose_config(config_name: str | None, overrides: list[str]) -> Config:
    """Compose conf/`config_name`.yaml with `overrides`, and resolve its interpolations."""
    with translate_config_errors():
        return _convert_to_dict(hydra.compose(config_name, overrides))


def _convert_to_dict(config: Any) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
