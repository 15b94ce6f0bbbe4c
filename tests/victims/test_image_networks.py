"""In-memory image networks match their forward pass at batch size 1, and are not mutated."""

from collections import namedtuple
from copy import deepcopy

import peft
import pytest
import timm
import torch
from torch import nn
from transformers.modeling_outputs import ImageClassifierOutput

import robustify
from robustify.attacks.image.bim import Pgd
from robustify.attacks.image.square import Square
from robustify.data.loading import load_corpus
from robustify.errors import UsageError
from robustify.evaluation.evaluator import Evaluator
from robustify.threats.image.ball import Linf
from robustify.victims.image.base import ImageVictim
from robustify.victims.oracle import open_oracle

IMAGES = torch.randint(256, (8, 3, 8, 8), generator=torch.Generator().manual_seed(0)) / 255
AuxiliaryOutput = namedtuple("AuxiliaryOutput", ["auxiliary_logits", "logits"])


class Network(nn.Module):
    """A linear classifier with arbitrary functions on its input and its output."""

    def __init__(self, preprocess=None, postprocess=None):
        super().__init__()
        torch.manual_seed(0)
        self.preprocess = preprocess or nn.Identity()
        self.head = nn.Linear(3 * 8 * 8, 3)
        self.postprocess = postprocess or nn.Identity()

    def forward(self, pixels):
        return self.postprocess(self.head(self.preprocess(pixels).flatten(1)))


class BatchNormVictim(ImageVictim):
    def __init__(self):
        super().__init__("abc", (8, 8))
        self.network = Network(nn.BatchNorm2d(3, track_running_stats=False))

    def forward(self, inputs):
        return self.network(inputs)

    def save(self, directory):
        raise NotImplementedError


def quantize_dynamically(model):
    return torch.ao.quantization.quantize_dynamic(model.eval(), {nn.Linear})


def prepare_static_quantization():
    model = torch.ao.quantization.QuantWrapper(Network()).eval()
    model.qconfig = torch.ao.quantization.default_qconfig
    return torch.ao.quantization.prepare(model)


def quantize_statically():
    model = prepare_static_quantization()
    model(IMAGES)
    return torch.ao.quantization.convert(model)


@torch.no_grad()
def compute_plain_logits(model, images):
    dtype = next((parameter.dtype for parameter in model.parameters()), torch.float32)
    return torch.cat([model(image[None].to(dtype, copy=True)).float() for image in images])


