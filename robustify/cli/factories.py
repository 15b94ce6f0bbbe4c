"""Instantiation of the objects that a job's config describes."""

from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from robustify.attacks.base import Attack
from robustify.attacks.replay import NO_TRAINING_MESSAGE, Replay
from robustify.cli.processes import get_placement_options
from robustify.data.examples import SPLIT_NAMES, Corpus
from robustify.errors import UsageError
from robustify.evaluation.gate import Gate
from robustify.jobs.context import JobContext
from robustify.jobs.defaults import Config
from robustify.jobs.environment import select_device_type
from robustify.jobs.evaluation import EvaluationJob
from robustify.jobs.runner import Job
from robustify.jobs.threats import get_inferred_arguments
from robustify.reporting.files import read_report
from robustify.threats.base import Threat
from robustify.victims.base import Victim
from robustify.victims.identification import ModelSpec
from robustify.victims.loading import load_victim


def instantiate_node(node: Config, **arguments: Any) -> Any:
    """Call the `_target_` of `node` with its settings and with `arguments`."""
    try:
        # A partial prevents Hydra from interpreting `arguments` as config.
        return instantiate(node, _partial_=True, _convert_="all")(**arguments)
    except InstantiationException as error:
        raise UsageError(str(error.__cause__ or error).splitlines()[0]) from error


def build_corpus(command: str, config: Config) -> Corpus:
    splits = SPLIT_NAMES if command == "train" else ("test",)
    return instantiate_node(config["data"], seed=config["seed"], splits=splits)


def build_job(command: str, context: JobContext, corpus: Corpus, spec: ModelSpec | None) -> Job:
    """Build the job that `context.config` describes, for the identified model `spec` if any."""
    config = context.config
    if command == "evaluate":
        victim = build_victim(config, corpus, spec, new_labels=None)
        return _build_evaluation_job(context, corpus, victim)
    # Lightning takes seconds to import, and evaluation does not need it.
    from robustify.jobs.training import TrainingJob
    from robustify.training.config import TrainingConfig

    if config["choices"]["attack"] == "replay":
        raise UsageError(NO_TRAINING_MESSAGE)
    training_config = TrainingConfig(**config["training"])
    victim = build_victim(config, corpus, spec, new_labels=corpus.classes)
    evaluation = _build_evaluation_job(context, corpus, victim)
    surrogate = evaluation.attack.surrogate if isinstance(evaluation.attack, Attack) else None
    return TrainingJob(
        evaluation=evaluation,
        attack=build_training_attack(config, surrogate),
        training_config=training_config,
        trainer_options=config["trainer"] | get_placement_options(config["trainer"]),
    )


def build_gate(config: Config) -> Gate:
    baseline = config["gate"]["baseline"]
    return Gate(**config["gate"] | {"baseline": baseline and read_report(baseline)})


def build_victim(
    config: Config, corpus: Corpus, spec: ModelSpec | None, new_labels: tuple[str, ...] | None
) -> Victim:
    """Build the victim on its device. A checkpoint without a head gets one for `new_labels`."""
    if config["choices"]["victim"] == "deployed":
        victim = instantiate_node(config["victim"], model=spec, corpus=corpus)
    elif spec is None:
        victim = instantiate_node(config["victim"], corpus=corpus)
    else:
        victim = load_victim(
            spec,
            new_labels=new_labels,
            max_length=config["victim"].get("max_length"),
            image_size=config["victim"].get("image_size"),
        )
    return victim.to(select_device_type(config["trainer"]["accelerator"]))


def build_threat(node: Config, corpus: Corpus, victim: Victim) -> Threat:
    return instantiate_node(node, **get_inferred_arguments(node, corpus, victim))


def build_attack(config: Config, victim: Victim) -> Attack | None:
    """Build the attack for evaluation; None for `auto` and `none`, which have no `_target_`."""
    surrogate_name = config["attack"].get("surrogate")
    surrogate = load_victim(surrogate_name).to(victim.device) if surrogate_name else None
    return _build_attack(config["attack"], surrogate)


def build_training_attack(config: Config, surrogate: Victim | None = None) -> Attack | None:
    """Build the attack with its `training` settings applied; None for `none`."""
    return _build_attack(config["attack"] | (config["attack"].get("training") or {}), surrogate)


def _build_attack(node: Config, surrogate: Victim | None) -> Attack | None:
    if "_target_" not in node:
        return None
    settings = {key: value for key, value in node.items() if key not in ("training", "surrogate")}
    return (
        instantiate_node(settings, surrogate=surrogate) if surrogate else instantiate_node(settings)
    )


def _build_evaluation_job(context: JobContext, corpus: Corpus, victim: Victim) -> EvaluationJob:
    config = context.config
    attack, sample_count = build_attack(config, victim), config["eval"]["samples"]
    replayed_count = len(attack.example_ids) if isinstance(attack, Replay) else 0
    if isinstance(sample_count, int) and 0 < sample_count < replayed_count:
        raise UsageError(
            f"The replayed run evaluated {replayed_count} examples, and "
            f"eval.samples={sample_count} would skip some. Omit eval.samples."
        )
    nodes = {config["choices"]["threat"]: config["threat"]} | config["more_threats"]
    return EvaluationJob(
        victim=victim,
        corpus=corpus,
        threats={name: build_threat(node, corpus, victim) for name, node in nodes.items()},
        attack="auto" if config["choices"]["attack"] == "auto" else attack,
        gate=build_gate(config),
        seed=config["seed"],
        precision=config["precision"],
        model_name=config["model"] or "",
        context=context,
        **config["eval"],
    )
