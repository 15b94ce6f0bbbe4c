"""The victim for transformers image classifiers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor
from transformers import AutoImageProcessor, AutoModelForImageClassification

from robustify.data.labels import get_class_names
from robustify.errors import UsageError
from robustify.victims.identification import ModelSpec
from robustify.victims.image.base import Preprocessor, create_channel_buffer
from robustify.victims.image.network import NetworkVictim
from robustify.victims.image.sizes import ImageSize, parse_image_size
from robustify.victims.outputs import check_problem_type
from robustify.victims.transformers_export import create_label_options, save_transformers_model
from robustify.victims.wrappers import get_base_model, has_base_class

PROBE_IMAGE_SIZES = ((96, 64), (64, 96))
"""A landscape and a portrait size, which test whether a processor's output size is fixed."""
PROBE_COLOR = (200, 90, 30)


class TransformersPreprocessor(Preprocessor):
    """An image processor, split into resizing and differentiable normalization.

    Args:
        processor: A transformers image processor, which is not modified.
        image_size: A side length or `(height, width)` that replaces the processor's.

    Raises:
        UsageError: `processor` does not produce RGB images of one size by an affine map.
    """

    def __init__(self, processor: Any, image_size: ImageSize | None = None) -> None:
        if has_base_class(processor, "PreTrainedTokenizerBase"):
            raise UsageError("The model classifies images. Pass its image processor as tokenizer=.")
        size = _get_output_size(processor)
        if image_size is not None and (new_size := parse_image_size(image_size)) != size:
            processor = _resize_processor(processor, size, new_size)
            if (size := _get_output_size(processor)) != new_size:
                raise UsageError(
                    f"{type(processor).__name__} cannot produce image_size={image_size}. Omit "
                    "image_size, and set the size on the image processor."
                )
        if size is None:
            raise UsageError(
                "The model's image processor must produce RGB images of one size. Set a fixed size "
                "or crop_size in its preprocessor_config.json, or set image_size."
            )
        super().__init__(size)
        self.processor = processor
        # Rescaling and normalization are affine, so two colors determine the offset and the gain.
        black, white = (self._normalize_color(color) for color in ((0, 0, 0), (255, 255, 255)))
        self.offset = create_channel_buffer(black.tolist())
        self.gain = create_channel_buffer((white - black).tolist())
        levels = (self._normalize_color(PROBE_COLOR) - black) / (white - black) * 255
        self.is_bgr = tuple(levels.flip(0).round().tolist()) == PROBE_COLOR
        if not self.is_bgr and tuple(levels.round().tolist()) != PROBE_COLOR:
            raise UsageError(
                f"{type(processor).__name__} does not normalize each channel by a fixed scale and "
                "offset. Wrap the processor and the model in a function: model=FILE.py:FUNCTION."
            )

    def resize_image(self, image: Image.Image) -> Tensor:
        pixels = (_process_image(self.processor, image) - self.offset.cpu()) / self.gain.cpu()
        return ((pixels.flip(0) if self.is_bgr else pixels) * 255).round().clamp(0, 255).byte()

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = pixels.flip(1) if self.is_bgr else pixels
        return pixels * self.gain.to(pixels.device) + self.offset.to(pixels.device)

    def _normalize_color(self, color: tuple[int, int, int]) -> Tensor:
        pixels = _process_image(self.processor, Image.new("RGB", PROBE_IMAGE_SIZES[0], color))
        return pixels[:, self.size[0] // 2, self.size[1] // 2]


class TransformersVictim(NetworkVictim):
    """A transformers image classifier with its image processor.

    Args:
        model: The classifier, optionally inside a PEFT wrapper.
        processor: Its image processor.
        label_names: The class names; `None` uses the config's.
        image_size: A side length or `(height, width)` that replaces the processor's.
        untrained: Whether the head is new.

    Raises:
        UsageError: `model` is multi-label, or does not accept the output of `processor`.
    """

    input_remedy = (
        "Check image_size and preprocessor_config.json, or wrap the model in a function: "
        "model=FILE.py:FUNCTION."
    )

    def __init__(
        self,
        model: Any,
        processor: Any,
        label_names: Sequence[str] | None = None,
        *,
        image_size: ImageSize | None = None,
        untrained: bool = False,
    ) -> None:
        config = get_base_model(model).config
        check_problem_type(getattr(config, "problem_type", None))
        preprocessor = TransformersPreprocessor(processor, image_size)
        super().__init__(model, preprocessor, label_names, untrained=untrained)
        self.processor = preprocessor.processor
        self.architecture = config.model_type

    def save(self, directory: Path) -> None:
        save_transformers_model(self.model, self.label_names, directory)
        self.processor.save_pretrained(directory)

    def _call_model(self, pixels: Tensor) -> Any:
        return self.model(pixel_values=pixels)

    def _get_default_label_names(self, class_count: int) -> list[str]:
        names = get_base_model(self.model).config.id2label
        if len(names) != class_count:  # the head was replaced manually
            return get_class_names(class_count)
        return [str(names[index]) for index in sorted(names)]


def load_transformers_victim(
    spec: ModelSpec, new_labels: Sequence[str] | None, image_size: ImageSize | None
) -> TransformersVictim:
    """Load an image checkpoint in its stored dtype; `load_victim` documents the arguments."""
    options: dict[str, Any] = {"revision": spec.revision, "trust_remote_code": False}
    try:
        processor = AutoImageProcessor.from_pretrained(spec.source, **options)
    except OSError as error:
        raise UsageError(
            f"model={spec.source} has no preprocessor_config.json, so its input is unknown. "
            "Save the image processor with the model."
        ) from error
    load_model = partial(AutoModelForImageClassification.from_pretrained, spec.source, **options)
    model, loading_info = load_model(output_loading_info=True)
    if not loading_info["missing_keys"]:
        return TransformersVictim(model, processor, image_size=image_size)
    if new_labels is None:
        raise UsageError(
            f"model={spec.source} has no trained weights for {min(loading_info['missing_keys'])}. "
            "Fine-tune it first, for example with robustify train."
        )
    model = load_model(problem_type=None, **create_label_options(new_labels))
    return TransformersVictim(model, processor, image_size=image_size, untrained=True)


def _process_image(processor: Any, image: Image.Image) -> Tensor:
    return processor(image, return_tensors="pt")["pixel_values"][0]


def _get_output_size(processor: Any) -> tuple[int, int] | None:
    """Return the `(height, width)` of the output, or `None` unless it is RGB of a fixed size."""
    shape, other_shape = (
        _process_image(processor, Image.new("RGB", size)).shape for size in PROBE_IMAGE_SIZES
    )
    return (shape[1], shape[2]) if shape == other_shape and shape[:-2] == (3,) else None


def _resize_processor(
    processor: Any, size: tuple[int, int] | None, new_size: tuple[int, int]
) -> Any:
    """Return a copy of `processor` for `new_size`, with the same crop fraction."""
    settings = processor.to_dict()
    if size is None:
        settings |= {"do_resize": True, "size": {"height": new_size[0], "width": new_size[1]}}
        return type(processor).from_dict(settings)
    factors = {"height": new_size[0] / size[0], "width": new_size[1] / size[1]}
    for name in ("size", "crop_size"):
        if settings.get(name):
            settings[name] = {
                key: round(length * factors.get(key, max(factors.values())))
                for key, length in dict(settings[name]).items()
                if length is not None
            }
    return type(processor).from_dict(settings)
