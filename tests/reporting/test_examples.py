import json
import random

import numpy as np
import pytest
import torch
from PIL import Image

from robustify.errors import UsageError
from robustify.evaluation.report import ExampleResult
from robustify.reporting.examples import open_example_log, read_examples


def test_text_round_trips_with_any_line_splitter(tmp_path):
    rng = random.Random(0)
    alphabet = 'a 好ی\u200c"\\\n\r\x00\x1c\x85\u2028\u2029\ud800😀'
    texts = ["".join(rng.choices(alphabet, k=12)) for _ in range(200)]
    with open_example_log(tmp_path) as write_result:
        for example_id, text in enumerate(texts):
            write_result(ExampleResult(example_id, 0, "survived", text, 0))
    lines = (tmp_path / "examples.jsonl").read_text("utf-8").splitlines()
    assert [json.loads(line)["input"] for line in lines] == texts
    assert [example["input"] for example in read_examples(tmp_path)] == texts


def test_pairs_are_lists_and_absent_fields_are_omitted(tmp_path):
    with open_example_log(tmp_path) as write_result:
        write_result(ExampleResult(7, 0, "misclassified", ("a", "b"), 1))
    (example,) = read_examples(tmp_path)
    assert example["input"] == ["a", "b"] and example["queries"] == 0
    assert not {"adversarial", "attack", "size"} & example.keys()


@pytest.mark.parametrize("shape", [(1, 16, 20), (3, 20, 16), (3, 5, 1)])
def test_images_are_saved_losslessly(tmp_path, shape):
    levels = torch.arange(np.prod(shape)).reshape(shape) % 256
    with open_example_log(tmp_path) as write_result:
        write_result(
            ExampleResult(3, 0, "broken", levels / 255, 0, adversarial=(255 - levels) / 255)
        )
    (example,) = read_examples(tmp_path)
    assert example["adversarial"] == "images/3-adversarial.png"
    for key, expected in (("input", levels), ("adversarial", 255 - levels)):
        actual = np.atleast_3d(Image.open(tmp_path / example[key]))
        assert np.array_equal(actual.transpose(2, 0, 1), expected)


def test_interrupted_log_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_example_log(tmp_path) as write_result:
        write_result(ExampleResult(0, 0, "survived", "text", 0))
        assert not (tmp_path / "examples.jsonl").exists()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_malformed_line_is_reported_by_number(tmp_path):
    (tmp_path / "examples.jsonl").write_text('{"id": 0}\n{"id"')
    with pytest.raises(UsageError, match="Line 2"):
        list(read_examples(tmp_path))
