"""Loading, inspection and execution of an ONNX file."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from robustify.errors import UsageError
from robustify.validation import PositiveInt, validate_value
from robustify.victims.hub import summarize_error

FLOAT_DTYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(double)": "float64",
}
INPUT_DTYPES = FLOAT_DTYPES | {
    f"tensor({name})": name for name in ("int64", "int32", "uint8", "bool")
}
TELEMETRY_VARIABLE = "ORT_DISABLE_TELEMETRY"
LINEAR_OPERATORS = {"Gemm", "MatMul", "MatMulInteger", "QGemm", "QLinearMatMul", "Conv"}
SQUASHING_OPERATORS = {"Sigmoid", "HardSigmoid", "Softmax", "Exp", "Tanh", "Clip"}
AFFINE_OPERATORS = {
    *("Add", "Sub", "Mul", "Div", "Cast", "Identity", "QuantizeLinear", "DequantizeLinear"),
    *("Flatten", "Reshape", "Squeeze", "Unsqueeze", "Concat", "Gather", "GatherND", "Slice"),
}


class OnnxGraph:
    """An onnxruntime session on the CPU.

    Args:
        path: The ONNX file.
        output_name: The output that contains the scores; `None` uses the only one, or `logits`.
        batch_size: The maximum number of inputs in one run, unless the graph fixes it.

    Attributes:
        input_dtypes: The NumPy dtype name of each input.
        input_shape: The shape of the first input, with `None` for each dynamic dimension.
        has_logit_output: Whether the output is a linear layer with two or more classes.
        weights_hash: The hash of the file and its external data.

    Raises:
        UsageError: The file does not load, or its inputs or outputs are unsupported.
    """

    def __init__(self, path: Path, output_name: str | None, batch_size: int) -> None:
        batch_size = validate_value("victim.batch_size", batch_size, PositiveInt)
        self.path = path
        self.session, model = _load_model(path)
        self.weights_hash = _hash_files(path, model)
        inputs = self.session.get_inputs()
        if not inputs or any(arg.type not in INPUT_DTYPES or len(arg.shape) < 2 for arg in inputs):
            signature = ", ".join(f"{arg.name} ({arg.type}, {arg.shape})" for arg in inputs)
            raise self.create_unsupported_error(
                f"its inputs are [{signature}], not token ids or pixels"
            )
        self.input_dtypes = {arg.name: INPUT_DTYPES[arg.type] for arg in inputs}
        self.input_shape: list[Any] = list(map(_get_static_length, inputs[0].shape))
        output = self._select_output(output_name)
        self.output_name = output.name
        has_several_classes = any(
            (_get_static_length(dimension) or 0) > 1 for dimension in output.shape[1:]
        )
        self.has_logit_output = has_several_classes and _is_linear(model.graph, output.name)
        # Dynamic quantization computes one activation scale for the whole batch.
        is_batch_dependent = any(
            node.op_type.startswith("DynamicQuantize") for node in model.graph.node
        )
        self.batch_size = 1 if is_batch_dependent else self.input_shape[0] or batch_size

    def run_session(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        """Return the scores `(N, ...)` for arrays of `N` rows, keyed by input name."""
        total_row_count = len(next(iter(inputs.values())))
        batches = []
        for start in range(0, total_row_count, self.batch_size):
            row_count = min(self.batch_size, total_row_count - start)
            # A static batch dimension is filled with repeated rows.
            rows = np.resize(np.arange(start, start + row_count), self.input_shape[0] or row_count)
            feed = {
                name: inputs[name][rows].astype(dtype) for name, dtype in self.input_dtypes.items()
            }
            scores = self.session.run([self.output_name], feed)[0]
            if len(rows) == 1 and scores.ndim < 2:  # the graph squeezes the batch dimension
                scores = scores.reshape(1, -1)
            if scores.shape[:1] != rows.shape:
                raise ValueError(
                    f"{self.output_name} has shape {scores.shape} for {len(rows)} inputs"
                )
            batches.append(scores[:row_count].reshape(row_count, *scores.shape[1:] or (1,)))
        return np.concatenate(batches)

    def create_unsupported_error(self, reason: str) -> UsageError:
        """Return the error for a graph that robustify cannot call directly."""
        return UsageError(
            f"model={self.path} is unsupported: {reason}. Wrap it in a function that returns "
            "scores, and pass model=FILE.py:FUNCTION."
        )

    def _select_output(self, output_name: str | None) -> Any:
        outputs = {arg.name: arg for arg in self.session.get_outputs() if arg.type in FLOAT_DTYPES}
        if not outputs:
            raise self.create_unsupported_error("none of its outputs is a float tensor")
        name = output_name or (next(iter(outputs)) if len(outputs) == 1 else "logits")
        if name not in outputs:
            raise UsageError(
                f"{self.path} has the outputs {', '.join(outputs)}. "
                "Set victim.output=NAME to the one that contains the scores."
            )
        return outputs[name]


def _load_model(path: Path) -> tuple[Any, Any]:
    """Return the inference session, and the model's protobuf without external data."""
    with _disable_telemetry():
        try:
            import onnx
            import onnxruntime
        except ImportError as error:
            raise UsageError(
                "ONNX files need the onnx extra: pip install onnx onnxruntime"
            ) from error
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised as well as logged
        # Spin-waiting threads would compete with the search for CPU time between batches.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no common base class
            raise UsageError(f"model={path} did not load: {summarize_error(error)}") from error
    return session, onnx.load(path, load_external_data=False)


@contextmanager
def _disable_telemetry() -> Iterator[None]:
    """Temporarily set the variable that onnxruntime reads once, when it initializes."""
    previous_value = os.environ.get(TELEMETRY_VARIABLE)
    os.environ[TELEMETRY_VARIABLE] = "1"
    try:
        yield
    finally:
        if previous_value is None:
            del os.environ[TELEMETRY_VARIABLE]
        else:
            os.environ[TELEMETRY_VARIABLE] = previous_value


def _get_static_length(dimension: Any) -> int | None:
    return dimension if type(dimension) is int and dimension > 0 else None


def _is_linear(graph: Any, output_name: str) -> bool:
    """Return whether the output is an affine function of a linear layer's result."""
    producers = {name: node for node in graph.node for name in node.output}
    pending_names, operators = [output_name], set()
    while pending_names:
        if node := producers.pop(pending_names.pop(), None):
            operators.add(node.op_type)
            pending_names += node.input if node.op_type in AFFINE_OPERATORS else ()
    return bool(operators & LINEAR_OPERATORS) and not operators & SQUASHING_OPERATORS


def _hash_files(path: Path, model: Any) -> str:
    digest = hashlib.sha256()
    for name in [path.name, *sorted(set(_find_external_files(model)))]:
        file = path.parent / name
        if Path(name).is_absolute() or ".." in Path(name).parts or not file.is_file():
            raise UsageError(
                f"{path} stores weights in {name}, which is not a file in its directory. "
                "Copy the external data there."
            )
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _find_external_files(message: Any) -> Iterator[str]:
    """Search every field: tensors occur in initializers, attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _find_external_files(child)
