"""examples.jsonl: one line per evaluated example, with images stored as PNG files."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from robustify.errors import UsageError
from robustify.evaluation.report import ExampleResult
from robustify.reporting.strict_json import serialize_json
from robustify.runtime.atomic_files import open_atomically

if TYPE_CHECKING:
    from torch import Tensor

EXAMPLES_FILENAME = "examples.jsonl"
IMAGE_DIRECTORY_NAME = "images"


@contextmanager
def open_example_log(directory: Path | None) -> Iterator[Callable[[ExampleResult], None]]:
    """Yield a function that appends a result to examples.jsonl.

    The file is created only if the block ends without an exception.

    Args:
        directory: The output directory; None discards the results.
    """
    if directory is None:
        yield lambda result: None
        return
    with open_atomically(directory / EXAMPLES_FILENAME) as file:

        def write_result(result: ExampleResult) -> None:
            record = {key: value for key, value in vars(result).items() if value is not None}
            for key in ("input", "adversarial"):
                if key in record and not isinstance(record[key], str | tuple | list):
                    relative_path = f"{IMAGE_DIRECTORY_NAME}/{result.id}-{key}.png"
                    _save_png(record[key], directory / relative_path)
                    record[key] = relative_path
            file.write(serialize_json(record) + "\n")

        yield write_result


def read_examples(folder: Path | str) -> Iterator[dict[str, Any]]:
    """Iterate over the evaluated examples of a finished run.

    Args:
        folder: The run's output directory.

    Yields:
        One dictionary per line of examples.jsonl; docs/reports.md lists the keys.

    Raises:
        UsageError: The file does not exist, or a line is not JSON.
    """
    path = Path(folder).expanduser() / EXAMPLES_FILENAME
    if not path.is_file():
        raise UsageError(f"{path} does not exist. Pass the output directory of a finished run.")
    with path.open("rb") as file:
        for line_number, line in enumerate(file, start=1):
            try:
                yield json.loads(line)
            except ValueError:
                raise UsageError(
                    f"Line {line_number} of {path} is not JSON. Evaluate the model again."
                ) from None


def read_adversarial_examples(directory: Path, modality: str) -> dict[int, tuple[Any, Any]]:
    """Read the adversarial examples of a finished run.

    Args:
        directory: The run's output directory.
        modality: `text` or `image`.

    Returns:
        By example id, the input and the adversarial example: texts, pairs, or PNG paths.

    Raises:
        UsageError: examples.jsonl is missing or malformed.
    """

    def decode_input(value: Any) -> Any:
        match value:
            case str() if modality == "image":
                return directory / IMAGE_DIRECTORY_NAME / Path(value).name
            case str():
                return value
            case [str(), str()]:
                return tuple(value)
        raise TypeError

    try:
        return {
            record["id"]: (decode_input(record["input"]), decode_input(record["adversarial"]))
            for record in read_examples(directory)
            if record["status"] == "broken"
        }
    except KeyError, TypeError:
        raise UsageError(
            f"{directory / EXAMPLES_FILENAME} has a malformed line. Evaluate the model again."
        ) from None


def _save_png(pixels: Tensor, path: Path) -> None:
    levels = (pixels.detach().cpu().float() * 255).round().byte()
    path.parent.mkdir(exist_ok=True)
    # The default compression level is much slower, and its files are only marginally smaller.
    Image.fromarray(levels.permute(1, 2, 0).squeeze(2).numpy()).save(path, compress_level=1)
