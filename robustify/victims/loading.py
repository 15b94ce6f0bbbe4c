"""Construction of the victim for a saved model."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path

from robustify.data.examples import Corpus
from robustify.errors import UsageError
from robustify.victims.base import Victim
from robustify.victims.hub import translate_loading_errors
from robustify.victims.identification import ModelSpec, identify_model
from robustify.victims.image.sizes import ImageSize, check_image_size

# A saved config names a key of this table, never a class, so loading runs no untrusted code.
NATIVE_VICTIM_CLASSES = {
    "textcnn": "robustify.victims.text.textcnn:TextCnn",
    "lstm": "robustify.victims.text.lstm:Lstm",
    "transformer": "robustify.victims.text.transformer:Transformer",
    "charcnn_lstm": "robustify.victims.text.charcnn_lstm:CharCnnLstm",
    "cnn": "robustify.victims.image.cnn:SmallCnn",
}


def load_victim(
    model: str | Path | ModelSpec,
    *,
    corpus: Corpus | None = None,
    label_names: Sequence[str] | None = None,
    image_size: ImageSize | None = None,
    new_labels: Sequence[str] | None = None,
    max_length: int | None = None,
) -> Victim:
    """Load a saved model as a victim in eval mode.

    Args:
        model: A directory, a Hub `NAME[@REVISION]`, an ONNX file, `MODULE:FUNCTION`, or the result
            of `identify_model`.
        corpus: The data, which determines a function's modality and default image size.
        label_names: Names that replace the model's own, in the model's order.
        image_size: A side length or `(height, width)` that replaces the model's input size.
        new_labels: The classes of a new head, if the checkpoint has none.
        max_length: The maximum token count of a transformers or ONNX text model.

    Returns:
        The victim, on the CPU.

    Raises:
        UsageError: The model does not load, is not a single-label classifier, or has no head
            while `new_labels` is `None`.
    """
    spec = identify_model(model)
    if spec.victim == "deployed":
        from robustify.victims.deployed.loading import load_deployed

        return load_deployed(
            spec,
            corpus=corpus,
            label_names=label_names,
            image_size=image_size,
            max_length=max_length,
        ).eval()
    with translate_loading_errors(spec.source):
        victim = _load_checkpoint(spec, new_labels, image_size, max_length).eval()
    check_image_size(victim, image_size)
    return victim.rename_labels(label_names)


def _load_checkpoint(
    spec: ModelSpec,
    new_labels: Sequence[str] | None,
    image_size: ImageSize | None,
    max_length: int | None,
) -> Victim:
    # Each library takes seconds to import, so only the required one is imported.
    if spec.library == "robustify":
        if spec.victim not in NATIVE_VICTIM_CLASSES:
            raise UsageError(
                f"model={spec.source} has the unknown victim type {spec.victim!r}. "
                "Upgrade robustify to load it."
            )
        return pkgutil.resolve_name(NATIVE_VICTIM_CLASSES[spec.victim]).load(Path(spec.source))
    if spec.library == "timm":
        from robustify.victims.image.timm_victim import load_timm_victim

        return load_timm_victim(spec, new_labels, image_size)
    if spec.modality == "image":
        from robustify.victims.image.transformers_victim import load_transformers_victim

        return load_transformers_victim(spec, new_labels, image_size)
    from robustify.victims.text.loading import load_text_victim

    return load_text_victim(spec.source, new_labels, max_length, revision=spec.revision)
