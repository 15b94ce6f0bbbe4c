"""The hashes and versions that identify what an evaluation measured."""

import hashlib
import json
import platform
import secrets
from importlib.metadata import version

from robustify.data.examples import Split
from robustify.evaluation.cascade import Cascade
from robustify.victims.base import UNKNOWN_WEIGHTS_HASH
from robustify.victims.preprocessing_hash import compute_preprocessing_hash

LIBRARIES = ("robustify-ml", "torch", "transformers", "timm")


def get_versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that can change a result."""
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def compute_data_hash(split: Split) -> str:
    """Return the SHA-256 hash of the ids, labels and inputs of `split`. Baselines store it."""
    digest = hashlib.sha256()
    for example in split:
        is_text = isinstance(example.input, str | tuple)
        digest.update(json.dumps([example.id, example.label, is_text and example.input]).encode())
        digest.update(b"" if is_text else example.input.tobytes())
    return digest.hexdigest()


def compute_store_key(cascade: Cascade, hashes: dict[str, str]) -> str:
    """Return a hash of everything that can change an example's result.

    Args:
        cascade: The victim, threat, attacks and seed.
        hashes: The hashes of the `weights` and the `data`.

    Returns:
        The result store's directory name; a random one if the weights cannot be hashed.
    """
    if hashes["weights"] == UNKNOWN_WEIGHTS_HASH:
        # A function's robustness can change while its scores on all clean inputs stay equal.
        return secrets.token_hex(8)
    oracle, plan = cascade.oracle, cascade.plan
    surrogate_hashes = [
        attack.surrogate.compute_weights_hash() for attack, _ in plan.steps if attack.surrogate
    ]
    preprocessing_hash = compute_preprocessing_hash(oracle.victim)
    models = (hashes, preprocessing_hash, oracle.low_precision, surrogate_hashes)
    settings = (plan, cascade.threat.describe(), cascade.families, cascade.seed, get_versions())
    return hashlib.sha256(repr((models, settings)).encode()).hexdigest()[:16]
