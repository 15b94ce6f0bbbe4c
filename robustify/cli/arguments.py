"""Parsing of the command line into the Hydra overrides of each job."""

from dataclasses import dataclass, field
from itertools import product
from typing import Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException

from robustify.cli import config_groups
from robustify.errors import UsageError
from robustify.jobs.run_directory import INPUT_KEYS

type Settings = dict[str, str]
"""One job's overrides: values in Hydra's syntax, by key."""

VERBATIM_KEYS = (*INPUT_KEYS, "output", "data.label_map")
"""Keys whose values are never parsed as a number, a list or a function call."""
CLOSED_SECTIONS = ("gate.", "eval.", "training.", "logger.")
"""Sections to which no key can be added, because a misspelled key would be ignored."""


@dataclass
class CommandLine:
    """The arguments that follow the command's name."""

    settings: list[tuple[str, str]] = field(default_factory=list)
    unrecognized_arguments: list[str] = field(default_factory=list)
    is_multirun: bool = False
    requests_help: bool = False
    requests_config: bool = False
    config_directory: str | None = None

    @classmethod
    def parse(cls, arguments: list[str]) -> Self:
        command_line, remaining_arguments = cls(), iter(arguments)
        for argument in remaining_arguments:
            key, separator, value = argument.partition("=")
            if argument in ("-m", "--multirun"):
                command_line.is_multirun = True
            elif argument in ("-h", "--help"):
                command_line.requests_help = True
            elif key in ("-c", "--cfg"):
                command_line.requests_config = bool(value or next(remaining_arguments, "job"))
            elif key in ("-cd", "--config-dir"):
                command_line.config_directory = value or next(remaining_arguments, None)
            elif separator and not argument.startswith("-"):
                plain_key = key.lstrip("+")
                is_closed = plain_key.startswith((*CLOSED_SECTIONS, *VERBATIM_KEYS))
                command_line.settings.append((plain_key if is_closed else key, value))
            else:
                command_line.unrecognized_arguments.append(argument)
        return command_line

    def get_paths(self) -> dict[str, str]:
        """Return the settings that name files, as plain text. Other settings may be invalid."""
        return {
            key: value.strip("'\"")
            for key, value in self.settings
            if key in VERBATIM_KEYS and value not in ("", "null")
        }

    def expand_jobs(self) -> list[Settings]:
        """Return the settings of each job: one for each combination of swept values.

        Raises:
            UsageError: An argument is not a supported override.
        """
        if self.unrecognized_arguments:
            raise UsageError(
                f"The argument {self.unrecognized_arguments[0]} is not supported. "
                "Settings are written key=value; see --help."
            )
        swept_settings = [
            [(key, swept_value) for swept_value in self._expand_value(key, value)]
            for key, value in self.settings
        ]
        return [dict(combination) for combination in product(*swept_settings)]

    def _expand_value(self, key: str, value: str) -> list[str]:
        reject_hydra_setting(key)
        if not value:
            raise UsageError(f"{key}= has no value. Check whether a shell variable is unset.")
        if key not in VERBATIM_KEYS or value == "null" or value[:1] in ("'", '"'):
            try:
                override = OverridesParser.create().parse_override(f"key={value}")
            except HydraException:
                pass  # Chinese, `~` or a bracket, whose quotes the shell has removed
            else:
                if not override.is_sweep_override():
                    return [value]
                if self.is_multirun:
                    return _expand_sweep(key, value, override)
                raise UsageError(f"{key}={value} lists several values. Add -m to run each.")
        texts = value.split(",") if self.is_multirun and key != "data.label_map" else [value]
        return [_quote_value(text) for text in texts]


def reject_hydra_setting(key: str) -> None:
    """Raise `UsageError` if `key` configures Hydra's runtime, which the commands do not use."""
    if (key := key.lstrip("+~")).replace("/", ".").split(".")[0] != "hydra":
        return
    if key.startswith(("hydra.run", "hydra.sweep.")):
        remedy = "Set the directory with output=DIR."
    elif "launcher" in key or "sweeper" in key:
        remedy = "Jobs of -m run in sequence; use trainer.devices, srun or a W&B sweep instead."
    elif key == "hydra.searchpath":
        remedy = "Use --config-dir DIR."
    else:
        remedy = "Remove it."
    raise UsageError(f"{key} is not supported. {remedy}")


def unquote_value(value: str | None) -> str | None:
    """Convert a value in Hydra's syntax to plain text."""
    parsed_value = OverridesParser.create().parse_override(f"key={value or 'null'}").value()
    return None if parsed_value is None else str(parsed_value).replace(r"\${", "${")


def _quote_value(text: str) -> str:
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def _expand_sweep(key: str, value: str, override: Override) -> list[str]:
    sweep = override.value()
    if isinstance(sweep, Glob):
        values = sweep.filter(config_groups.list_options(key.lstrip("+")))
    elif not override.is_discrete_sweep() or getattr(sweep, "shuffle", False):
        # Each process would draw its own order or values.
        raise UsageError(f"{key}={value} is not supported. List the values, or use range().")
    else:
        values = list(override.sweep_string_iterator())
    if not values:
        raise UsageError(f"{key}={value} matches no value. See --help for each group's options.")
    return values
