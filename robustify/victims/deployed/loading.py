"""Construction of the victim for an ONNX file or a named function."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robustify.data.examples import Corpus
from robustify.data.labels import get_class_names
from robustify.errors import UsageError
from robustify.victims.deployed.base import DeployedVictim
from robustify.victims.deployed.functions import DEFAULT_BATCH_SIZE, create_function_victim
from robustify.victims.deployed.importing import import_function
from robustify.victims.deployed.onnx_graph import OnnxGraph
from robustify.victims.hub import translate_loading_errors
from robustify.victims.identification import ModelSpec, identify_model
from robustify.victims.image.sizes import ImageSize
from robustify.victims.outputs import check_problem_type


def load_deployed(
    model: str | Path | ModelSpec | None,
    *,
    corpus: Corpus | None = None,
    label_names: Sequence[str] | None = None,
    scores: str = "auto",
    batch_size: int = DEFAULT_BATCH_SIZE,
    max_length: int | None = None,
    image_size: ImageSize | None = None,
    output: str | None = None,
) -> DeployedVictim:
    """Load an ONNX file or import a function as a victim.

    Args:
        model: `FILE.onnx`, a directory with one ONNX file, `FILE.py:FUNCTION`, `MODULE:FUNCTION`,
            or the result of `identify_model`.
        corpus: The data, which determines a function's modality and the default image size.
        label_names: The class names in the model's order; `None` reads them from `config.json`.
        scores: `"logits"`, `"probabilities"` or `"auto"`.
        batch_size: The maximum number of inputs in one call.
        max_length: The maximum token count of an ONNX text model.
        image_size: The side length or `(height, width)` of the input.
        output: The name of the ONNX output that contains the scores.

    Returns:
        The victim.

    Raises:
        UsageError: The model does not load, or is not a single-label classifier.
    """
    if model is None or (spec := identify_model(model)).victim != "deployed":
        raise UsageError("victim=deployed needs model=FILE.onnx or model=FILE.py:FUNCTION.")
    if spec.library == "function":
        if corpus is None and image_size is None:
            raise UsageError(
                f"The input of the function {spec.source} is unknown without data. Pass corpus= "
                "or image_size=; as attack.surrogate, name a torch checkpoint."
            )
        function = import_function(spec.source)
        return create_function_victim(
            function, corpus, label_names, image_size, scores=scores, batch_size=batch_size
        )

    graph = OnnxGraph(Path(spec.source), output, batch_size)
    config_names = _read_label_names(spec.config)
    if spec.config.get("problem_type") != "multi_label_classification" or len(config_names) != 1:
        check_problem_type(spec.config.get("problem_type"))  # one sigmoid is a binary classifier
    if label_names is None and len(config_names) > 1:
        label_names = config_names
    if scores == "auto" and graph.has_logit_output:
        scores = "logits"
    with translate_loading_errors(spec.source):
        if len(graph.input_shape) == 4:
            from robustify.victims.deployed.onnx_image import OnnxImage

            return OnnxImage(
                graph, spec.config, label_names, scores=scores, image_size=image_size, corpus=corpus
            )
        from robustify.victims.deployed.onnx_text import OnnxText

        return OnnxText(graph, spec.config, label_names, scores=scores, max_length=max_length)


def _read_label_names(config: dict[str, Any]) -> list[str]:
    """Return the label names of a transformers, timm or robustify config."""
    names = config.get("id2label") or config.get("label_names") or []
    return get_class_names(len(names), names) if isinstance(names, dict) else names
