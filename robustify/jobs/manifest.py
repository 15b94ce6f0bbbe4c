"""The record of which files in a run directory were written by robustify."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from robustify.runtime.atomic_files import write_atomically

MANIFEST_FILE = ".robustify.json"
CONFIG_FILE = "config.yaml"
PROGRESS_DIRECTORY = ".unfinished"
"""Holds checkpoints and evaluated examples until the run finishes."""
THREATS_DIRECTORY = "threats"
"""Holds one directory of results for each threat after the first."""
MODEL_DIRECTORY = "model"
REJECTED_MODEL_DIRECTORY = "rejected-model"
"""Holds the export of a run whose clean accuracy drop exceeded `training.max_clean_drop`."""
REPORT_FILES = ("report.json", "report.html", "junit.xml", "summary.md")
SWEEP_FILES = ("sweep.md", "sweep.svg")
RESULT_NAMES = (*REPORT_FILES, "examples.jsonl", "images", THREATS_DIRECTORY, CONFIG_FILE)
EXPORT_NAMES = (MODEL_DIRECTORY, REJECTED_MODEL_DIRECTORY)

_HASHED_BYTE_COUNT = 2**16
_EXAMPLE_IMAGE_NAME = re.compile(r"\d+-(input|adversarial)\.png")


@dataclass
class Manifest:
    """The contents of a run directory's manifest file.

    Attributes:
        files: The digest of each file that a run wrote, by POSIX path relative to the directory.
        reserved_names: Top-level names that a run in progress may write. They remain in the
            manifest only if that run is killed.
        lexicon_files: The path of each lexicon file by `lexicon_hash`, for `attack=replay`.
    """

    files: dict[str, str] = field(default_factory=dict)
    reserved_names: list[str] = field(default_factory=list)
    lexicon_files: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the manifest of `directory`, or infer one from the files if there is none."""
        try:
            return cls(**json.loads((directory / MANIFEST_FILE).read_bytes()))
        except OSError, ValueError, TypeError:
            return cls(reserved_names=_infer_written_names(directory))

    def save(self, directory: Path) -> None:
        write_atomically(directory / MANIFEST_FILE, json.dumps(asdict(self), indent=1) + "\n")

    def is_written_by_run(self, directory: Path, name: str) -> bool:
        """Return whether a run wrote every file at or below `directory / name`."""
        if name in self.reserved_names or (name == "report.json" and _has_report(directory)):
            return True
        digests = _compute_digests(directory, name)
        return bool(digests) and digests.items() <= self.files.items()

    def record_files(self, directory: Path, names: Iterable[str]) -> None:
        """Record the current contents of `names` as written by a run."""
        for name in list(names):
            self.remove_name(name)
            self.files |= _compute_digests(directory, name)

    def remove_name(self, name: str) -> None:
        self.files = {
            path: digest for path, digest in self.files.items() if path.split("/")[0] != name
        }
        self.reserved_names = [
            reserved_name for reserved_name in self.reserved_names if reserved_name != name
        ]


def read_run_config(directory: Path) -> dict[str, Any]:
    """Return the config.yaml that a command wrote in `directory`, or an empty dictionary."""
    try:
        config = yaml.safe_load((directory / CONFIG_FILE).read_bytes())
    except OSError, yaml.YAMLError:
        return {}
    is_run_config = isinstance(config, dict) and {"choices", "gate", "threat"} <= config.keys()
    return config if is_run_config else {}


def _compute_digests(directory: Path, name: str) -> dict[str, str]:
    """Return the size and a hash of the first bytes of each non-hidden file at or below `name`."""
    root = directory / name
    digests = {name: "directory"} if root.is_dir() else {}
    for path in root.rglob("[!.]*") if root.is_dir() else [root]:
        if path.is_file():
            with path.open("rb") as file:
                digest = hashlib.sha256(file.read(_HASHED_BYTE_COUNT)).hexdigest()[:16]
            digests[path.relative_to(directory).as_posix()] = f"{path.stat().st_size}:{digest}"
    return digests


def _infer_written_names(directory: Path) -> list[str]:
    """Recognize by their contents the files of a run that has no manifest."""
    config = read_run_config(directory)
    names = [CONFIG_FILE] if config else []
    has_report = _has_report(directory)
    if has_report:
        names += ["report.json", "report.html", "summary.md"]
        names += ["junit.xml"] if _has_text(directory / "junit.xml", 'name="robustify"') else []
    if has_report or (directory / PROGRESS_DIRECTORY).is_dir():
        names += ["examples.jsonl"]
        names += [THREATS_DIRECTORY] if config.get("more_threats") else []
        names += [MODEL_DIRECTORY] if "training" in config else []
        images = list(directory.glob("images/[!.]*"))
        if images and all(_EXAMPLE_IMAGE_NAME.fullmatch(image.name) for image in images):
            names += ["images"]
    if _has_text(directory / "sweep.md", "robust accuracy](sweep.svg)"):
        names += SWEEP_FILES
    return [name for name in names if (directory / name).exists()]


def _has_report(directory: Path) -> bool:
    return _has_text(directory / "report.json", '"robustify-ml"')


def _has_text(path: Path, text: str) -> bool:
    return path.is_file() and text.encode() in path.read_bytes()
