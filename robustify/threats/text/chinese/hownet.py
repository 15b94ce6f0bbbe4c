"""Read HowNet's word senses from the packaged glossary or through OpenHowNet."""

import io
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

from robustify.data.chinese import get_packaged_file
from robustify.errors import UsageError

OPENHOWNET_PARTS_OF_SPEECH = {"noun": "N", "verb": "V", "adj": "ADJ", "adv": "ADV"}


class Sense(NamedTuple):
    """One meaning of a word."""

    part_of_speech: str
    """N, V, ADJ, ADV, or the name of a closed class."""
    definition: str
    """The sememes, such as `speed|速度,fast|快`."""

    @property
    def polarity(self) -> int:
        """1 for a positive sense, -1 for a negative one and 0 for a neutral one."""
        return -1 if "undesired|" in self.definition else int("desired|" in self.definition)


def find_dictionary_file(edition: str) -> Path:
    """Return the dictionary file of `edition`, which is `hownet` or `openhownet`.

    Raises:
        UsageError: OpenHowNet's data has not been downloaded.
    """
    if edition == "hownet":
        return get_packaged_file("similarities", "data/hownet.txt")
    from OpenHowNet import Download

    directory = Path(Download.OPENHOWNET_RESOURCE_PATH) / "resources"
    names = ("HowNet_dict_complete", "sememe_all", "sememe_triples_taxonomy.txt")
    # HowNetDict() suppresses this error and then fails at the first lookup.
    if not all((directory / name).is_file() for name in names):
        raise UsageError(
            f"OpenHowNet's data is not in {directory}. Download it with "
            "python -c 'import OpenHowNet; OpenHowNet.download()', or use threat.lexicon=hownet."
        )
    return directory / names[0]


def read_senses(edition: str) -> dict[str, list[Sense]]:
    """Map each word of `edition` to its distinct senses."""
    senses: dict[str, list[Sense]] = {}
    for word, sense in _read_glossary() if edition == "hownet" else _read_openhownet():
        if word and sense not in senses.setdefault(word, []):
            senses[word].append(sense)
    return senses


def _read_glossary() -> Iterator[tuple[str, Sense]]:
    for line in find_dictionary_file("hownet").read_text(encoding="utf-8").splitlines():
        word, part_of_speech, definition = (field.strip() for field in line.split("\t"))
        yield word, Sense(part_of_speech, definition)


def _read_openhownet() -> Iterator[tuple[str, Sense]]:
    from OpenHowNet import HowNetDict

    with redirect_stdout(io.StringIO()):  # the constructor prints a status message
        dictionary = HowNetDict()
    for sense in dictionary.get_all_senses():
        part_of_speech = OPENHOWNET_PARTS_OF_SPEECH.get(sense.zh_grammar, sense.zh_grammar)
        yield sense.zh_word.strip(), Sense(part_of_speech, sense.Def)
