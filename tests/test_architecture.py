"""The import order of docs/architecture.md, and logic that must not be duplicated."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "robustify"
LAYERS = [
    *("errors", "validation", "runtime", "data", "victims", "threats", "attacks", "evaluation"),
    *("training", "reporting", "replaying", "jobs", "api", "cli"),
]
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")
}


def get_layer(path):
    return path.split("/")[0].removesuffix(".py")


def list_imports(source):
    """Return the dotted names that `source` imports, including inside functions."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "relative imports would bypass these tests"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


IMPORTS = {path: list_imports(source) for path, source in SOURCES.items()}


def find_modules(pattern):
    return {path for path, source in SOURCES.items() if re.search(pattern, source)}


def test_every_module_belongs_to_a_layer():
    assert set(map(get_layer, SOURCES)) == {"__init__", *LAYERS}


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_lower_layers(layer):
    imported_layers = {
        name.split(".")[1]
        for path, names in IMPORTS.items()
        for name in names
        if get_layer(path) == layer and name.startswith("robustify.")
    }
    assert imported_layers <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_only_cli_imports_hydra():
    assert set(map(get_layer, find_modules(r"(from|import) (hydra|omegaconf)"))) == {"cli"}


@pytest.mark.parametrize(
    ("pattern", "expected_modules"),
    [
        (r"(logits|scores)\.argmax\(|margins? < 0", {"victims/decision_rules.py"}),
        (r"\bEvaluator\(", {"jobs/evaluation.py"}),
        (r"\bHardening\(", {"jobs/training.py"}),
        (r"\bModelSpec\(", {"victims/identification.py"}),
        (r"\bTypeAdapter\(", {"validation.py", "reporting/files.py"}),
    ],
)
def test_logic_is_not_duplicated(pattern, expected_modules):
    assert find_modules(pattern) == expected_modules


def test_every_imported_package_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["onnx"]
    declared_packages = {canonicalize_name(Requirement(line).name) for line in requirements}
    modules = {name.split(".")[0] for names in IMPORTS.values() for name in names}
    distributions = packages_distributions()
    assert {
        module
        for module in modules - sys.stdlib_module_names - {"robustify"}
        if declared_packages.isdisjoint(map(canonicalize_name, distributions[module]))
    } == set()
