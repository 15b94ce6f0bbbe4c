import pytest
import torch
from safetensors.torch import save

from robustify.evaluation.report import ExampleResult
from robustify.evaluation.result_store import Entry, ResultStore

LOGITS = torch.tensor([1.0, -2.0])


def create_entry(model_input):
    result = ExampleResult(7, 0, "broken", model_input, 0, adversarial=model_input)
    return Entry(result, LOGITS, {"greedy": [3, 0.5]}, 0.5, {"margin": 0.25})


@pytest.mark.parametrize("text", ["好\ud800", ("premise", "hypothesis")])
def test_entry_round_trips(tmp_path, text):
    store, entry = ResultStore(tmp_path), create_entry(text)
    store.write_entry(entry)
    stored_entry = store.read_entry(7)
    assert (stored_entry.result, stored_entry.attack_costs) == (entry.result, entry.attack_costs)
    assert stored_entry.diagnostics == entry.diagnostics
    assert store.has_entry(7, LOGITS)
    assert not store.has_entry(7, LOGITS + 0.01) and not store.has_entry(8, LOGITS)


def test_truncated_or_corrupt_file_counts_as_absent(tmp_path):
    store = ResultStore(tmp_path)
    store.write_entry(create_entry(torch.rand(1, 2, 2)))
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    corrupt_contents = [save({"logits": LOGITS}), bytes(len(content))]
    for index in range(0, len(content), 5):
        corrupt_contents.append(content[:index])
        corrupt_contents.append(
            content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
        )
    for corrupt_content in corrupt_contents:
        path.write_bytes(corrupt_content)
        assert store.read_entry(7) is None
