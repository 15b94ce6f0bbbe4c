"""Export and loading of the victim architectures that robustify defines."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from safetensors.torch import load_model, save_model

from robustify.errors import UsageError
from robustify.victims.base import Victim

FORMAT_VERSION = 1


class NativeVictim(Victim):
    """A victim that `cls(label_names, **settings)` reconstructs."""

    kind: ClassVar[str]
    """The name of its option in `conf/victim`."""
    settings: dict[str, Any]

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        config = {
            "robustify": {"format": FORMAT_VERSION, "victim": self.kind},
            "label_names": self.label_names,
            "settings": self.settings,
        }
        (directory / "config.json").write_text(json.dumps(config, ensure_ascii=False), "utf-8")
        save_model(self, str(directory / "model.safetensors"))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the victim that `save` wrote to `directory`, in eval mode.

        Raises:
            UsageError: The format version of the files exceeds `FORMAT_VERSION`.
        """
        config = json.loads((directory / "config.json").read_text("utf-8"))
        if (version := config["robustify"]["format"]) > FORMAT_VERSION:
            raise UsageError(
                f"{directory} has format version {version}, and this robustify reads up to "
                f"{FORMAT_VERSION}. Upgrade robustify to load it."
            )
        victim = cls(config["label_names"], **config["settings"])
        load_model(victim, directory / "model.safetensors")
        victim.untrained = False
        return victim.eval()
