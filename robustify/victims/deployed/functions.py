"""Victims for Python functions that return scores."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from robustify.data.examples import Corpus, Text
from robustify.data.labels import get_class_names
from robustify.errors import UsageError
from robustify.victims.deployed.base import DeployedVictim
from robustify.victims.deployed.scorer import Scorer
from robustify.victims.image.base import ImageVictim
from robustify.victims.image.sizes import ImageSize, infer_image_size, parse_image_size
from robustify.victims.text.base import TextVictim

DEFAULT_BATCH_SIZE = 32


class TextFunction(DeployedVictim, TextVictim):
    """A function from a list of `N` texts or text pairs to scores `(N, C)`.

    Args:
        function: The model.
        label_names: The class names in the model's order; `None` numbers the classes.
        scores: `"logits"`, `"probabilities"` or `"auto"`.
        batch_size: The maximum number of inputs in one call.
        probe: The input on which the classes are counted if `label_names` is `None`.

    Raises:
        UsageError: An argument is invalid, or `function` fails on `probe`.
    """

    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        label_names: Sequence[str] | None = None,
        *,
        scores: str = "auto",
        batch_size: int = DEFAULT_BATCH_SIZE,
        probe: Text = "a short text",
    ) -> None:
        scorer = Scorer(function, scores, batch_size)
        super().__init__(_resolve_label_names(label_names, scorer, [probe]))
        self.scorer = scorer


class ImageFunction(DeployedVictim, ImageVictim):
    """A function from a float32 array `(N, 3, H, W)` of RGB pixels in [0, 1] to scores `(N, C)`.

    Args:
        function: The model.
        label_names: The class names in the model's order; `None` numbers the classes.
        image_size: The side length or `(height, width)` of the input.
        scores: `"logits"`, `"probabilities"` or `"auto"`.
        batch_size: The maximum number of inputs in one call.

    Raises:
        UsageError: An argument is invalid, or `function` fails on a gray image.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray], Any],
        label_names: Sequence[str] | None = None,
        *,
        image_size: ImageSize,
        scores: str = "auto",
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> None:
        size = parse_image_size(image_size)
        scorer = Scorer(function, scores, batch_size)
        gray_image = torch.full((1, 3, *size), 0.5)
        super().__init__(_resolve_label_names(label_names, scorer, gray_image), size)
        self.scorer = scorer


def create_function_victim(
    function: Callable[[Any], Any],
    corpus: Corpus | None,
    label_names: Sequence[str] | None,
    image_size: ImageSize | None,
    **options: Any,
) -> DeployedVictim:
    """Create the victim for `function` in the modality of `corpus`.

    Args:
        function: The model.
        corpus: The data. If it is `None`, the model takes images only if `image_size` is given.
        label_names: The class names in the model's order; `None` numbers the classes.
        image_size: The input size; `None` uses the size of the images in `corpus`.
        **options: `scores` and `batch_size`.

    Returns:
        A `TextFunction` or an `ImageFunction`.

    Raises:
        UsageError: An argument is invalid, or `function` fails on the probe input.
    """
    if corpus.modality == "image" if corpus else image_size is not None:
        size = infer_image_size(corpus) if image_size is None else image_size
        return ImageFunction(function, label_names, image_size=size, **options)
    if corpus:
        options["probe"] = corpus.splits["test"][0].input
    return TextFunction(function, label_names, **options)


def _resolve_label_names(
    label_names: Sequence[str] | None, scorer: Scorer, probe_batch: Any
) -> list[str]:
    if label_names is None:
        return get_class_names(scorer.count_classes(probe_batch))
    if isinstance(label_names, str):  # Hydra's list syntax rejects unquoted Chinese
        label_names = label_names.strip("[]").split(",")
    if not isinstance(label_names, Sequence | np.ndarray) or len(label_names) < 2:
        raise UsageError(
            f"victim.label_names must list two or more classes in the model's order; "
            f"got {label_names}."
        )
    return [str(name).strip() for name in label_names]
