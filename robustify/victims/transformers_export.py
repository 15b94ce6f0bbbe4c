"""Export of transformers classifiers, for text and for images."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from robustify.victims.wrappers import merge_adapters


def save_transformers_model(model: Any, label_names: Sequence[str], directory: Path) -> None:
    """Write `model` to `directory` with its PEFT adapters merged and with `label_names`."""
    model = merge_adapters(model)
    model.save_pretrained(directory)
    label_options = create_label_options(label_names)
    if label_options["id2label"] != model.config.id2label:
        config = deepcopy(model.config)
        config.update(label_options)
        config.save_pretrained(directory)


def create_label_options(label_names: Sequence[str]) -> dict[str, Any]:
    """Return the `id2label` and `label2id` entries of a config with `label_names`."""
    return {
        "id2label": dict(enumerate(label_names)),
        "label2id": {name: index for index, name in enumerate(label_names)},
    }
