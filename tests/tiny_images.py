"""Tiny image models, including a linear one whose robustness is known in closed form."""

from pathlib import Path

import timm
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf

from robustify.attacks.runner import find_adversarial_examples, run_attack
from robustify.attacks.state import AttackState
from robustify.data.examples import Example
from robustify.victims.image.base import ImageVictim
from robustify.victims.image.timm_victim import TimmVictim
from robustify.victims.oracle import open_oracle

ATTACK_CONFIG_DIRECTORY = Path(__file__).parents[1] / "conf/attack"


class LinearVictim(ImageVictim):
    """A linear classifier. `preprocess` transforms its input, and `postprocess` its logits."""

    def __init__(self, class_count=3, side=6, preprocess=None, postprocess=None):
        super().__init__(create_label_names(class_count), (side, side))
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(3 * side * side, class_count, bias=False)
        self.preprocess = preprocess or torch.nn.Identity()
        self.postprocess = postprocess or torch.nn.Identity()
        self.query_count = 0

    def forward(self, inputs):
        self.query_count += len(inputs)
        return self.postprocess(self.layer(self.preprocess(inputs).flatten(1) - 0.5))

    def save(self, directory):
        raise NotImplementedError

    @torch.no_grad()
    def compute_boundary_distance(self, example, threat):
        """Return the distance to the nearest decision boundary, in the threat's norm."""
        normals = self.layer.weight[example.label] - self.layer.weight
        dual_norms = normals.norm(p=1 if threat.name == "linf" else 2, dim=1)
        distances = normals @ (example.input.flatten() - 0.5) / dual_norms
        return float(distances.nan_to_num(torch.inf).min())


def create_label_names(class_count):
    return [f"class {index}" for index in range(class_count)]


def create_vit(side=16, class_count=3):
    torch.manual_seed(0)
    settings = {"img_size": side, "patch_size": 4, "embed_dim": 16, "depth": 2, "num_heads": 2}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=class_count, **settings)
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.2)
    return TimmVictim(model, create_label_names(class_count)).eval()


def create_examples(victim, example_count, start_level=70, end_level=186):
    """Create images with random levels in [`start_level`, `end_level`), labelled by `victim`."""
    generator = torch.Generator().manual_seed(1)
    images = (
        torch.randint(start_level, end_level, (example_count, 3, *victim.size), generator=generator)
        / 255
    )
    labels = victim.create_predictor(low_precision=False)(images).argmax(1).tolist()
    return [Example(index, images[index], labels[index]) for index in range(example_count)]


def round_to_8_bits(pixels):
    return (pixels * 255).round() / 255


def load_attack_config(name):
    """Return the contents of a file in conf/attack, merged over those of its `defaults`."""
    config = OmegaConf.load(ATTACK_CONFIG_DIRECTORY / f"{name}.yaml")
    parent_names = [parent for parent in config.pop("defaults", []) if parent != "_self_"]
    return OmegaConf.to_container(OmegaConf.merge(*map(load_attack_config, parent_names), config))


def load_attack_configs(modality):
    """Return the configurations in conf/attack for `modality`, by name."""
    names = sorted(path.stem for path in ATTACK_CONFIG_DIRECTORY.glob("*.yaml"))
    configs = {name: load_attack_config(name) for name in names}
    return {
        name: config for name, config in configs.items() if config["fits"]["modality"] == modality
    }


def create_attack(config, **overrides):
    """Instantiate the attack of a file in conf/attack, with its evaluation settings."""
    settings = {key: value for key, value in config.items() if key not in ("fits", "training")}
    return instantiate(settings | overrides, _convert_="all")


def run_image_attack(attack, victim, threat, examples, query_budget=None, training=False):
    """Return the attack states, and each example's perturbed image."""
    query_budget = query_budget or attack.get_default_query_budget(threat)
    states = [
        AttackState(example, training=training, query_limit=query_budget) for example in examples
    ]
    with open_oracle(victim, 32) as oracle:
        return states, run_attack(attack, oracle, threat, states)


def find_adversarial_images(attacks, victim, threat, examples, precision=32):
    """Return adversarial images by example id; each attack runs where the earlier ones failed."""
    images = {}
    with open_oracle(victim, precision) as oracle:
        for attack in attacks:
            query_budget = attack.get_default_query_budget(threat)
            states = [
                AttackState(example, query_limit=query_budget)
                for example in examples
                if example.id not in images
            ]
            successes = find_adversarial_examples(attack, oracle, threat, states)
            images |= {state.example.id: image for state, image in successes.items()}
    return images
