"""Results on a GPU match those on the CPU. The command tests also use a GPU if there is one."""

import copy
from dataclasses import replace

import pytest
import torch

import robustify
from robustify.attacks.image.apgd import TargetedApgd
from robustify.attacks.image.finite_difference import FiniteDifference
from robustify.attacks.runner import find_adversarial_examples
from robustify.attacks.state import AttackState
from robustify.cli.main import run_command_line
from robustify.threats.image.ball import L2, Linf
from robustify.threats.text.characters import CharacterThreat
from robustify.victims.image.cnn import SmallCnn
from robustify.victims.loading import load_victim
from robustify.victims.oracle import open_oracle
from tests import tiny, tiny_images

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

NATIVE_ARCHITECTURES = ("textcnn", "lstm", "transformer", "charcnn_lstm")
TEXT_ATTACK_CONFIGS = tiny_images.load_attack_configs("text")
IMAGE_ATTACK_CONFIGS = tiny_images.load_attack_configs("image")
parametrize_precision = pytest.mark.parametrize("precision", ["auto", 32])


def create_victim(architecture):
    torch.manual_seed(0)
    if architecture in NATIVE_ARCHITECTURES:
        return tiny.create_native_victim(architecture)
    if architecture == "cnn":
        return SmallCnn("abc", image_size=16).eval()
    return (
        tiny_images.create_vit() if architecture == "vit" else tiny.create_transformer(architecture)
    )


@pytest.fixture(scope="module", params=[*NATIVE_ARCHITECTURES, "bert", "albert"])
def text_victim(request):
    return tiny.fit_victim(create_victim(request.param), steps=20)


def assert_adversarial_on_cpu(victim, adversarial_inputs):
    with open_oracle(victim, 32) as oracle:
        for state, adversarial_input in adversarial_inputs.items():
            assert oracle.predict_float32([adversarial_input]).argmax() != state.example.label


def run_attack_on_gpu(attack, victim, threat, examples, precision, query_limit):
    states = [AttackState(example, query_limit=query_limit) for example in examples]
    with open_oracle(copy.deepcopy(victim).cuda(), precision) as oracle:
        return find_adversarial_examples(attack, oracle, threat, states)


@pytest.fixture(params=["default", "matmul_precision", "fp32_precision"])
def caller_matmul_precision(request):
    """The matmul precision by default and after each torch setting that enables TF32."""
    if request.param == "matmul_precision":
        torch.set_float32_matmul_precision("high")
    elif request.param == "fp32_precision":
        torch.backends.cuda.matmul.fp32_precision = "tf32"
    yield torch.backends.cuda.matmul.fp32_precision
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("architecture", [*NATIVE_ARCHITECTURES, "bert", "gpt2", "cnn", "vit"])
def test_float32_predictions_do_not_use_tf32(architecture, caller_matmul_precision):
    victim = create_victim(architecture)
    if victim.modality == "image":
        examples = tiny_images.create_examples(victim, 64)
    else:
        examples = tiny.create_corpus(64).splits["test"]
    inputs = [example.input for example in examples]
    expected = victim.create_predictor(low_precision=False)(inputs)
    with open_oracle(victim.cuda()) as oracle:
        relative_error = (oracle.predict_float32(inputs) - expected).norm() / expected.norm()
        assert oracle.low_precision == torch.cuda.is_bf16_supported(including_emulation=False)
        assert (oracle.predict_fast(inputs) - expected).norm() / expected.norm() < 0.05
    assert relative_error < 1e-5
    assert torch.backends.cuda.matmul.fp32_precision == caller_matmul_precision


@parametrize_precision
@pytest.mark.parametrize("unit", ["words", "characters"])
def test_text_attack_success_matches_cpu(text_victim, unit, precision, toy_threat):
    threat = toy_threat if unit == "words" else CharacterThreat(language="en", alphabet="letters")
    examples = list(tiny.create_corpus(8).splits["test"])
    gpu_success_count = cpu_success_count = 0
    for config in TEXT_ATTACK_CONFIGS.values():
        attack = tiny_images.create_attack(config)
        adversarial_texts = run_attack_on_gpu(attack, text_victim, threat, examples, precision, 40)
        assert_adversarial_on_cpu(text_victim, adversarial_texts)
        gpu_success_count += len(adversarial_texts)
        states = [AttackState(example, query_limit=40) for example in examples]
        with open_oracle(text_victim, 32) as oracle:
            cpu_success_count += len(find_adversarial_examples(attack, oracle, threat, states))
    assert gpu_success_count >= 0.85 * cpu_success_count > 0


