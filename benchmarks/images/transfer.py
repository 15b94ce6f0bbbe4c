"""Transfer from vision transformers on ImageNet images, at eps 16/255 with ten steps.

python -m benchmarks.images.transfer comparison ablation sweeps matrix

`comparison` requires `pip install --no-deps torchattack==1.7.2`.
"""

import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import pandas as pd
import timm
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

from benchmarks.images.common import (
    CACHE_DIRECTORY,
    TableRow,
    cache_result,
    predict_classes,
    run_experiments,
    stack_examples,
    time_attack,
)
from robustify.attacks.image.bim import Bim, Pgd
from robustify.attacks.image.pna_patchout import PnaPatchOut, PnaPlus
from robustify.attacks.runner import run_attack
from robustify.attacks.state import AttackState
from robustify.data.examples import Example
from robustify.runtime.precision import autocast, uses_bfloat16
from robustify.threats.image.ball import Linf
from robustify.victims.base import Victim
from robustify.victims.loading import load_victim
from robustify.victims.oracle import open_oracle

HARDENED_MODEL_DIRECTORY = CACHE_DIRECTORY / "deit_tiny-hardened"
MODELS = {
    "vit_tiny": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "deit_tiny": "timm/deit_tiny_patch16_224.fb_in1k",
    "resnet18": "timm/resnet18.a1_in1k",
    "mobilenetv3": "timm/mobilenetv3_small_100.lamb_in1k",
    "hardened": str(HARDENED_MODEL_DIRECTORY),
}
DEFAULT_TARGETS = ("deit_tiny", "resnet18")
THREAT = Linf("16/255")
FULL_METHOD = "pna+patchout+l2"
SHARD_SIZE = 100


@cache
def load_model(name: str) -> Victim:
    """Load an entry of `MODELS`."""
    return load_victim(MODELS[name])


@cache
def load_examples(data_directory: Path, start: int, stop: int) -> list[Example]:
    """Load the ImageNet images with indices from `start` to `stop`."""
    directory, victim = data_directory / "imagenet_sample", load_model("vit_tiny")
    return [
        Example(index, victim.prepare_input(Image.open(directory / row.file)), row.label)
        for index, row in pd.read_csv(directory / "labels.csv")[start:stop].iterrows()
    ]


def create_attack(name: str) -> Bim:
    """Create `bim`, `pna_plus`, or the paper's attack with the components joined by `+`."""
    if name in ("bim", "pna_plus"):
        return {"bim": Bim, "pna_plus": PnaPlus}[name]()
    components = name.split("+")
    return PnaPatchOut(
        pna="pna" in components,
        patchout="patchout" in components,
        l2_weight=0.1 * ("l2" in components),
        mi=1.0 * ("mi" in components),
    )


def attack_shard(
    data_directory: Path,
    key: str,
    start: int,
    attack: Bim | None = None,
    surrogate: str = "vit_tiny",
) -> tuple[Tensor, float]:
    """Return `SHARD_SIZE` perturbed images and the attack's duration, cached under `key`."""
    path = CACHE_DIRECTORY / f"{surrogate}-{key}-{start}.pt"
    if not path.exists():
        examples = load_examples(data_directory, start, start + SHARD_SIZE)
        if key == "torchattack":
            images, seconds = run_torchattack(*stack_examples(examples))
        else:
            attack = attack or create_attack(key)
            attack.surrogate = load_model(surrogate)
            images, _, seconds = time_attack(attack, attack.surrogate, THREAT, examples)
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        torch.save(((images * 255).round().byte(), seconds), path)
    levels, seconds = torch.load(path)
    return levels / 255, seconds


def run_torchattack(images: Tensor, labels: Tensor) -> tuple[Tensor, float]:
    """Return the images of torchattack's `PNAPatchOut` on ViT-Tiny, and its duration."""
    from torchattack import PNAPatchOut

    timm.layers.set_fused_attn(False)  # its hooks are not called by fused attention
    victim = load_victim(MODELS["vit_tiny"])
    timm.layers.set_fused_attn(True)
    attack = PNAPatchOut(
        victim.model,
        victim.preprocessor,
        torch.device("cpu"),
        hook_cfg="vit_base_patch16_224",
        eps=THREAT.eps,
    )
    start_time = time.perf_counter()
    batches = zip(images.split(10), labels.split(10), strict=True)
    outputs = [attack(*batch).detach() for batch in batches]
    return torch.cat(outputs), time.perf_counter() - start_time


def predict_with_cache(key: str, target: str, images: Tensor) -> Tensor:
    """Return the predictions of the model `target` for `images`, cached under `key`."""
    predictions = cache_result(
        f"{key}-on-{target}", lambda: predict_classes(load_model(target), images).tolist()
    )
    return torch.tensor(predictions)


