"""Decision rules: mappings from a victim's scores to a predicted class."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class DecisionRule(ABC):
    """The mapping from logits to classes. Evaluation, attacks and training all use it."""

    @abstractmethod
    def predict(self, logits: Tensor) -> Tensor:
        """Return the class indices, shape `(N,)`, for `logits` of shape `(N, C)`."""

    @abstractmethod
    def compute_margins(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each row's signed distance from the decision boundary of its label.

        Args:
            logits: Scores of shape `(N, C)`.
            labels: Class indices of shape `(N,)`.

        Returns:
            Margins of shape `(N,)`: positive where the label is predicted, and negative where it
            is not. Zero is a tie, which only `predict` resolves.
        """

    def is_correct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return a mask, shape `(N,)`, of the rows with finite `logits` that predict `labels`."""
        return (self.predict(logits) == labels) & logits.isfinite().all(1)


class ArgmaxRule(DecisionRule):
    """Predict the class with the highest logit; ties resolve to the lowest index."""

    def predict(self, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def compute_margins(self, logits: Tensor, labels: Tensor) -> Tensor:
        columns = labels[:, None]
        return logits.gather(1, columns)[:, 0] - logits.scatter(1, columns, -torch.inf).amax(1)
