"""Loading of transformers tokenizers, and preparation of their inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from robustify.data.examples import Text
from robustify.errors import UsageError


def load_tokenizer(source: str | Path, revision: str | None = None) -> Any:
    """Load the tokenizer that is stored with a model.

    Args:
        source: A model directory or a Hugging Face Hub name.
        revision: The Hub branch, tag or commit.

    Returns:
        The transformers tokenizer.

    Raises:
        UsageError: `source` has no tokenizer files.
    """
    tokenizer = AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=False)
    # Without tokenizer files, transformers builds a vocabulary of only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise UsageError(
            f"model={source} has no tokenizer files. Save them there with "
            "tokenizer.save_pretrained()."
        )
    return tokenizer


def remove_empty_second_texts(texts: Sequence[Text]) -> list[Text]:
    """Return `texts` with each pair whose second text is empty replaced by its first text.

    A tokenizer does this for a single input, but not for a batch.
    """
    return [text if isinstance(text, str) or text[1] else text[0] for text in texts]
