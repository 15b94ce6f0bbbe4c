"""ONNX files as victims, compared with onnxruntime and the torch models."""

import json
import os
import shutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from robustify.cli.main import run_command_line
from robustify.data.examples import Corpus, Split
from robustify.errors import UsageError
from robustify.evaluation.evaluator import Evaluator
from robustify.threats.image.ball import Linf
from robustify.victims.deployed.loading import load_deployed
from robustify.victims.loading import load_victim
from tests import tiny

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore")
TOKEN_INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]


class LogitsWrapper(torch.nn.Module):
    def __init__(self, model, input_names):
        super().__init__()
        self.model, self.input_names = model, input_names

    def forward(self, *tensors):
        return self.model(**dict(zip(self.input_names, tensors, strict=True))).logits


def export_module(module, inputs, file, dynamic_axes=()):
    axes = {name: {axis: f"n{axis}" for axis in dynamic_axes} for name in inputs}
    torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        file,
        input_names=list(inputs),
        dynamic_axes=axes,
        dynamo=False,
    )
    return file


def export_bert(source_directory, directory, dynamic_axes):
    shutil.copytree(source_directory, directory, ignore=shutil.ignore_patterns("*.safetensors"))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        source_directory, attn_implementation="eager"
    )
    token_ids = torch.ones(3, 12, dtype=torch.long).tril(9)
    export_module(
        LogitsWrapper(model, TOKEN_INPUT_NAMES),
        {name: token_ids.clone() for name in TOKEN_INPUT_NAMES},
        directory / "model.onnx",
        dynamic_axes,
    )
    return directory


@pytest.fixture(scope="module")
def onnx_bert(bert_directory, tmp_path_factory):
    return export_bert(
        bert_directory, tmp_path_factory.mktemp("onnx") / "bert", dynamic_axes=(0, 1)
    )


def create_images(image_size, image_count=6):
    rng = np.random.default_rng(0)
    return [
        Image.fromarray(rng.integers(0, 256, (*image_size, 3), np.uint8))
        for _ in range(image_count)
    ]


def create_linear_network(feature_count):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(feature_count, 3))


def compute_logits(victim, images):
    return victim.create_predictor(low_precision=False)(
        [victim.prepare_input(image) for image in images]
    )


def test_text_scores_and_window_match_torch(onnx_bert, bert_directory, tmp_path):
    texts = [text for text, _ in tiny.create_reviews(10, length=11)] + ["", "good"]
    pairs = list(zip(texts, reversed(texts), strict=True))
    reference_victim = load_victim(bert_directory, max_length=12)
    static_victim = load_victim(export_bert(bert_directory, tmp_path / "static", dynamic_axes=()))
    for victim in (load_victim(onnx_bert, max_length=12), static_victim):
        assert victim.label_names == tiny.CLASSES
        for inputs in (texts, pairs):
            assert torch.allclose(victim(inputs), reference_victim(inputs), atol=1e-4)
            assert list(map(victim.get_window, inputs)) == list(
                map(reference_victim.get_window, inputs)
            )
        assert victim.get_window("good " * 50) == ((0, 49),)


