"""Collective operations across the processes of a job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

from torch import distributed, nn


class _Selectable(Protocol):
    def select(self, indices: slice, /) -> Self: ...


@dataclass(frozen=True)
class DistributedContext:
    """The rank and world size of this process. Every rank must make the same collective calls."""

    rank: int = 0
    world_size: int = 1

    @classmethod
    def get_current(cls) -> Self:
        """Return the context of the default process group, or of a single process."""
        if distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    @property
    def is_rank_zero(self) -> bool:
        """Whether this process has rank 0."""
        return self.rank == 0

    def get_shard[Rows: _Selectable](self, split: Rows) -> Rows:
        """Return this rank's rows. Unlike Lightning's sampler, it does not pad with duplicates."""
        return split.select(slice(self.rank, None, self.world_size))

    def all_gather[Value](self, value: Value) -> list[Value]:
        """Return the `value` of every rank, in rank order. This is also a barrier."""
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def run_on_rank_zero[Value](self, function: Callable[[], Value]) -> Value:
        """Call `function` on rank 0, and return its result on every rank."""
        values: list[Any] = self.all_gather(function() if self.is_rank_zero else None)
        return values[0]

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Copy the buffers of rank 0; after DDP, each rank has different BatchNorm statistics."""
        if self.world_size > 1:
            for buffer in module.buffers():
                distributed.broadcast(buffer, 0)
