"""Threat settings that come from the corpus, the victim or the run that is replayed."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustify.errors import UsageError
from robustify.jobs.defaults import Config, instantiate_option, load_option
from robustify.jobs.manifest import Manifest, read_run_config

if TYPE_CHECKING:
    from robustify.data.examples import Corpus
    from robustify.threats.base import Threat
    from robustify.victims.base import Victim

SINGLE_THREAT_MESSAGE = (
    "gate.baseline and attack=replay refer to a report on one threat, but several threats are "
    "given. Name only the threat of that report."
)


def get_inferred_arguments(node: Config, corpus: Corpus, victim: Victim) -> dict[str, Any]:
    """Return values for the threat settings `language` and `words` that are null in `node`."""
    from robustify.victims.text.base import EmbeddingVictim

    arguments: dict[str, Any] = {}
    if node.get("language", "") is None:
        arguments["language"] = corpus.language
    if node.get("words", "") is None:
        if not isinstance(victim, EmbeddingVictim):
            raise UsageError(
                "threat.words=null takes the model's vocabulary, which this model does not expose. "
                "Set threat.words to a list, or choose another threat."
            )
        arguments["words"] = victim.vocabulary
    return arguments


def create_threat(node: Config, corpus: Corpus, victim: Victim, seed: int) -> Threat:
    """Instantiate the settings `node` of a built-in threat for `corpus` and `victim`."""
    node = {key: seed if value == "${seed}" else value for key, value in node.items()}
    return instantiate_option(node, **get_inferred_arguments(node, corpus, victim))


def index_threats_by_name(threats: Iterable[Threat]) -> dict[str, Threat]:
    """Return `threats` by name; a repeated name gets the suffix `-2`, `-3` and so on."""
    name_counts: Counter[str] = Counter()
    threats_by_name = {}
    for threat in threats:
        name_counts[threat.name] += 1
        occurrence_count = name_counts[threat.name]
        threats_by_name[
            threat.name if occurrence_count == 1 else f"{threat.name}-{occurrence_count}"
        ] = threat
    return threats_by_name


def get_lexicon_files(threats: Iterable[Threat]) -> dict[str, str]:
    """Return the absolute path of each lexicon file of `threats`, by `lexicon_hash`."""
    return {
        threat.describe()["lexicon_hash"]: str(Path(path).absolute())
        for threat in threats
        if (path := getattr(getattr(threat, "lexicon", None), "path", None))
    }


def load_replayed_threat(description: Mapping[str, Any], directory: Path | None) -> Config:
    """Return the settings that rebuild the built-in threat of an earlier run.

    Args:
        description: The `threat` field of that run's report.
        directory: That run's directory, if it is known.

    Raises:
        UsageError: The threat is not built in, or its lexicon file is unknown.
    """
    try:
        node = load_option("threat", description["name"])
    except UsageError:
        raise UsageError(
            f"The replayed run used the custom threat {description['name']}. Pass it as threat=."
        ) from None
    return node | get_replayed_settings(description, directory, node.keys())


def get_replayed_settings(
    description: Mapping[str, Any], directory: Path | None, keys: Collection[str]
) -> Config:
    """Return the values that an earlier run's threat had for the settings `keys`.

    Args:
        description: The `threat` field of that run's report.
        directory: That run's directory, if it is known.
        keys: The constructor parameters to look up.

    Raises:
        UsageError: `keys` includes a lexicon file whose path was not recorded.
    """
    # A description holds the number of `words`, and the placeholder "file" for a lexicon's path.
    settings = {key: description[key] for key in keys if key in description and key != "words"}
    if settings.get("lexicon") == "file":
        settings["lexicon"] = directory and _find_lexicon_file(description, directory)
        if not settings["lexicon"]:
            raise UsageError(
                "The replayed run used a lexicon file whose path is not recorded. "
                "Set threat.lexicon to that file."
            )
    return settings


def _find_lexicon_file(description: Mapping[str, Any], directory: Path) -> str | None:
    # The report on an additional threat is in threats/NAME/, two levels below the manifest.
    for candidate in (directory, directory.absolute().parent.parent):
        if path := Manifest.load(candidate).lexicon_files.get(description["lexicon_hash"]):
            return path
    return read_run_config(directory).get("threat", {}).get("lexicon")