def measure_success_rates(
    data_directory: Path,
    key: str,
    image_count: int,
    targets: Iterable[str] = DEFAULT_TARGETS,
    attack: Bim | None = None,
    surrogate: str = "vit_tiny",
) -> dict[str, float]:
    """Return each target's attack success, in percent of its correctly classified images."""
    rates = {}
    for target in targets:
        success_count = correct_count = 0
        for start in range(0, image_count, SHARD_SIZE):
            examples = load_examples(data_directory, start, start + SHARD_SIZE)
            clean_images, labels = stack_examples(examples)
            images, _ = attack_shard(data_directory, key, start, attack, surrogate)
            is_correct = predict_with_cache(f"clean-{start}", target, clean_images) == labels
            is_adversarial = (
                predict_with_cache(f"{surrogate}-{key}-{start}", target, images) != labels
            )
            success_count += int((is_correct & is_adversarial).sum())
            correct_count += int(is_correct.sum())
        rates[target] = round(100 * success_count / correct_count, 1)
    return rates | {"mean": round(sum(rates.values()) / len(rates), 1)}


def train_hardened_target(data_directory: Path) -> None:
    """Train DeiT-Tiny for one epoch of TRADES on 400 images that no experiment attacks."""
    if HARDENED_MODEL_DIRECTORY.exists():
        return
    torch.manual_seed(0)
    victim, examples = load_victim(MODELS["deit_tiny"]), load_examples(data_directory, 300, 700)
    optimizer = torch.optim.AdamW(victim.parameters(), 2e-5)
    for step, indices in enumerate(torch.randperm(len(examples)).split(16)):
        batch = [examples[index] for index in indices]
        states = [AttackState(example, step, training=True, query_limit=2) for example in batch]
        with open_oracle(victim) as oracle:
            perturbed_images = run_attack(
                Pgd(steps=1, step_size=1.25), oracle, Linf("4/255"), states
            )
        images, labels = stack_examples(batch)
        with autocast(victim.device, uses_bfloat16("auto", victim.device)):
            logits = victim(torch.cat([images, torch.stack(perturbed_images)]))
        clean_scores, perturbed_scores = logits.float().log_softmax(1).chunk(2)
        divergence = kl_div(perturbed_scores, clean_scores, reduction="batchmean", log_target=True)
        (cross_entropy(clean_scores, labels) + divergence).backward()
        optimizer.step()
        optimizer.zero_grad()
    victim.save(HARDENED_MODEL_DIRECTORY)


def compare_attacks(data_directory: Path) -> Iterator[TableRow]:
    """Compare BIM, the paper's method, torchattack's implementation and `pna_plus`."""
    for key in ("bim", FULL_METHOD, f"{FULL_METHOD}+mi", "torchattack", "pna_plus"):
        rates = measure_success_rates(data_directory, key, 100)
        yield {"attack": key, **rates, "seconds": attack_shard(data_directory, key, 0)[1]}


def run_ablation(data_directory: Path) -> Iterator[TableRow]:
    """Measure every subset of the paper's three components."""
    subsets = ("bim", "patchout", "l2", "patchout+l2", "pna", "pna+patchout", "pna+l2", FULL_METHOD)
    for key in subsets:
        yield {"components": key, **measure_success_rates(data_directory, key, 200)}


def sweep_parameters(data_directory: Path) -> Iterator[TableRow]:
    """Vary `patches` and `l2_weight`; a setting that the ablation covers reuses its cache key."""
    for parameter, value, key in (
        ("patches", 64, "patches=64"),
        ("patches", 130, FULL_METHOD),
        ("patches", 196, "pna+l2"),
        ("l2_weight", 0, "pna+patchout"),
        ("l2_weight", 0.1, FULL_METHOD),
        ("l2_weight", 1, "l2_weight=1"),
    ):
        attack = PnaPatchOut(**{parameter: value})
        rates = measure_success_rates(data_directory, key, 100, attack=attack)
        yield {"parameter": parameter, "value": value, **rates}


def measure_transfer_matrix(data_directory: Path) -> Iterator[TableRow]:
    """Measure transfer from two surrogates to every entry of `MODELS`."""
    train_hardened_target(data_directory)
    images, labels = stack_examples(load_examples(data_directory, 0, SHARD_SIZE))
    correct_counts = {
        target: int((predict_with_cache("clean-0", target, images) == labels).sum())
        for target in MODELS
    }
    print(f"Correct predictions on the first {SHARD_SIZE} clean images:", correct_counts)
    for surrogate, key, image_count in (
        ("vit_tiny", FULL_METHOD, 200),
        ("deit_tiny", FULL_METHOD, 200),
        ("vit_tiny", "pna_plus", 100),
    ):
        rates = measure_success_rates(data_directory, key, image_count, MODELS, surrogate=surrogate)
        yield {"surrogate": surrogate, "attack": key, "images": image_count, **rates}


if __name__ == "__main__":
    experiments = {
        "comparison": compare_attacks,
        "ablation": run_ablation,
        "sweeps": sweep_parameters,
        "matrix": measure_transfer_matrix,
    }
    run_experiments(__doc__, experiments)
