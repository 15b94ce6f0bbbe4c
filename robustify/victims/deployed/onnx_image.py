"""The victim for ONNX image classifiers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import rgb_to_grayscale

from robustify.data.examples import Corpus
from robustify.errors import UsageError
from robustify.victims.deployed.functions import ImageFunction
from robustify.victims.deployed.onnx_graph import FLOAT_DTYPES, OnnxGraph
from robustify.victims.image.base import Preprocessor
from robustify.victims.image.sizes import ImageSize, infer_image_size, parse_image_size


class OnnxImage(ImageFunction):
    """An ONNX image classifier, with the preprocessing that its directory declares.

    Args:
        graph: A graph with one float input of grayscale or RGB pixels.
        config: The contents of the `config.json` in its directory.
        label_names: The class names in the model's order; `None` numbers the classes.
        scores: `"logits"`, `"probabilities"` or `"auto"`.
        image_size: The input size, if the graph's is dynamic.
        corpus: The data, whose image size applies if nothing else declares one.

    Raises:
        UsageError: The input is unsupported, or the declared sizes conflict.
    """

    def __init__(
        self,
        graph: OnnxGraph,
        config: dict[str, Any],
        label_names: Sequence[str] | None,
        *,
        scores: str,
        image_size: ImageSize | None,
        corpus: Corpus | None,
    ) -> None:
        channel_count, graph_size = _get_input_layout(graph)
        size = None if image_size is None else parse_image_size(image_size)
        if size and graph_size and size != graph_size:
            raise UsageError(
                f"victim.image_size={image_size}, but {graph.path} takes images of size "
                f"{graph_size}. Omit victim.image_size."
            )
        preprocessor = _load_transformers_preprocessor(graph.path.parent, size)
        if preprocessor and graph_size and preprocessor.size != graph_size:
            raise UsageError(
                f"{graph.path} takes images of size {graph_size}, but its preprocessor_config.json "
                f"produces {preprocessor.size}. Use the config that it was exported with."
            )
        size = size or graph_size
        preprocessor = preprocessor or _create_timm_preprocessor(config, channel_count, size)
        normalization = (
            "normalized as its config declares"
            if preprocessor
            else "in [0, 1], because no config declares a normalization"
        )
        preprocessor = preprocessor or Preprocessor(size or infer_image_size(corpus))
        super().__init__(
            partial(_score_images, graph, preprocessor, channel_count),
            label_names,
            image_size=preprocessor.size,
            scores=scores,
            batch_size=graph.batch_size,
        )
        # Only the method is stored: as a submodule, `to("cuda")` would move its buffers.
        self.graph, self._resize_image = graph, preprocessor.resize_image
        self.notes = (
            f"{graph.path.name} was given {self.height}x{self.width} pixels {normalization}.",
        )

    def resize_image(self, image: Image.Image) -> Tensor:
        return self._resize_image(image)

    def compute_weights_hash(self) -> str:
        return self.graph.weights_hash


def _score_images(
    graph: OnnxGraph, preprocessor: Preprocessor, channel_count: int, batch: np.ndarray
) -> np.ndarray:
    pixels = preprocessor(torch.from_numpy(batch))
    if channel_count < pixels.shape[1]:
        pixels = rgb_to_grayscale(pixels)
    if _is_channels_last(graph):
        pixels = pixels.permute(0, 2, 3, 1)
    return graph.run_session(dict.fromkeys(graph.input_dtypes, pixels.contiguous().numpy()))


def _is_channels_last(graph: OnnxGraph) -> bool:
    return graph.input_shape[1] not in (1, 3) and graph.input_shape[3] in (1, 3)


def _get_input_layout(graph: OnnxGraph) -> tuple[int, tuple[int, int] | None]:
    """Return the channel count, and `(height, width)` if the graph's size is static."""
    if _is_channels_last(graph):
        _, height, width, channel_count = graph.input_shape
    else:
        _, channel_count, height, width = graph.input_shape
    dtype, *other_dtypes = graph.input_dtypes.values()
    if other_dtypes or dtype not in FLOAT_DTYPES.values() or channel_count not in (None, 1, 3):
        raise graph.create_unsupported_error(
            "its input is not one float tensor of grayscale or RGB pixels"
        )
    return channel_count or 3, (height, width) if height and width else None


def _load_transformers_preprocessor(
    directory: Path, size: tuple[int, int] | None
) -> Preprocessor | None:
    if not (directory / "preprocessor_config.json").is_file():
        return None
    from transformers import AutoImageProcessor

    from robustify.victims.image.transformers_victim import TransformersPreprocessor

    processor = AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
    return TransformersPreprocessor(processor, size)


def _create_timm_preprocessor(
    config: dict[str, Any], channel_count: int, size: tuple[int, int] | None
) -> Preprocessor | None:
    if "architecture" not in config:
        return None
    from timm.data import resolve_data_config

    from robustify.victims.image.timm_victim import TimmPreprocessor

    data_config = resolve_data_config(pretrained_cfg=config.get("pretrained_cfg", config))
    data_config["input_size"] = (channel_count, *(size or data_config["input_size"][1:]))
    for key in ("mean", "std"):  # timm averages RGB statistics for a grayscale model
        if len(data_config[key]) != channel_count:
            data_config[key] = (float(np.mean(data_config[key])),) * channel_count
    return TimmPreprocessor(data_config)