def test_adversarial_texts_reproduce_in_onnxruntime(
    onnx_bert, reviews_directory, lexicon_file, tmp_path
):
    arguments = [
        f"model={onnx_bert}",
        f"data.path={reviews_directory}",
        f"threat.lexicon={lexicon_file}",
    ]
    exit_status = run_command_line(
        ["evaluate", *arguments, f"output={tmp_path}", "logger=none", "eval.samples=16"]
    )
    assert exit_status == 0
    rows = map(json.loads, (tmp_path / "examples.jsonl").read_text().splitlines())
    adversarial_rows = [row for row in rows if row["status"] == "broken"]
    session = onnxruntime.InferenceSession(onnx_bert / "model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained(onnx_bert)
    assert adversarial_rows
    for row in adversarial_rows:
        feed = dict(tokenizer([row["adversarial"]], return_tensors="np"))
        assert session.run(None, feed)[0].argmax() != row["label"]


def test_adversarial_images_reproduce_with_static_batch_size(tmp_path):
    network, images = create_linear_network(3 * 8 * 6), create_images((8, 6))
    file = export_module(network, {"x": torch.zeros(4, 3, 8, 6)}, tmp_path / "model.onnx")
    victim = load_victim(file)
    expected = network(torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255)
    assert torch.allclose(compute_logits(victim, images), expected, atol=1e-5)
    split = Split.from_inputs(images, expected.argmax(1).tolist())
    rows = []
    Evaluator(threat=Linf("48/255"), queries=100).run(
        victim, Corpus("", "image", {"test": split}, victim.label_names), on_example=rows.append
    )
    adversarial_rows = [row for row in rows if row.status == "broken"]
    session = onnxruntime.InferenceSession(file)
    assert adversarial_rows
    for row in adversarial_rows:
        feed = {"x": np.stack([row.adversarial] * 4)}
        assert session.run(None, feed)[0][0].argmax() != row.label


def test_grayscale_channels_last_graph_matches_torch(tmp_path):
    network = create_linear_network(5 * 4)
    images = [image.convert("L") for image in create_images((5, 4))]
    victim = load_victim(
        export_module(network, {"x": torch.zeros(1, 5, 4, 1)}, tmp_path / "model.onnx")
    )
    expected = network(torch.tensor(np.stack(images)) / 255)
    assert torch.allclose(compute_logits(victim, images), expected, atol=1e-3)


def test_transformers_preprocessing_is_applied(tmp_path):
    network, images = create_linear_network(3 * 8 * 8), create_images((20, 14))
    processor = transformers.ViTImageProcessor(
        size={"height": 8, "width": 8}, image_mean=[0.1, 0.5, 0.7], image_std=[0.2, 0.3, 0.4]
    )
    processor.save_pretrained(tmp_path)
    export_module(
        network, {"x": torch.zeros(1, 3, 8, 8)}, tmp_path / "model.onnx", dynamic_axes=(0, 2, 3)
    )
    expected = network(processor(images, return_tensors="pt")["pixel_values"])
    assert torch.allclose(compute_logits(load_victim(tmp_path), images), expected, atol=1e-4)


def test_timm_preprocessing_is_applied(tmp_path):
    from timm.data import create_transform

    network, images = create_linear_network(3 * 8 * 8), create_images((20, 14))
    settings = {"input_size": (3, 8, 8), "mean": (0.1, 0.5, 0.7), "std": (0.2, 0.3, 0.4)}
    settings |= {"crop_pct": 0.8, "interpolation": "bicubic"}
    config = {"architecture": "resnet18", "label_names": list("abc"), "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    export_module(
        network, {"x": torch.zeros(1, 3, 8, 8)}, tmp_path / "model.onnx", dynamic_axes=(0, 2, 3)
    )
    victim = load_victim(tmp_path)
    expected = network(torch.stack(list(map(create_transform(**settings), images))))
    assert victim.label_names == ("a", "b", "c")
    assert torch.allclose(compute_logits(victim, images), expected, atol=1e-4)


def test_external_data_is_hashed(tmp_path):
    file = export_module(
        create_linear_network(192), {"x": torch.zeros(1, 3, 8, 8)}, tmp_path / "model.onnx"
    )
    onnx.save(onnx.load(file), file, save_as_external_data=True, location="weights")
    original_hash = load_victim(file).compute_weights_hash()
    (tmp_path / "weights").write_bytes(bytes((tmp_path / "weights").stat().st_size))
    assert load_victim(file).compute_weights_hash() != original_hash


def test_unsupported_files_are_rejected(onnx_bert, tmp_path):
    shutil.copy(onnx_bert / "model.onnx", tmp_path)
    export_module(
        create_linear_network(192),
        {"x": torch.zeros(1, 3, 8, 8)},
        tmp_path / "dynamic.onnx",
        dynamic_axes=(2, 3),
    )
    (tmp_path / "corrupt.onnx").write_text("corrupt")
    expected_messages = {
        "model.onnx": "no tokenizer files",
        "dynamic.onnx": "image_size",
        "corrupt.onnx": "did not load",
        "missing.onnx": "no model file",
        "": "the deployed model file",
    }
    for name, message in expected_messages.items():
        with pytest.raises(UsageError, match=message):
            load_deployed(tmp_path / name)


def test_dynamic_int8_graph_matches_single_inputs(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    network = create_linear_network(192)
    file = export_module(network, {"x": torch.zeros(1, 3, 8, 8)}, tmp_path / "float.onnx", (0,))
    quantize_dynamic(file, tmp_path / "int8.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "int8.onnx")
    pixels = torch.rand(6, 3, 8, 8) * torch.linspace(0.1, 1, 6).view(-1, 1, 1, 1)
    expected = np.vstack([session.run(None, {"x": image[None].numpy()})[0] for image in pixels])
    assert not np.allclose(session.run(None, {"x": pixels.numpy()})[0], expected, atol=1e-5)
    assert np.array_equal(load_victim(tmp_path / "int8.onnx")(pixels), expected)


def test_sigmoid_graph_is_rejected_and_small_logits_are_not(tmp_path):
    network, inputs = create_linear_network(192), {"x": torch.zeros(1, 3, 8, 8)}
    network[1].weight.data /= 100
    network[1].bias.data.fill_(0.2)
    pixels = torch.rand(4, 3, 8, 8)
    victim = load_victim(export_module(network, inputs, tmp_path / "logits.onnx"))
    torch.testing.assert_close(victim(pixels), network(pixels))
    file = export_module(network.append(torch.nn.Sigmoid()), inputs, tmp_path / "sigmoid.onnx")
    with pytest.raises(UsageError, match="multi-label"):
        load_victim(file)(pixels)


@pytest.mark.parametrize(
    ("model_type", "pad_token_id", "expected"),
    [("bert", 1, 20), ("roberta", 1, 18), ("roberta", 0, 19), ("data2vec-text", 1, 18)],
)
def test_position_limit_follows_architecture(
    model_type, pad_token_id, expected, onnx_bert, tmp_path
):
    shutil.copytree(onnx_bert, tmp_path, dirs_exist_ok=True)
    config = {"model_type": model_type, "pad_token_id": pad_token_id, "max_position_embeddings": 20}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert load_victim(tmp_path).max_length == expected


def test_loading_leaves_environment_unchanged(onnx_bert, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    load_victim(onnx_bert)
    assert "ORT_DISABLE_TELEMETRY" not in os.environ
