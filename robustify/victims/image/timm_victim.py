"""The victim for timm classifiers."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from timm.data import ImageNetInfo, create_transform, infer_imagenet_subset
from timm.models import save_for_hf
from torch import Tensor, nn
from torchvision.transforms.functional import rgb_to_grayscale

from robustify.data.examples import Corpus
from robustify.data.labels import get_class_names
from robustify.errors import UsageError
from robustify.validation import PositiveInt, validate_value
from robustify.victims.hub import (
    ModelSource,
    resolve_model_source,
    summarize_error,
    translate_loading_errors,
)
from robustify.victims.identification import ModelSpec
from robustify.victims.image.base import Preprocessor, create_channel_buffer
from robustify.victims.image.network import NetworkVictim
from robustify.victims.image.sizes import ImageSize, compute_median_side, parse_image_size
from robustify.victims.outputs import check_problem_type
from robustify.victims.wrappers import get_base_model, merge_adapters

MAX_SMALL_IMAGE_SIDE = 64


class TimmPreprocessor(Preprocessor):
    """timm's evaluation transform, split into resizing and differentiable normalization.

    Args:
        data_config: A resolved timm data configuration.

    Raises:
        UsageError: The input is neither grayscale nor RGB.
    """

    def __init__(self, data_config: dict[str, Any]) -> None:
        channel_count, *size = data_config["input_size"]
        if channel_count not in (1, 3):
            raise UsageError(
                f"The model takes {channel_count} channels, but must take 1 or 3. Wrap it in a "
                "function of RGB pixels: model=FILE.py:FUNCTION."
            )
        super().__init__(size)
        self.data_config, self.channel_count = data_config, channel_count
        self.transform = create_transform(**data_config, normalize=False)
        self.mean = create_channel_buffer(data_config["mean"])
        self.std = create_channel_buffer(data_config["std"])

    def resize_image(self, image: Image.Image) -> Tensor:
        return self.transform(image)

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = rgb_to_grayscale(pixels) if self.channel_count == 1 else pixels
        return (pixels - self.mean.to(pixels.device)) / self.std.to(pixels.device)


class TimmVictim(NetworkVictim):
    """A timm classifier with the preprocessing that its `pretrained_cfg` declares.

    Args:
        model: A timm model, optionally inside a PEFT wrapper.
        label_names: The class names; `None` uses the checkpoint's.
        image_size: A side length or `(height, width)` that replaces the checkpoint's.
        untrained: Whether the head is new.
        **overrides: Entries that replace those of timm's data configuration, such as `crop_pct`.

    Raises:
        UsageError: `model` has no head, is multi-label, or does not accept `image_size`.
    """

    memory_formats = (torch.channels_last, torch.contiguous_format)

    def __init__(
        self,
        model: nn.Module,
        label_names: Sequence[str] | None = None,
        *,
        image_size: ImageSize | None = None,
        untrained: bool = False,
        **overrides: Any,
    ) -> None:
        base_model = get_base_model(model)
        check_problem_type(base_model.pretrained_cfg.get("problem_type"))
        if not _has_head(base_model):
            raise UsageError(
                "The model has no trained classification head: num_classes=0. Call "
                "reset_classifier() and fine-tune it first."
            )
        data_config = _resolve_data_config(base_model, image_size, overrides)
        super().__init__(model, TimmPreprocessor(data_config), label_names, untrained=untrained)
        self.preprocessing = data_config
        self.architecture = base_model.pretrained_cfg.get("architecture", "")

    def save(self, directory: Path) -> None:
        save_for_hf(
            merge_adapters(self.model),
            str(directory),
            model_config={"label_names": list(self.label_names)},
            data_config=self.preprocessing,
            safe_serialization=True,
        )

    def _get_default_label_names(self, class_count: int) -> list[str]:
        model = get_base_model(self.model)
        names = model.pretrained_cfg.get("label_names")
        if getattr(model, "num_classes", None) != class_count:  # the head was replaced manually
            return get_class_names(class_count)
        if isinstance(names, dict):
            return get_class_names(class_count, names)
        if names and len(names) == class_count:
            return [str(name) for name in names]
        if subset := infer_imagenet_subset(model):
            imagenet = ImageNetInfo(subset)
            return [imagenet.index_to_description(index) for index in range(class_count)]
        return get_class_names(class_count)


def load_timm_victim(
    spec: ModelSpec, new_labels: Sequence[str] | None, image_size: ImageSize | None
) -> TimmVictim:
    """Load a timm checkpoint; `load_victim` documents the arguments."""
    model = _load_pretrained_model(ModelSource(spec.source, spec.revision))
    if model.num_classes:
        check_problem_type(spec.config.get("problem_type"))
        check_problem_type(spec.config.get("pretrained_cfg", {}).get("problem_type"))
        return TimmVictim(model, image_size=image_size)
    if new_labels is None:
        raise UsageError(
            f"model={spec.source} has no trained classification head. Fine-tune it first, "
            "for example with robustify train."
        )
    model.reset_classifier(len(new_labels))
    return TimmVictim(model, new_labels, image_size=image_size, untrained=True)


def build_timm(
    corpus: Corpus,
    checkpoint: str | Path,
    image_size: int | None = None,
    small_grid: int | None = None,
    small_depth: int | None = None,
) -> TimmVictim:
    """Build a pretrained backbone with a new head, which takes small images without upscaling.

    Args:
        corpus: The training data.
        checkpoint: A directory, or a Hub `NAME[@REVISION]`.
        image_size: The input's side length. `None` uses the data's if it is at most
            `MAX_SMALL_IMAGE_SIDE`, and otherwise the checkpoint's.
        small_grid: For a plain ViT on small images, the number of patches along each side.
        small_depth: For a plain ViT on small images, the number of blocks to keep.

    Returns:
        An untrained victim for the classes of `corpus`.

    Raises:
        UsageError: `checkpoint` does not load, or does not support `small_grid`.
    """
    image_size = validate_value("victim.image_size", image_size, PositiveInt | None)
    small_grid = validate_value("victim.small_grid", small_grid, PositiveInt | None)
    small_depth = validate_value("victim.small_depth", small_depth, PositiveInt | None)
    side_length = image_size or compute_median_side(corpus)
    is_small = side_length <= MAX_SMALL_IMAGE_SIDE
    model_options: dict[str, Any] = {}
    if small_grid and is_small:
        side_length = ceil(side_length / small_grid) * small_grid
        model_options = {"img_size": side_length, "patch_size": side_length // small_grid}
    elif small_grid and image_size:
        model_options = {"img_size": side_length}
    source = resolve_model_source(str(checkpoint))
    with translate_loading_errors(source.location):
        model = _load_pretrained_model(source, **model_options)
    if is_small and small_depth and small_depth < len(model.blocks):
        weights = model.state_dict()
        model = timm.create_model(
            _format_source(source),
            num_classes=model.num_classes,
            depth=small_depth,
            **model_options,
        )
        model.load_state_dict({key: weights[key] for key in model.state_dict()})
    if is_small and small_grid:
        # Filters resampled from large patches amplify perturbations, which stalls hardening.
        model.patch_embed.proj.reset_parameters()
    model.reset_classifier(len(corpus.classes))
    if is_small or image_size:
        return TimmVictim(
            model, corpus.classes, image_size=side_length, untrained=True, crop_pct=1.0
        )
    return TimmVictim(model, corpus.classes, untrained=True)


def _has_head(model: Any) -> bool:
    has_no_classes = getattr(model, "num_classes", None) == 0
    return not (has_no_classes and isinstance(model.get_classifier(), nn.Identity))


def _resolve_data_config(
    model: nn.Module, image_size: ImageSize | None, overrides: dict[str, Any]
) -> dict[str, Any]:
    data_config = timm.data.resolve_input_data_config(model, overrides)
    if image_size is None:
        return data_config
    input_size = (data_config["input_size"][0], *parse_image_size(image_size))
    try:
        return timm.data.resolve_input_data_config(model, overrides | {"input_size": input_size})
    except ValueError as error:
        raise UsageError(
            f"image_size={image_size} does not fit the model: {error} Omit image_size, or create "
            "the model with that img_size."
        ) from error


def _load_pretrained_model(source: ModelSource, **model_options: Any) -> Any:
    try:
        return timm.create_model(_format_source(source), pretrained=True, **model_options)
    except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
        expected = "a plain timm ViT" if model_options else "a timm model"
        raise UsageError(
            f"{source.location} did not load ({summarize_error(error)}). Name {expected}: "
            "timm/NAME, or a directory with its config.json and weights."
        ) from error


def _format_source(source: ModelSource) -> str:
    if Path(source.location).is_absolute():
        return f"local-dir:{source.location}"
    return f"hf-hub:{source.location}" + (f"@{source.revision}" if source.revision else "")
