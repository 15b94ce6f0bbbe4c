"""Loss terms that are added to cross-entropy."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from robustify.errors import UsageError
from robustify.victims.base import Victim
from robustify.victims.text.base import EmbeddingVictim


def compute_consistency_loss(clean_logits: Tensor, adversarial_logits: Tensor) -> Tensor:
    """Return the mean KL divergence (TRADES) between two batches of logits of shape `(N, C)`."""
    return functional.kl_div(
        adversarial_logits.log_softmax(1),
        clean_logits.log_softmax(1),
        reduction="batchmean",
        log_target=True,
    )


def compute_embedding_noise_loss(
    victim: Victim, inputs: Any, labels: Tensor, relative_radius: float, step_count: int = 1
) -> Tensor:
    """Return the mean cross-entropy over the iterates of gradient ascent on the embeddings.

    One step is the perturbation of Miyato et al. (2017); several are FreeLB (Zhu et al., 2020).

    Args:
        victim: A text model.
        inputs: N texts.
        labels: Class indices of shape `(N,)`.
        relative_radius: The maximum norm of each perturbation, relative to its embedding's norm.
        step_count: The number of ascent steps.

    Returns:
        A scalar loss.

    Raises:
        UsageError: `victim` has no embedding table.
    """
    if not (isinstance(victim, EmbeddingVictim) and victim.has_embedding_table):
        raise UsageError(
            f"training.embedding_noise={relative_radius:g} requires a text model with an "
            "embedding table. Set training.embedding_noise=0."
        )
    encoded_inputs = victim.encode(inputs)
    group_losses = []
    for row_indices in victim.group_rows(encoded_inputs):
        rows = [encoded_inputs[index] for index in row_indices]
        loss = _run_ascent(victim, rows, labels[row_indices], relative_radius, step_count)
        group_losses.append(loss * len(rows) / len(encoded_inputs))
    return torch.stack(group_losses).sum()


def _run_ascent(
    victim: EmbeddingVictim,
    rows: list[Any],
    labels: Tensor,
    relative_radius: float,
    step_count: int,
) -> Tensor:
    """Return the mean loss of the iterates, for encoded `rows` that share one forward pass."""
    # One entry for each embedding lookup of a forward pass; an encoder-decoder makes two.
    noises: list[Tensor] = []
    embeddings: list[Tensor] = []

    def add_noise(_module: Any, _inputs: Any, output: Tensor) -> Tensor:
        lookup_index = len(embeddings)
        embeddings.append(output.detach())
        if lookup_index == len(noises):
            noises.append(torch.zeros_like(output, requires_grad=True))
        return output + noises[lookup_index]

    losses = []
    with ExitStack() as hooks:
        for module in victim.get_embedding_modules():
            hooks.enter_context(module.register_forward_hook(add_noise))
        for step in range(step_count + 1):
            embeddings.clear()
            losses.append(functional.cross_entropy(victim.classify(rows).float(), labels))
            if step == step_count:
                break
            gradients = torch.autograd.grad(
                losses[-1], noises, retain_graph=step > 0, materialize_grads=True
            )
            for index, (embedding, gradient) in enumerate(zip(embeddings, gradients, strict=True)):
                step_size = relative_radius / step_count * embedding.norm(dim=-1, keepdim=True)
                direction = functional.normalize(gradient, dim=-1, eps=1e-30)
                noises[index] = (noises[index] + step_size * direction).detach().requires_grad_()
    return torch.stack(losses[1:]).mean()
