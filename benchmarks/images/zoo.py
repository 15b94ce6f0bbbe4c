"""ZOO against white-box Carlini-Wagner and against transfer, on small CNNs.

python -m benchmarks.images.zoo untargeted newton targeted speedups
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd
from torch import Tensor

from benchmarks.images.common import (
    TableRow,
    cache_result,
    load_splits,
    run_experiments,
    select_correct_examples,
    stack_examples,
    time_attack,
    train_small_cnn,
)
from robustify.attacks.criteria import Criterion
from robustify.attacks.image.cw import CarliniWagner, OptimizationState
from robustify.attacks.image.zoo import Zoo
from robustify.data.examples import Example
from robustify.threats.image.ball import L2, compute_l2_norms
from robustify.victims.image.cnn import SmallCnn

IMAGE_SIZES = {"mnist": 28, "cifar10": 32}
UNBOUNDED_THREAT = L2(100)
ZOO_SHARD_SIZE = 5


@dataclass(kw_only=True)
class InstrumentedZoo(Zoo):
    """`Zoo` that records, by example id, the query count at the first success."""

    first_success_queries: dict[int, int] = field(default_factory=dict)

    def run_step(
        self, state: OptimizationState, rows: Tensor, pixels: Tensor, points: Tensor
    ) -> Tensor:
        margins = super().run_step(state, rows, pixels, points)
        for row in rows[margins < 0].tolist():
            attack_state = state.batch.states[row]
            query_count = attack_state.budget.limit - int(state.batch.remaining_queries[row])
            self.first_success_queries.setdefault(attack_state.example.id, query_count)
        return margins


def attack_examples(
    attack: CarliniWagner, victim: SmallCnn, examples: Sequence[Example]
) -> list[TableRow]:
    """Return each example's success, L2 norm and query counts."""
    images, states, _ = time_attack(attack, victim, UNBOUNDED_THREAT, examples)
    norms = compute_l2_norms(images - stack_examples(examples)[0]).tolist()
    logits = victim.eval().create_predictor(low_precision=False)(images)
    successes = Criterion.from_states(victim.decision_rule, states).is_adversarial(logits).tolist()
    first_success_queries = getattr(attack, "first_success_queries", {})
    return [
        {
            "success": is_successful,
            "l2": norm,
            "queries": state.budget.used,
            "to_first_success": first_success_queries.get(state.example.id),
        }
        for state, is_successful, norm in zip(states, successes, norms, strict=True)
    ]


def measure_attack(
    directory: Path, victim: SmallCnn, key: str, attack: CarliniWagner, image_count: int
) -> TableRow:
    """Return the success rate, the mean L2 norm of the successes and the mean query counts."""
    examples = select_correct_examples(victim, load_splits(directory)["test"], 50)[:image_count]
    shard_size = ZOO_SHARD_SIZE if isinstance(attack, Zoo) else image_count
    rows = []
    for start in range(0, image_count, shard_size):
        attack_shard = partial(
            attack_examples, attack, victim, examples[start : start + shard_size]
        )
        rows += cache_result(f"{directory.name}-{key}-{start}", attack_shard)
    table = pd.DataFrame(rows)
    means = table.mean().to_dict() | {"l2": table.l2[table.success].mean()}
    return {"data": directory.name, "attack": key, "images": len(table), **means}


def iterate_victims(data_directory: Path) -> Iterator[tuple[Path, SmallCnn]]:
    """Yield each dataset's directory and its CNN."""
    for name, image_size in IMAGE_SIZES.items():
        directory = data_directory / name
        victim = train_small_cnn(
            directory, "plain", image_size=image_size, channels=(8, 16), epoch_count=12
        )
        yield directory, victim


def compare_untargeted_attacks(data_directory: Path) -> Iterator[TableRow]:
    """Compare Carlini-Wagner, ZOO and transfer from a substitute model."""
    for directory, victim in iterate_victims(data_directory):
        yield measure_attack(directory, victim, "cw", CarliniWagner(), 50)
        yield measure_attack(directory, victim, "zoo", InstrumentedZoo(), 50)
        substitute = train_small_cnn(
            directory, "substitute", image_size=victim.height, channels=(16, 16), seed=1
        )
        for kappa in (0, 5):
            attack = CarliniWagner(surrogate=substitute, kappa=kappa, steps=50)
            yield measure_attack(directory, victim, f"substitute-kappa{kappa}", attack, 50)


def compare_solvers(data_directory: Path) -> Iterator[TableRow]:
    """Compare ZOO's Adam and Newton solvers on untargeted attacks."""
    for directory, victim in iterate_victims(data_directory):
        yield measure_attack(directory, victim, "cw-first5", CarliniWagner(), 5)
        yield measure_attack(directory, victim, "zoo", InstrumentedZoo(), 5)
        yield measure_attack(directory, victim, "newton", InstrumentedZoo(solver="newton"), 5)


def compare_targeted_attacks(data_directory: Path) -> Iterator[TableRow]:
    """Compare Carlini-Wagner and both ZOO solvers on random targets."""
    for directory, victim in iterate_victims(data_directory):
        yield measure_attack(directory, victim, "cw-targeted", CarliniWagner(target="random"), 5)
        for solver in ("adam", "newton"):
            attack = InstrumentedZoo(target="random", solver=solver)
            yield measure_attack(directory, victim, f"{solver}-targeted", attack, 5)


def run_ablation(data_directory: Path) -> Iterator[TableRow]:
    """Disable each of ZOO's speed-ups, on random targets and CIFAR-10 upscaled to 64 pixels."""
    directory = data_directory / "cifar10"
    victim = train_small_cnn(directory, "64px", image_size=64, channels=(8, 16, 16), epoch_count=5)
    yield measure_attack(directory, victim, "64px-cw", CarliniWagner(target="random"), 3)
    settings = {"rounds": 6, "steps": 50, "grids": (8, 16, 32), "grow_at": (50, 150)}
    for key, overrides in {
        "complete": {},
        "no-reduction": {"grids": ()},
        "coarse-only": {"grids": (8,)},
        "fine-only": {"grids": (32,)},
        "no-importance": {"importance": False},
        "no-reset": {"reset_adam": False},
    }.items():
        attack = InstrumentedZoo(target="random", **settings | overrides)
        yield measure_attack(directory, victim, f"64px-{key}", attack, 3)


if __name__ == "__main__":
    experiments = {
        "untargeted": compare_untargeted_attacks,
        "newton": compare_solvers,
        "targeted": compare_targeted_attacks,
        "speedups": run_ablation,
    }
    run_experiments(__doc__, experiments)
