"""Execution of one job of a command, from its overrides to its printed report."""

import logging
import os
import warnings
from dataclasses import replace
from functools import cache

from robustify.cli.arguments import Settings
from robustify.cli.config import create_job_config
from robustify.cli.config_groups import get_compatibility
from robustify.evaluation.report import Report
from robustify.jobs.disk_errors import translate_disk_errors
from robustify.jobs.progress import ProgressReporter
from robustify.jobs.run_directory import RunDirectory
from robustify.victims.identification import identify_model


def execute_job(overrides: Settings, directory: RunDirectory, progress: ProgressReporter) -> Report:
    """Compose, build and run one job in `directory`, which rank zero must have locked."""
    progress.set_status("Loading")
    command, get_model_spec = directory.command, cache(identify_model)
    config = create_job_config(command, overrides, get_model_spec=get_model_spec)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

    # These modules import torch, which is slow, so the config is validated first.
    from robustify.cli import factories
    from robustify.jobs.context import JobContext
    from robustify.jobs.environment import use_seed
    from robustify.jobs.runner import run_job
    from robustify.reporting.console import print_report
    from robustify.runtime.distributed import DistributedContext

    if command == "train":
        _silence_lightning()
    context = JobContext(
        directory=directory,
        progress=progress,
        distributed=DistributedContext.get_current(),
        tracker_group=directory.parent.path.name if directory.parent else None,
    )
    try:
        with translate_disk_errors(directory.path), use_seed(config["seed"]):
            factories.build_gate(config)  # reports an invalid gate before any data is loaded
            corpus = factories.build_corpus(command, config)
            threat_compatibility = get_compatibility("threat", config["choices"]["threat"])
            if threat_compatibility.get("modality") != corpus.modality:
                # The defaults were selected before the data's modality was known.
                config = create_job_config(
                    command, overrides, corpus=corpus, get_model_spec=get_model_spec
                )
            for note in corpus.notes:
                progress.print_message(note)
            context = replace(context, config=config | {"output": str(directory.path)})
            spec = None if config["model"] is None else get_model_spec(str(config["model"]))
            report = run_job(factories.build_job(command, context, corpus, spec))
    except SystemExit as error:  # no library may end an unfinished run with exit status 0
        raise KeyboardInterrupt from error
    if context.distributed.is_rank_zero:
        print_report(report, directory.path)
    return report


def _silence_lightning() -> None:
    """Hide Lightning's notices, which concern conditions that robustify checks itself."""
    import pytorch_lightning  # noqa: F401 (the import sets the log levels, so it must come first)

    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="pytorch_lightning")
