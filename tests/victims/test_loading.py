"""Identification of models, Hub names and export permissions. The Hub is mocked."""

import json
import os
import stat
from types import SimpleNamespace

import huggingface_hub
import pytest
import timm
import torch
import transformers
from huggingface_hub.errors import GatedRepoError

import robustify
from robustify.errors import UsageError
from robustify.victims.identification import get_victim_option, identify_model
from robustify.victims.image.cnn import SmallCnn
from robustify.victims.loading import load_victim
from tests import tiny, tiny_images

MULTIMODAL_CONFIG = {"vision_config": {}, "text_config": {}}


@pytest.fixture
def hub_directory(tmp_path, monkeypatch):
    """The directory from which the mocked Hub serves `config.json`."""

    def download_file(repository, file_name, *, revision):
        assert (repository, revision) == ("owner/model", "refs/pr/1")
        return tmp_path / file_name

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    return tmp_path


def raise_gated_error(*_, **__):
    response = SimpleNamespace(status_code=401, headers={}, request=None)
    raise GatedRepoError("401 Client Error", response=response)


def save_transformers_image_model(directory):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(directory)
    transformers.ViTImageProcessor(size=16).save_pretrained(directory)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model_type": "bert", "vocab_size": 9}, "text"),
        ({"model_type": "resnet", "num_channels": 3}, "image"),
        ({"model_type": "layoutlmv3", "num_channels": 3, "vocab_size": 9}, "text"),
        ({"model_type": "gemma3"} | MULTIMODAL_CONFIG, "text"),
        ({"model_type": "clip"} | MULTIMODAL_CONFIG, "image"),
        (
            {"model_type": "new", "architectures": ["NewForSequenceClassification"]}
            | MULTIMODAL_CONFIG,
            "text",
        ),
        ({"model_type": "new", "architectures": ["NewForImageClassification"]}, "image"),
    ],
)
def test_modality_follows_classification_head(config, expected, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert identify_model(tmp_path).modality == expected


def test_identified_model_is_not_identified_again(bert_directory, monkeypatch):
    spec = identify_model(bert_directory)
    monkeypatch.delattr("robustify.victims.identification.resolve_model_source")
    assert get_victim_option(robustify.as_victim(spec)) == spec.victim == "bert"


@pytest.mark.parametrize(
    ("save_model", "loader_names"),
    [
        (
            lambda directory: tiny.create_transformer("bert").save(directory),
            ["AutoTokenizer", "AutoModelForSequenceClassification"],
        ),
        (save_transformers_image_model, ["AutoImageProcessor", "AutoModelForImageClassification"]),
    ],
)
def test_revision_is_passed_to_transformers(save_model, loader_names, hub_directory, monkeypatch):
    save_model(hub_directory)
    requests = []
    for loader_name in loader_names:
        loader = getattr(transformers, loader_name)

        def load_locally(name, *, revision, load=loader.from_pretrained, **options):
            requests.append((name, revision))
            return load(hub_directory, **options)

        monkeypatch.setattr(loader, "from_pretrained", load_locally)
    load_victim("owner/model@refs/pr/1")
    assert requests == [("owner/model", "refs/pr/1")] * 2


def test_revision_is_passed_to_timm(hub_directory, monkeypatch):
    victim, requested_names = tiny_images.create_vit(), []
    victim.save(hub_directory)
    monkeypatch.setattr(
        timm, "create_model", lambda name, **_: requested_names.append(name) or victim.model
    )
    load_victim("owner/model@refs/pr/1")
    assert requested_names == ["hf-hub:owner/model@refs/pr/1"]


def test_unreachable_hub_uses_cached_revision(tmp_path, monkeypatch):
    def find_cached_file(repository, file_name, *, revision):
        return str(tmp_path / revision / file_name)

    def raise_connection_error(url):
        raise ConnectionError(url)

    tiny_images.create_vit().save(tmp_path / "v2")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", find_cached_file)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", raise_connection_error)
    assert identify_model("owner/model@v2").source == str(tmp_path / "v2")


@pytest.mark.parametrize(
    ("owner", "function_name"), [(huggingface_hub, "hf_hub_download"), (timm, "create_model")]
)
def test_gated_model_error_explains_login(owner, function_name, hub_directory, monkeypatch):
    tiny_images.create_vit().save(hub_directory)
    monkeypatch.setattr(owner, function_name, raise_gated_error)
    with pytest.raises(UsageError, match=r"hf auth login.*HF_TOKEN"):
        load_victim("owner/model@refs/pr/1")


@pytest.mark.parametrize(
    ("create_victim", "umask"),
    [
        (lambda: SmallCnn("ab", image_size=8), 0o022),
        (tiny_images.create_vit, 0o002),
        (lambda: tiny.create_transformer("bert"), 0o027),
        (lambda: robustify.as_victim(torch.nn.Conv2d(3, 2, 4), image_size=4), 0o022),
    ],
)
def test_exported_files_have_default_permissions(create_victim, umask, tmp_path):
    (tmp_path / "private.txt").touch(mode=0o600)
    previous_umask = os.umask(umask)
    try:
        create_victim().save(tmp_path)
    finally:
        os.umask(previous_umask)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    assert modes.pop("private.txt") == 0o600
    assert "model.safetensors" in modes
    assert set(modes.values()) == {0o666 & ~umask}
