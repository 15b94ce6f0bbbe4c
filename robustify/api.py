"""The Python API: `evaluate` and `harden`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from robustify.attacks.replay import Replay
from robustify.data.examples import SPLIT_NAMES, Corpus
from robustify.data.labels import LabelMap
from robustify.data.loading import load_corpus
from robustify.errors import UsageError
from robustify.evaluation.gate import Gate
from robustify.evaluation.plan import AttackChoice
from robustify.evaluation.report import Report
from robustify.jobs import defaults
from robustify.jobs.context import JobContext
from robustify.jobs.disk_errors import translate_disk_errors
from robustify.jobs.environment import use_seed
from robustify.jobs.evaluation import EvaluationJob
from robustify.jobs.run_directory import RunDirectory, create_default_path, discard_progress
from robustify.jobs.runner import run_job
from robustify.jobs.threats import create_threat, index_threats_by_name, load_replayed_threat
from robustify.threats.base import Threat
from robustify.validation import validate_instances
from robustify.victims.base import Victim
from robustify.victims.conversion import as_victim

type Data = str | Path | Iterable[Any] | Corpus

_EVALUATION_DEFAULTS = defaults.load_command_defaults("evaluate")
_TRAINING_DEFAULTS = defaults.load_command_defaults("train")


def evaluate(
    model: Any,
    data: Data,
    *,
    tokenizer: Any = None,
    label_names: Sequence[str] | None = None,
    label_map: LabelMap = None,
    threat: Threat | Sequence[Threat] | None = None,
    attack: AttackChoice = "auto",
    gate: Gate | None = None,
    samples: int | None = _EVALUATION_DEFAULTS["eval"]["samples"],
    queries: int | None = _EVALUATION_DEFAULTS["eval"]["queries"],
    seed: int = _EVALUATION_DEFAULTS["seed"],
    precision: str | int = _EVALUATION_DEFAULTS["precision"],
    output: str | Path | None = None,
) -> Report:
    """Measure a classifier's clean and robust accuracy, and apply a gate to them.

    The state of the model and of the global random number generators is preserved.

    Args:
        model: A path, a Hub name, a transformers pipeline, an `nn.Module`, a `Victim`, or a
            function from a batch of inputs to scores of shape (batch, classes).
        data: A path, a Hub name, a DataFrame, a `datasets.Dataset`, or (input, label) pairs. An
            input is a text, two texts, a PIL image or a (channels, height, width) tensor in [0, 1].
        tokenizer: The tokenizer or image processor of an in-memory transformers model.
        label_names: The names of the model's classes, in the order of its scores.
        label_map: New names for the data's labels.
        threat: A threat, or a list of threats under all of which the gate must pass. None selects
            `EvasionThreat` for text, `Linf` for images, and the earlier run's threat in a replay.
        attack: `"auto"` for the threat's suite, an `Attack`, or None for clean accuracy only.
        gate: The thresholds. Without one, the verdict is `unset`.
        samples: The number of test examples, or None for all. A replay ignores it.
        queries: The query budget for each example, or None for the attacks' default.
        seed: The seed of the sample and of the attacks.
        precision: `"auto"` searches in bf16 where the hardware supports it; 32 uses float32.
        output: A directory for the run's files, in which an interrupted call resumes.

    Returns:
        The report on the first threat, with the worst verdict over all threats.

    Raises:
        UsageError: An argument is invalid, `output` is in use, or the disk is full.

    Example:
        >>> report = evaluate("./my-bert", "test.csv", gate=Gate(min_robust_accuracy=0.6))
        >>> report.gate.verdict
    """
    replayed_run = attack.report_directory if isinstance(attack, Replay) else None
    inputs = {"model": model, "data.path": data, "attack.report": replayed_run}
    with _open_context("evaluate", output, inputs, seed) as context:
        corpus = _load_data(data, ("test",), label_map, seed)
        victim = as_victim(model, tokenizer, label_names=label_names, corpus=corpus)
        if isinstance(model, str | Path) and torch.cuda.is_available():
            victim.cuda()
        if threat is None and isinstance(attack, Replay):
            settings = load_replayed_threat(attack.earlier_threat, replayed_run)
            threat = create_threat(settings, corpus, victim, seed)
        job = EvaluationJob(
            victim=victim,
            corpus=corpus,
            threats=_resolve_threats(threat, corpus, victim, seed),
            attack=attack,
            gate=gate or Gate(),
            samples=samples,
            queries=queries,
            seed=seed,
            precision=precision,
            model_name=str(model) if isinstance(model, str | Path) else type(model).__name__,
            context=context,
        )
        return run_job(job)


def harden(
    model: Any,
    data: Data,
    *,
    tokenizer: Any = None,
    label_names: Sequence[str] | None = None,
    label_map: LabelMap = None,
    victim: str | None = None,
    threat: Threat | Sequence[Threat] | None = None,
    attack: AttackChoice = "auto",
    objective: str | None = None,
    training: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
    gate: Gate | None = None,
    samples: int | None = _TRAINING_DEFAULTS["eval"]["samples"],
    queries: int | None = _TRAINING_DEFAULTS["eval"]["queries"],
    seed: int = _TRAINING_DEFAULTS["seed"],
    precision: str | int = _TRAINING_DEFAULTS["precision"],
    output: str | Path | None = None,
) -> Report:
    """Train a classifier on adversarial examples, export it, and evaluate it before and after.

    This is `robustify train` in one process, with the same defaults. An in-memory model is
    copied and not modified; only a `Victim` is trained in place.

    Args:
        model: A trainable model in any form that `evaluate` accepts, or None to create `victim`.
        data: As in `evaluate`. Missing validation and test splits are held out from it.
        tokenizer: The tokenizer or image processor of an in-memory transformers model.
        label_names: The names of the model's classes, in the order of its scores.
        label_map: New names for the data's labels.
        victim: If `model` is None, the architecture to train, such as `"textcnn"`.
        threat: A threat or a list of threats; None selects the default, as in `evaluate`.
        attack: The attack that generates training examples. `"auto"` is ISMA for text and PGD
            for images, and None trains on clean data only.
        objective: `"mixed"`, `"adversarial"`, `"trades"` or `"freelb"`, or None for the
            model's default.
        training: Overrides of the `training.*` settings, such as `{"learning_rate": 1e-5}`.
        trainer: Keyword arguments of Lightning's `Trainer`, such as `{"max_epochs": 2}`.
        gate: The thresholds for the hardened model.
        samples: The number of test examples to attack, or None for all.
        queries: The query budget for each test example, or None for the suite's default.
        seed: The seed of the splits, the training and the attacks.
        precision: `"auto"` uses bf16 where the hardware supports it; 32 uses float32.
        output: The run's directory; None creates one under outputs/.

    Returns:
        The hardened model's report. `report.model` is the path of the export and `report.before`
        contains the initial metrics. If the clean accuracy drop exceeds `training.max_clean_drop`,
        the verdict is `fail` and the export is rejected-model/ instead of model/. It is
        `inconclusive` if the excess on the test split is within sampling error.

    Raises:
        UsageError: An argument is invalid, `output` is in use, or the disk is full.
        SystemExit: SIGTERM stopped the training. The exit status is 143.

    Example:
        >>> report = harden("./my-bert", "reviews.csv", output="hardened")
        >>> report.before.robust_accuracy, report.robust_accuracy
    """
    # Lightning takes seconds to import, and `evaluate` does not need it.
    from robustify.jobs import training_setup
    from robustify.jobs.training import TrainingJob

    inputs = {"model": model, "data.path": data}
    with _open_context("train", output or create_default_path(), inputs, seed) as context:
        corpus = _load_data(data, SPLIT_NAMES, label_map, seed)
        trainable_victim, victim_option = training_setup.create_trainable_victim(
            model, corpus, tokenizer=tokenizer, label_names=label_names, option=victim
        )
        config = defaults.load_training_defaults(victim_option, objective)
        training_attack, evaluation_attack = training_setup.resolve_attacks(attack, corpus.modality)
        trainer_options = config["trainer"] | dict(trainer or {})
        if model is None or isinstance(model, str | Path) or "accelerator" in (trainer or {}):
            trainable_victim.to(training_setup.select_device(trainer_options))
        device = trainable_victim.device
        evaluation = EvaluationJob(
            victim=trainable_victim,
            corpus=corpus,
            threats=_resolve_threats(threat, corpus, trainable_victim, seed),
            attack=evaluation_attack,
            gate=gate or Gate(),
            samples=samples,
            queries=queries,
            seed=seed,
            precision=precision,
            context=context,
        )
        job = TrainingJob(
            evaluation=evaluation,
            attack=training_attack,
            training_config=training_setup.create_training_config(config, training or {}),
            trainer_options=training_setup.add_device_options(trainer_options, device),
        )
        return run_job(job)


@contextmanager
def _open_context(
    command: str, output: str | Path | None, inputs: Mapping[str, Any], seed: int
) -> Iterator[JobContext]:
    """Lock `output`, start the heartbeat and seed the generators for one call."""
    input_paths = [(key, str(path)) for key, path in inputs.items() if isinstance(path, str | Path)]
    path = None if output is None else Path(output).expanduser()
    directory = RunDirectory(path, command, input_paths) if path else None
    context = JobContext(directory=directory)
    with ExitStack() as stack:
        stack.enter_context(translate_disk_errors(path))
        if directory:
            stack.enter_context(directory.lock())
        stack.enter_context(context.progress.run_heartbeat())
        stack.enter_context(use_seed(seed))
        yield context
        if path:
            discard_progress(path)


def _load_data(data: Data, splits: tuple[str, ...], label_map: LabelMap, seed: int) -> Corpus:
    if not isinstance(data, Corpus):
        return load_corpus(path=data, seed=seed, splits=splits, label_map=label_map)
    if missing_splits := [name for name in splits if name not in data.splits]:
        raise UsageError(f"`data` is a Corpus without a {missing_splits[0]} split. Add that split.")
    return data


def _resolve_threats(
    threat: Threat | Sequence[Threat] | None, corpus: Corpus, victim: Victim, seed: int
) -> dict[str, Threat]:
    if threat is None:
        name = defaults.DEFAULT_THREATS[corpus.modality]
        threat = create_threat(defaults.load_option("threat", name), corpus, victim, seed)
    return index_threats_by_name(validate_instances("threat", threat, Threat))
