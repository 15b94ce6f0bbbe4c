"""Loading and export of image victims, compared with the plain libraries."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import robustify
from robustify.data.examples import Corpus, Split
from robustify.errors import UsageError
from robustify.victims.image.cnn import SmallCnn, build_cnn
from robustify.victims.image.timm_victim import build_timm
from robustify.victims.loading import load_victim
from tests import tiny_images

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), dtype=np.uint8))
CORPUS = Corpus(
    "images", "image", {"train": Split.from_inputs([IMAGE], [0])}, ("cat", "dog", "fox")
)
TIMM_MODEL_OPTIONS = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_byobnet": {},
    "test_nfnet": {},
    "test_mambaout": {},
    "test_vit": {"img_size": 32, "depth": 1},
    "mobilenetv3_small_050": {},
    "deit_tiny_distilled_patch16_224": {"img_size": 32, "depth": 1},
    "swin_tiny_patch4_window7_224": {
        "img_size": 32,
        "embed_dim": 12,
        "depths": (1, 1),
        "num_heads": (1, 2),
        "window_size": 4,
    },
}


def compute_logits(victim, images=(IMAGE,)):
    predict = victim.eval().create_predictor(low_precision=False)
    return predict([victim.prepare_input(image) for image in images])


def compute_timm_logits(model, images=(IMAGE,), **overrides):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | overrides)
    return torch.cat([model(transform(image)[None]) for image in images])


def create_vit(model_class=transformers.ViTForImageClassification, **options):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=32, initializer_range=0.2, id2label={0: "cat", 1: "dog"}, **sizes | options
    )
    return model_class(config).eval()


def save_vit(directory, model=None, processor=None):
    (model or create_vit()).save_pretrained(directory)
    (processor or transformers.ViTImageProcessor(size=32)).save_pretrained(directory)


def save_resnet(directory, class_count=4):
    model = timm.create_model("test_resnet", num_classes=class_count)
    timm.models.save_for_hf(model, directory, safe_serialization=True)


@pytest.mark.parametrize("name", TIMM_MODEL_OPTIONS)
def test_timm_family_matches_plain_forward_pass(name):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3, **TIMM_MODEL_OPTIONS[name]).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():  # some families initialize their head to zero
                parameter.normal_(std=0.1)
    images = [IMAGE, IMAGE.rotate(90), IMAGE.point(lambda level: level // 3)]
    expected = compute_timm_logits(model, images, input_size=(3, 32, 32))
    victim = robustify.as_victim(model, image_size=32)
    assert victim.differentiable and not victim.batch_probe.is_batch_dependent
    torch.testing.assert_close(compute_logits(victim, images), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"small_grid": 5, "small_depth": 1}], ids=["resnet", "vit"]
)
def test_timm_export_matches_plain_timm(options, tmp_path):
    if options:
        tiny_images.create_vit().save(tmp_path / "checkpoint")
    else:
        save_resnet(tmp_path / "checkpoint")
    victim = build_timm(CORPUS, str(tmp_path / "checkpoint"), **options)
    assert victim.untrained and victim.size == (50, 50)
    victim.save(tmp_path / "export")

    model = timm.create_model(f"local-dir:{tmp_path / 'export'}", pretrained=True).eval()
    assert model.pretrained_cfg["label_names"] == list(CORPUS.classes)
    reloaded_victim = load_victim(tmp_path / "export")
    assert reloaded_victim.label_names == CORPUS.classes and not reloaded_victim.untrained
    torch.testing.assert_close(compute_logits(victim), compute_timm_logits(model))
    torch.testing.assert_close(compute_logits(reloaded_victim), compute_timm_logits(model))


@pytest.mark.parametrize(
    "processor",
    [
        transformers.ViTImageProcessor(size=32),
        transformers.ConvNextImageProcessor(size={"shortest_edge": 32}),
        transformers.MobileViTImageProcessor(size={"shortest_edge": 40}, crop_size=32),
    ],
    ids=["stretched", "cropped", "bgr"],
)
def test_transformers_export_matches_plain_transformers(processor, tmp_path):
    save_vit(tmp_path / "checkpoint", processor=processor)
    victim = load_victim(tmp_path / "checkpoint")
    assert victim.label_names == ("cat", "dog") and not victim.untrained
    victim.rename_labels(["a", "b"]).save(tmp_path / "export")
    model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "export")
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "export")
    expected = model(**processor(IMAGE, return_tensors="pt")).logits
    assert model.config.id2label == {0: "a", 1: "b"}
    torch.testing.assert_close(compute_logits(victim), expected, atol=1e-4, rtol=1e-4)
    red_pixels = victim.prepare_input(Image.new("RGB", (70, 50), "red"))
    assert red_pixels[:, 5, 5].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "create_processor",
    [
        lambda side: transformers.ViTImageProcessor(size=side),
        lambda side: transformers.ConvNextImageProcessor(size={"shortest_edge": side}),
        lambda side: transformers.MobileViTImageProcessor(
            size={"shortest_edge": side * 5 // 4}, crop_size=side
        ),
    ],
)
def test_transformers_model_uses_image_size(create_processor):
    model, processor = create_vit(), create_processor(64)
    settings = processor.to_dict()
    victim = robustify.as_victim(model, processor, image_size=32)
    expected = model(**create_processor(32)(IMAGE, return_tensors="pt"))[0]
    torch.testing.assert_close(compute_logits(victim), expected, atol=1e-4, rtol=1e-4)
    assert processor.to_dict() == settings


def test_saved_model_uses_or_rejects_image_size(tmp_path):
    save_resnet(tmp_path / "resnet")
    assert robustify.as_victim(tmp_path / "resnet", image_size=(24, 32)).size == (24, 32)
    for victim in (tiny_images.create_vit(), build_cnn(CORPUS, 8, [4], 8)):
        victim.save(tmp_path / "fixed")
        with pytest.raises(UsageError, match="image_size=24"):
            robustify.as_victim(tmp_path / "fixed", image_size=24)


def test_timm_model_with_replaced_head_has_its_new_class_count():
    model = timm.create_model("test_resnet")
    model.fc = torch.nn.Linear(model.fc.in_features, 3)
    assert len(robustify.as_victim(model, image_size=32).label_names) == 3


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_checkpoint_without_head_loads_only_for_training(library, tmp_path):
    if library == "timm":
        save_resnet(tmp_path, class_count=0)
    else:
        save_vit(tmp_path, create_vit(transformers.ViTModel))
    with pytest.raises(UsageError, match="no trained"):
        load_victim(tmp_path)
    victim = load_victim(tmp_path, new_labels=CORPUS.classes)
    assert victim.untrained and victim.label_names == CORPUS.classes
    assert compute_logits(victim).shape == (1, 3)


def test_in_memory_timm_backbone_is_rejected():
    with pytest.raises(UsageError, match="no trained"):
        robustify.as_victim(timm.create_model("test_resnet", num_classes=0))


@pytest.mark.parametrize("problem_type", ["multi_label_classification", "regression"])
def test_declared_multi_label_model_is_rejected(problem_type, tmp_path):
    save_vit(tmp_path / "vit", create_vit(problem_type=problem_type))
    save_resnet(tmp_path / "resnet")
    config_file = tmp_path / "resnet" / "config.json"
    config = json.loads(config_file.read_text()) | {"problem_type": problem_type}
    config_file.write_text(json.dumps(config))
    for name in ("vit", "resnet"):
        with pytest.raises(UsageError, match=f"problem_type={problem_type}"):
            load_victim(tmp_path / name)


def test_timm_model_with_sigmoid_head_is_rejected():
    model = timm.create_model("test_resnet", num_classes=3)
    model.fc = torch.nn.Sequential(model.fc, torch.nn.Sigmoid())
    with pytest.raises(UsageError, match="multi-label"):
        robustify.as_victim(model, image_size=32)


def test_image_pipeline_is_rejected_only_with_sigmoid():
    options = {"model": create_vit(), "image_processor": transformers.ViTImageProcessor(size=32)}
    pipeline = transformers.pipeline("image-classification", **options)
    score = compute_logits(robustify.as_victim(pipeline)).softmax(1).max()
    assert score == pytest.approx(pipeline(IMAGE)[0]["score"], abs=1e-4)
    pipeline = transformers.pipeline("image-classification", function_to_apply="sigmoid", **options)
    with pytest.raises(UsageError, match="multi-label"):
        robustify.as_victim(pipeline)


def test_image_of_model_size_is_not_cropped():
    victim = tiny_images.create_vit()
    assert victim.preprocessing["crop_pct"] < 1
    image = IMAGE.crop((0, 0, 16, 16))
    assert np.array_equal((victim.prepare_input(image) * 255).round().permute(1, 2, 0), image)


def test_small_cnn_uses_data_size_and_reloads(tmp_path):
    victim = build_cnn(CORPUS, None, [4, 4], 8)
    assert victim.size == (50, 50)
    victim.save(tmp_path)
    torch.testing.assert_close(compute_logits(SmallCnn.load(tmp_path)), compute_logits(victim))


@pytest.mark.parametrize("options", [{"image_size": 0}, {"channels": []}, {"hidden": -1}])
def test_small_cnn_rejects_invalid_parameters(options):
    with pytest.raises(UsageError, match=f"victim.{next(iter(options))}"):
        build_cnn(CORPUS, **{"image_size": 8, "channels": [4], "hidden": 8} | options)


def test_unusable_timm_checkpoint_is_rejected(tmp_path):
    save_resnet(tmp_path)
    with pytest.raises(UsageError, match="plain timm ViT"):
        build_timm(CORPUS, str(tmp_path), small_grid=5)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(UsageError, match="did not load"):
        load_victim(tmp_path)


def test_bfloat16_checkpoint_loads_in_stored_dtype_and_is_probed_again_in_float32(tmp_path):
    save_vit(tmp_path, create_vit().bfloat16())
    victim = load_victim(tmp_path)
    assert victim.model.dtype == torch.bfloat16
    victim.batch_probe.is_batch_dependent = True  # depends on the CPU's bfloat16 kernels
    assert victim.float().batch_size > 1
    assert victim.model.dtype == torch.float32


def test_mismatched_image_processor_is_rejected(tmp_path):
    save_vit(tmp_path, processor=transformers.ViTImageProcessor(size=48))
    with pytest.raises(UsageError, match="48x48"):
        load_victim(tmp_path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("seed", range(8))
def test_reduced_precision_weights_keep_their_dtype(seed, dtype):
    torch.manual_seed(seed)
    model = timm.create_model("test_vit", num_classes=3, img_size=32, depth=1).eval().to(dtype)
    transform = timm.data.create_transform(**timm.data.resolve_input_data_config(model))
    expected = model(transform(IMAGE)[None].to(dtype)).float()
    torch.testing.assert_close(compute_logits(robustify.as_victim(model)), expected)
    model, processor = create_vit().to(dtype), transformers.ViTImageProcessor(size=32)
    expected = model(**processor(IMAGE, return_tensors="pt")).logits.float()
    logits = compute_logits(robustify.as_victim(model, processor))
    torch.testing.assert_close(logits, expected, atol=0.02, rtol=0)
    assert model.dtype == dtype
