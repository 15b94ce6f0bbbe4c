"""Loading of transformers text classifiers."""

from collections.abc import Sequence
from functools import partial

from transformers import AutoModelForSequenceClassification

from robustify.errors import UsageError
from robustify.victims.text.pretrained import PretrainedText
from robustify.victims.text.tokenizer import load_tokenizer
from robustify.victims.transformers_export import create_label_options


def load_text_victim(
    source: str,
    label_names: Sequence[str] | None = None,
    max_length: int | None = None,
    *,
    revision: str | None = None,
) -> PretrainedText:
    """Load a sequence classifier and its tokenizer, in the dtype of the checkpoint.

    Args:
        source: A model directory or a Hugging Face Hub name.
        label_names: The classes of a new head, used only if the checkpoint has no head.
        max_length: The maximum token count, if lower than the model's and the tokenizer's.
        revision: The Hub branch, tag or commit.

    Returns:
        The victim, which is `untrained` if its head is new.

    Raises:
        UsageError: The tokenizer is missing, or the head is missing and `label_names` is None.
    """
    tokenizer = load_tokenizer(source, revision)
    load_model = partial(
        AutoModelForSequenceClassification.from_pretrained,
        source,
        revision=revision,
        trust_remote_code=False,
    )
    model, loading_info = load_model(output_loading_info=True)
    if missing_keys := sorted(loading_info["missing_keys"]):
        if label_names is None:
            raise UsageError(
                f"model={source} has no trained classification head ({missing_keys[0]} is "
                "missing), so its predictions would be random. Fine-tune it first, for example "
                "with robustify train."
            )
        model = load_model(**create_label_options(label_names))
    return PretrainedText(model, tokenizer, max_length=max_length, untrained=bool(missing_keys))
