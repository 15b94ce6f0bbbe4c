"""A word-level LSTM classifier with max pooling."""

from torch import Tensor, nn

from robustify.validation import PositiveInt, validate_arguments
from robustify.victims.text.words import WordVictim, compute_masked_max


class Lstm(WordVictim):
    """An LSTM with `layers` layers of size `hidden`."""

    kind = "lstm"

    @validate_arguments("victim")
    def build_encoder(self, width: int, hidden: PositiveInt, layers: PositiveInt) -> int:
        self.lstm = nn.LSTM(width, hidden, layers, batch_first=True)
        return hidden

    def extract_features(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        return compute_masked_max(self.lstm(embeddings)[0], mask)
