"""Resolution of Hugging Face Hub model names, and translation of loading errors."""

import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError

from robustify.data.hub import LOGIN_HINT, is_access_error, split_revision
from robustify.errors import UsageError

HUB_NAME_PATTERN = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\S+)?", re.ASCII)
MAX_ERROR_SUMMARY_LENGTH = 300


class ModelSource(NamedTuple):
    """An absolute path, or a Hub repository with an optional branch, tag or commit."""

    location: str
    revision: str | None = None


def resolve_model_source(name: str) -> ModelSource:
    """Resolve a path or `NAME[@REVISION]`, using the cached snapshot if the Hub is unreachable.

    Without the snapshot's path, the libraries would retry each file for about 30 seconds.
    """
    path = Path(name).expanduser()
    if path.exists() or not HUB_NAME_PATTERN.fullmatch(name):
        return ModelSource(str(path.absolute()))
    from huggingface_hub import try_to_load_from_cache

    repository, revision = split_revision(name)
    cached_config = try_to_load_from_cache(repository, "config.json", revision=revision)
    if isinstance(cached_config, str) and not _is_reachable(repository, revision):
        return ModelSource(str(Path(cached_config).parent))
    return ModelSource(repository, revision)


def download_config(source: ModelSource) -> Path:
    """Download the `config.json` of the Hub repository `source`, and return its path.

    Raises:
        UsageError: The repository or revision does not exist, or requires a login.
    """
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source.location, "config.json", revision=source.revision))
    except Exception as error:  # name errors and network errors have no common base class
        if is_access_error(error):
            raise _create_access_error(source.location) from error
        revision = f" at revision {source.revision}" if source.revision else ""
        raise UsageError(
            f"model={source.location} is not a local directory, and was not found on the Hugging "
            f"Face Hub{revision} ({type(error).__name__}). Check the name and the network."
        ) from error


@contextmanager
def translate_loading_errors(name: str) -> Iterator[None]:
    """Convert access errors and file errors from loading the model `name` to `UsageError`."""
    try:
        yield
    except (OSError, ValueError, SafetensorError, pickle.UnpicklingError) as error:
        if not Path(name).exists() and is_access_error(error):
            raise _create_access_error(name) from error
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"model={name} did not load: {summarize_error(error)}") from error


def summarize_error(error: BaseException) -> str:
    """Return the type and the truncated message of `error` on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:MAX_ERROR_SUMMARY_LENGTH]}"


def _create_access_error(name: str) -> UsageError:
    return UsageError(
        f"model={name} is not a local directory, and the Hugging Face Hub denied access: the "
        f"model is gated, private or not found. {LOGIN_HINT}"
    )


def _is_reachable(repository: str, revision: str | None) -> bool:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import GatedRepoError

    try:
        get_hf_file_metadata(hf_hub_url(repository, "config.json", revision=revision))
    except Exception as error:  # network errors have no common base class
        # A gated model resolves to its Hub name, so an uncached file raises the access error.
        return isinstance(error, GatedRepoError)
    return True
