"""Identification of a named model from its configuration, without loading its weights."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from robustify.data.examples import Modality
from robustify.errors import UsageError
from robustify.victims.hub import ModelSource, download_config, resolve_model_source

type Library = Literal["robustify", "transformers", "timm", "onnx", "function"]

_FUNCTION_PATTERN = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<name>[\w.]+)")
_VISION_TRANSFORMER_PATTERN = re.compile("vit|deit|pit|cait|former|swin|tnt|beit|dino|eva")


@dataclass(frozen=True)
class ModelSpec:
    """An identified model: everything that `load_victim` needs to build its victim.

    Args:
        source: An absolute path, a Hub repository, or `MODULE:FUNCTION`.
        library: The library that loads the model.
        modality: `None` if only the data or the loaded model can determine it.
        victim: The option in `conf/victim` whose settings apply to the model.
        revision: The Hub branch, tag or commit.
        config: The contents of the model's `config.json`, if it has one.
    """

    source: str
    library: Library
    modality: Modality | None
    victim: str
    revision: str | None = None
    config: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)


def identify_model(model: str | Path | ModelSpec) -> ModelSpec:
    """Resolve the source of `model` and determine its library and modality.

    Args:
        model: A directory, an ONNX file, a Hub `NAME[@REVISION]` or `MODULE:FUNCTION`.
            A `ModelSpec` is returned unchanged.

    Returns:
        The model's specification.

    Raises:
        UsageError: The model does not exist, requires a login, or has an unknown format.
    """
    if isinstance(model, ModelSpec):
        return model
    name, path = str(model), Path(model).expanduser()
    if not path.exists() and (match := _FUNCTION_PATTERN.fullmatch(name)):
        return ModelSpec(_resolve_function(**match.groupdict()), "function", None, "deployed")
    if onnx_file := _find_onnx_file(path):
        config_file = onnx_file.with_name("config.json")
        config = _read_config(config_file) if config_file.is_file() else {}
        return ModelSpec(str(onnx_file.absolute()), "onnx", None, "deployed", config=config)
    source = resolve_model_source(name)
    config = _read_config(_locate_config(source))
    library, modality, victim = _classify_config(name, config)
    return ModelSpec(source.location, library, modality, victim, source.revision, config)


def get_transformers_modality(config: Mapping[str, Any]) -> Modality:
    """Return the modality of a transformers classifier or backbone with this `config`."""
    architectures = " ".join(config.get("architectures") or ())
    if "ForImageClassification" in architectures:
        return "image"
    if "ForSequenceClassification" in architectures:
        return "text"
    has_image_input = bool(config.keys() & {"num_channels", "image_size", "vision_config"})
    if not (has_image_input and config.keys() & {"vocab_size", "text_config"}):
        return "image" if has_image_input else "text"
    # A multimodal backbone has the modality of the head that transformers defines for it.
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES

    has_image_head = config.get("model_type") in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
    return "image" if has_image_head else "text"


def get_victim_option(victim: Any) -> str:
    """Return the option in `conf/victim` whose settings apply to an in-memory `victim`."""
    if hasattr(victim, "scorer"):
        return "deployed"
    if kind := getattr(victim, "kind", None):
        return kind
    if victim.modality == "text":
        return "bert"
    return _get_image_victim_option(getattr(victim, "architecture", ""))


def _get_image_victim_option(architecture: str) -> str:
    return "vit" if _VISION_TRANSFORMER_PATTERN.search(architecture) else "resnet"


def _classify_config(name: str, config: dict[str, Any]) -> tuple[Library, Modality, str]:
    if "robustify" in config:
        victim = config["robustify"]["victim"]
        return "robustify", "image" if victim == "cnn" else "text", victim
    if architecture := config.get("architecture"):
        return "timm", "image", _get_image_victim_option(architecture)
    if not config.get("model_type"):
        raise UsageError(
            f"model={name} is not a transformers, timm or robustify model: its config.json has "
            "no model_type, architecture or robustify key."
        )
    if get_transformers_modality(config) == "image":
        return "transformers", "image", _get_image_victim_option(config["model_type"])
    return "transformers", "text", "bert"


def _resolve_function(module: str, name: str) -> str:
    if module.endswith(".py"):
        module = str(Path(module).expanduser().absolute())
        if not Path(module).is_file():
            raise UsageError(f"There is no Python file {module}. Check the path in model=.")
    return f"{module}:{name}"


def _find_onnx_file(path: Path) -> Path | None:
    """Return the ONNX file at `path`; torch weights take precedence, as they have gradients."""
    if not path.is_dir():
        if path.suffix == ".py":
            raise UsageError(f"Name the function that returns the scores: model={path}:FUNCTION.")
        if path.suffix.lower() != ".onnx":
            return None
        if not path.is_file():
            raise UsageError(f"There is no model file {path.absolute()}. Check the path in model=.")
        return path
    if any(path.glob("*.safetensors")) or any(path.glob("pytorch_model*.bin")):
        return None
    files = sorted(path.glob("*.onnx"))
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise UsageError(f"{path} contains {names}. Set model= to the deployed model file.")
    return next(iter(files), None)


def _locate_config(source: ModelSource) -> Path:
    path = Path(source.location)
    if not path.is_absolute():
        return download_config(source)
    if not path.exists():
        raise UsageError(f"There is no model directory {path}. Check the path in model=.")
    if not (path / "config.json").is_file():
        raise UsageError(
            f"{path} is not a directory with a config.json. Set model= to a directory written by "
            "save_pretrained() or robustify train, to an ONNX file, or to FILE.py:FUNCTION."
        )
    return path / "config.json"


def _read_config(file: Path) -> dict[str, Any]:
    try:
        config = json.loads(file.read_bytes())
    except ValueError as error:
        raise UsageError(f"{file} is not valid JSON: {error}") from error
    if not isinstance(config, dict):
        raise UsageError(f"{file} must contain a JSON object; got {type(config).__name__}.")
    return config
