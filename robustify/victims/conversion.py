"""Conversion of in-memory models to victims."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from robustify.data.examples import Corpus
from robustify.errors import UsageError
from robustify.victims.base import Victim
from robustify.victims.deployed.functions import create_function_victim
from robustify.victims.identification import ModelSpec, get_transformers_modality
from robustify.victims.image.pixel_model import PixelModel
from robustify.victims.image.sizes import ImageSize, check_image_size, infer_image_size
from robustify.victims.loading import load_victim
from robustify.victims.outputs import create_multi_label_error
from robustify.victims.wrappers import get_base_model, has_base_class, unwrap_model


def as_victim(
    model: Any,
    tokenizer: Any = None,
    *,
    label_names: Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    corpus: Corpus | None = None,
) -> Victim:
    """Combine `model` with its preprocessing, sharing its weights and leaving it unchanged.

    Args:
        model: A victim, a name that `model=` accepts, a transformers pipeline or classifier, a timm
            model, an `nn.Module` from `(N, 3, H, W)` pixels in [0, 1] to `(N, C)` logits, or a
            function that returns scores. A module may be wrapped by `DataParallel`, DDP,
            `torch.compile` or PEFT.
        tokenizer: The tokenizer or image processor of a transformers classifier.
        label_names: Names that replace the model's own, in the model's order.
        image_size: The side length or `(height, width)` of the model's input.
        corpus: The data, which determines a function's modality and the default image size.

    Returns:
        The victim.

    Raises:
        UsageError: `model` is not a single-label classifier of a supported type, or does not
            match the other arguments.

    Example:
        >>> victim = as_victim(network, label_names=["cat", "dog"], image_size=32)
    """
    if isinstance(model, str | Path | ModelSpec):
        return load_victim(model, corpus=corpus, label_names=label_names, image_size=image_size)
    if isinstance(model, nn.Module):
        victim = _convert_module(unwrap_model(model), tokenizer, label_names, image_size, corpus)
    elif has_base_class(model, "Pipeline") and hasattr(model, "task"):
        victim = _convert_pipeline(model, label_names, image_size)
    elif callable(model):
        return create_function_victim(model, corpus, label_names, image_size)
    else:
        raise UsageError(
            f"`model` must be an nn.Module, pipeline, path or callable; got {type(model).__name__}."
        )
    check_image_size(victim, image_size)
    return victim.rename_labels(label_names)


def _convert_module(
    model: nn.Module,
    tokenizer: Any,
    label_names: Sequence[str] | None,
    image_size: ImageSize | None,
    corpus: Corpus | None,
) -> Victim:
    if isinstance(model, Victim):
        return model
    base_model = get_base_model(model)
    if has_base_class(base_model, "PreTrainedModel"):
        return _convert_transformers_model(model, tokenizer, label_names, image_size)
    if hasattr(base_model, "pretrained_cfg"):
        from robustify.victims.image.timm_victim import TimmVictim

        return TimmVictim(model, label_names, image_size=image_size)
    if tokenizer is not None or (corpus and corpus.modality == "text"):
        raise UsageError(
            f"`model` is a {type(base_model).__name__}, not a transformers model, so it can only "
            "be given [0, 1] pixels. Pass a function from raw inputs to its logits instead."
        )
    return PixelModel(
        model, infer_image_size(corpus) if image_size is None else image_size, label_names
    )


def _convert_pipeline(
    pipeline: Any, label_names: Sequence[str] | None, image_size: ImageSize | None
) -> Victim:
    model = unwrap_model(pipeline.model)
    activation = pipeline._postprocess_params.get("function_to_apply") or getattr(
        model.config, "function_to_apply", None
    )
    if str(getattr(activation, "value", activation)).lower() == "sigmoid":
        raise create_multi_label_error("The pipeline has function_to_apply=sigmoid")
    if has_base_class(pipeline, "ImageClassificationPipeline"):
        return _convert_transformers_model(model, pipeline.image_processor, label_names, image_size)
    if not has_base_class(pipeline, "TextClassificationPipeline"):
        raise UsageError(
            "`model` must be a text-classification or image-classification pipeline; got "
            f"task={pipeline.task!r}. Pass a function that returns its scores instead."
        )
    options = pipeline._preprocess_params
    max_length = options.get("max_length") if options.get("truncation") is not False else None
    return _convert_transformers_model(
        model, pipeline.tokenizer, label_names, image_size, max_length
    )


def _convert_transformers_model(
    model: nn.Module,
    tokenizer: Any,
    label_names: Sequence[str] | None,
    image_size: ImageSize | None,
    max_length: int | None = None,
) -> Victim:
    base_model = get_base_model(model)
    class_name = type(base_model).__name__
    if tokenizer is None:
        raise UsageError(f"{class_name} needs its tokenizer or image processor. Pass tokenizer=.")
    if "Classification" not in class_name and not hasattr(base_model, "num_labels"):
        raise UsageError(f"`model` must be a sequence or image classifier; got {class_name}.")
    class_names = [base.__name__ for base in type(base_model).__mro__]
    config = base_model.config.to_dict() | {"architectures": class_names}
    if get_transformers_modality(config) == "image":
        from robustify.victims.image.transformers_victim import TransformersVictim

        processor = getattr(tokenizer, "image_processor", tokenizer)
        return TransformersVictim(model, processor, label_names, image_size=image_size)
    from robustify.victims.text.pretrained import PretrainedText

    victim = PretrainedText(model, tokenizer, max_length=max_length)
    victim.training = model.training
    return victim
