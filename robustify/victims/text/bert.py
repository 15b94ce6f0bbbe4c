"""The factory for `victim=bert`, which selects a checkpoint by the language of the data."""

from robustify.data.examples import Corpus
from robustify.victims.base import Victim
from robustify.victims.loading import load_victim

CHECKPOINTS_BY_LANGUAGE = {
    "zh": "google-bert/bert-base-chinese",
    "en": "google-bert/bert-base-uncased",
}
MULTILINGUAL_CHECKPOINT = "google-bert/bert-base-multilingual-cased"


def build_bert(
    *, corpus: Corpus, checkpoint: str | None = None, max_length: int | None = None
) -> Victim:
    """Load a pretrained model, with a new head for the classes of `corpus` if it has none.

    Args:
        corpus: The data, which supplies the language and the classes.
        checkpoint: A model directory or Hub name; by default, BERT for the language of `corpus`.
        max_length: The maximum token count, if lower than the model's and the tokenizer's.

    Returns:
        The victim.

    Raises:
        UsageError: `checkpoint` cannot be loaded, or `max_length` is invalid.
    """
    default_checkpoint = CHECKPOINTS_BY_LANGUAGE.get(corpus.language or "", MULTILINGUAL_CHECKPOINT)
    return load_victim(
        checkpoint or default_checkpoint, new_labels=corpus.classes, max_length=max_length
    )