@parametrize_precision
@pytest.mark.parametrize("threat", [Linf(0.1), L2(1.5)], ids=["linf", "l2"])
@pytest.mark.parametrize("name", IMAGE_ATTACK_CONFIGS)
def test_adversarial_images_reproduce_on_cpu(name, threat, precision):
    victim = tiny_images.create_vit(side=8)
    attack = tiny_images.create_attack(IMAGE_ATTACK_CONFIGS[name])
    if name in ("cw", "zoo"):
        attack = replace(attack, rounds=1, steps=8, c=100.0, rate=0.05)
    examples = tiny_images.create_examples(victim, 12)
    images = run_attack_on_gpu(attack, victim, threat, examples, precision, 3000)
    assert images
    assert all(threat.admits(state.example.input, image) for state, image in images.items())
    assert_adversarial_on_cpu(victim, images)


@parametrize_precision
@pytest.mark.parametrize(
    "attack", [TargetedApgd(), FiniteDifference(query_budget=1000)], ids=["apgd", "difference"]
)
def test_attack_reaches_linear_optimum(attack, precision):
    victim, threat = tiny_images.LinearVictim(), Linf(8 / 255)
    examples = tiny_images.create_examples(victim, 60)
    expected_ids = {
        example.id
        for example in examples
        if victim.compute_boundary_distance(example, threat) < threat.radius
    }
    images = run_attack_on_gpu(attack, victim, threat, examples, precision, 1000)
    assert {state.example.id for state in images} == expected_ids


def test_recurrent_layer_with_dropout_gives_eval_mode_gradient():
    victim, texts = create_victim("lstm"), [text for text, _ in tiny.create_reviews(4)]
    victim.lstm = torch.nn.LSTM(16, 16, 2, batch_first=True, dropout=0.5)
    device_gradients = []
    for device in ("cpu", "cuda"):
        with open_oracle(victim.to(device)):
            _, gradients = victim.compute_gradients(
                texts, lambda logits, _: logits[:, 0], low_precision=False
            )
        device_gradients.append(torch.cat(gradients).cpu())
    assert torch.allclose(*device_gradients, atol=1e-6)
    assert victim.lstm.dropout == 0.5


@pytest.mark.parametrize(
    "settings",
    [
        *(f"victim={architecture} attack=isma" for architecture in NATIVE_ARCHITECTURES),
        "victim=lstm attack=hotflip objective=freelb",
        "model=BERT attack=hotflip",
        "model=BERT attack=isma objective=freelb",
        "victim=cnn attack=fgsm",
        "victim=cnn attack=pgd objective=trades",
    ],
)
def test_model_trained_on_gpu_has_same_accuracy_on_cpu(
    settings, bert_directory, reviews_directory, lexicon_file, tmp_path
):
    text_overrides = [f"data.path={reviews_directory}", f"threat.lexicon={lexicon_file}"]
    data_overrides = ["data=digits"] if "victim=cnn" in settings else text_overrides
    common_overrides = [*data_overrides, "logger=none", "eval.samples=24", "eval.queries=60"]
    gpu_directory, cpu_directory = tmp_path / "gpu", tmp_path / "cpu"
    training_overrides = [
        *(setting.replace("BERT", str(bert_directory)) for setting in settings.split()),
        "trainer.accelerator=cuda",
        "trainer.max_steps=12",
        "training.max_clean_drop=null",
        f"output={gpu_directory}",
    ]
    assert run_command_line(["train", *training_overrides, *common_overrides]) == 0
    report = robustify.read_report(gpu_directory)
    assert load_victim(gpu_directory / "model").compute_weights_hash() == report.hashes["weights"]
    evaluation_overrides = [
        f"model={gpu_directory / 'model'}",
        "trainer.accelerator=cpu",
        f"output={cpu_directory}",
    ]
    assert run_command_line(["evaluate", *evaluation_overrides, *common_overrides]) == 0
    assert robustify.read_report(cpu_directory).clean_accuracy == report.clean_accuracy


def test_batch_is_split_on_gpu_out_of_memory():
    total_memory = torch.cuda.get_device_properties(0).total_memory

    def exhaust_memory_on_large_batch(pixels):
        if len(pixels) > 5:
            torch.empty(2 * total_memory, dtype=torch.uint8, device="cuda")
        return pixels

    cpu_victim = tiny_images.LinearVictim()
    images = [example.input for example in tiny_images.create_examples(cpu_victim, 32)]
    with open_oracle(
        tiny_images.LinearVictim(preprocess=exhaust_memory_on_large_batch).cuda()
    ) as oracle:
        logits = oracle.predict_float32(images)
    expected = cpu_victim.create_predictor(low_precision=False)(images)
    assert torch.allclose(logits, expected, atol=1e-5)