NETWORK_FACTORIES = {
    "in_place_normalization": lambda: Network(lambda pixels: pixels.sub_(0.5).div_(0.25)),
    "batch_statistics": lambda: Network(nn.BatchNorm2d(3, track_running_stats=False)),
    "batch_normalizing_function": lambda: Network(lambda pixels: pixels - pixels.mean()),
    "victim_subclass": BatchNormVictim,
    "batch_size_one": lambda: Network(lambda pixels: pixels.reshape(1, 3, 8, 8)),
    "numpy_preprocessing": lambda: Network(lambda pixels: torch.tensor(pixels.numpy() - 0.5)),
    "softmax": lambda: Network(postprocess=nn.Softmax(1)),
    "dynamic_quantization": lambda: quantize_dynamically(Network()),
    "static_quantization": quantize_statically,
    "bfloat16": lambda: Network().bfloat16(),
    "float16": lambda: Network().half(),
    "float64": lambda: Network().double(),
    "torch_export": lambda: torch.export.export(Network(), (IMAGES[:1],)).module(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NETWORK_FACTORIES)
def test_verdicts_match_plain_forward_pass(name):
    model = NETWORK_FACTORIES[name]()
    labels = compute_plain_logits(model, IMAGES).argmax(1).tolist()
    victim = robustify.as_victim(model, image_size=8)
    rows = list(zip(IMAGES, labels, strict=True))
    corpus = load_corpus(path=rows, seed=0)
    attack, results = Pgd() if victim.differentiable else Square(), []
    report = Evaluator(threat=Linf("32/255"), attack=attack, queries=60).run(
        victim, victim.align_labels(corpus), on_example=results.append
    )
    assert report.clean_accuracy == 1
    assert report.outcomes["broken"]
    for result in results:
        if result.status == "broken":
            assert compute_plain_logits(model, [result.adversarial]).argmax() != result.label
    with open_oracle(victim, 32) as oracle:
        logits = oracle.predict_fast(IMAGES)
    torch.testing.assert_close(logits, compute_plain_logits(model, IMAGES), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "postprocess",
    [
        lambda logits: (logits, logits.new_zeros(len(logits), 5)),
        lambda logits: [None, logits],
        lambda logits: {"features": -logits, "logits": logits},
        lambda logits: {"output": logits},
        lambda logits: ImageClassifierOutput(logits=logits),
        lambda logits: AuxiliaryOutput(-logits, logits),
        lambda logits: logits[:, :, None, None],
        lambda logits: logits[:, None],
        lambda logits: logits.squeeze(),
    ],
)
def test_logits_are_extracted_from_output_containers(postprocess):
    model, expected = Network(postprocess=postprocess), Network()(IMAGES)
    torch.testing.assert_close(robustify.as_victim(model, image_size=8)(IMAGES), expected)
    function_victim = robustify.as_victim(lambda batch: model(torch.tensor(batch)), image_size=8)
    torch.testing.assert_close(function_victim(IMAGES), expected)


@pytest.mark.parametrize(
    ("postprocess", "message"),
    [
        (torch.sigmoid, "multi-label"),
        (lambda logits: 1 / (1 + (-logits).exp()), "multi-label"),
        (lambda logits: logits.sigmoid().detach(), "multi-label"),
        (lambda logits: (logits[:, :1] * torch.tensor([1, -1]) + 0.05).sigmoid(), "multi-label"),
        (lambda logits: (logits > 0).float(), "multi-label"),
        (lambda logits: logits[:, 0], "one score"),
        (lambda logits: logits[:, :, None].expand(-1, -1, 4), r"shape \(1, 3, 4\)"),
        (lambda logits: {"a": logits, "b": logits}, "keys"),
        (lambda logits: None, "NoneType"),
        (lambda logits: logits[:, 7], "IndexError"),
    ],
)
def test_unsupported_output_is_rejected(postprocess, message):
    with pytest.raises(UsageError, match=message):
        robustify.as_victim(Network(postprocess=postprocess), image_size=8)


def test_logits_in_unit_interval_are_accepted():
    model = Network(torch.tanh, lambda logits: logits / 100 + 0.2)
    torch.testing.assert_close(robustify.as_victim(model, image_size=8)(IMAGES), model(IMAGES))


@pytest.fixture
def process_group(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def add_lora(model):
    return peft.get_peft_model(
        model, peft.LoraConfig(target_modules=["fc"], init_lora_weights=False)
    )


@pytest.mark.parametrize(
    "wrap_model",
    [
        nn.DataParallel,
        nn.parallel.DistributedDataParallel,
        lambda model: torch.compile(nn.DataParallel(model), backend="eager"),
        torch.optim.swa_utils.AveragedModel,
        add_lora,
        lambda model: nn.DataParallel(add_lora(model)),
    ],
)
def test_wrapped_timm_model_keeps_normalization(wrap_model, process_group, tmp_path):
    model = timm.create_model("test_resnet", num_classes=3).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    victim = robustify.as_victim(wrap_model(model).eval(), image_size=8)
    expected = model((IMAGES - mean) / std)
    torch.testing.assert_close(victim(IMAGES), expected)
    victim.save(tmp_path / "export")
    torch.testing.assert_close(robustify.as_victim(tmp_path / "export")(IMAGES), expected)


def test_wrapper_subclass_keeps_its_forward_pass():
    class NegatingWrapper(nn.DataParallel):
        def forward(self, pixels):
            return -self.module(pixels)

    model = NegatingWrapper(Network())
    torch.testing.assert_close(robustify.as_victim(model, image_size=8)(IMAGES), model(IMAGES))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "create_model",
    [
        lambda: Network(nn.Sequential(nn.BatchNorm2d(3), nn.Dropout().eval())).bfloat16(),
        prepare_static_quantization,
    ],
)
def test_evaluation_leaves_model_unchanged(create_model):
    model = create_model()
    next(model.parameters()).requires_grad_(False)

    def get_flags():
        modes = [module.training for module in model.modules()]
        return modes, [(weight.requires_grad, weight.grad) for weight in model.parameters()]

    state_dict, flags = deepcopy(model.state_dict()), get_flags()
    victim = robustify.as_victim(model, image_size=8)
    label_names = victim.label_names
    rows = [(image, "a") for image in IMAGES]
    robustify.evaluate(victim, rows, label_names=["a", "b", "c"], attack=Pgd(), queries=10)
    torch.testing.assert_close(model.state_dict(), state_dict, atol=0, rtol=0)
    assert get_flags() == flags
    assert victim.label_names == label_names


@pytest.mark.filterwarnings("ignore")
def test_weights_hash_covers_quantized_weights():
    def compute_hash(model):
        return robustify.as_victim(quantize_dynamically(model), image_size=8).compute_weights_hash()

    changed_model = Network()
    changed_model.head.weight.data[0].neg_()
    assert compute_hash(Network()) == compute_hash(Network()) != compute_hash(changed_model)


def test_low_precision_is_disabled_if_it_changes_margins():
    model = Network()
    assert robustify.as_victim(model, image_size=8).supports_low_precision
    model.head.bias.data += 1000
    assert not robustify.as_victim(model, image_size=8).supports_low_precision


def test_near_ties_are_scored_individually():
    def add_batch_rounding_error(logits):
        return torch.tensor([1, 1 + (1e-6 if len(logits) > 1 else -1e-6), -1]) + 0 * logits

    victim = robustify.as_victim(Network(postprocess=add_batch_rounding_error), image_size=8)
    with open_oracle(victim, 32) as oracle:
        assert oracle.predict_fast(IMAGES).argmax(1).tolist() == [1] * len(IMAGES)
        assert oracle.predict_float32(IMAGES).argmax(1).tolist() == [0] * len(IMAGES)
