"""torch.distributed's operations, each returning what this rank was left with.

Every rank contributes different numbers, and the root is the last rank rather than the default one.
"""

from __future__ import annotations

import time

import torch
import torch.distributed as dist


def contribution(device: torch.device) -> torch.Tensor:
    rank = dist.get_rank()
    return torch.tensor([rank + 1, 10**rank, -(rank + 2)], dtype=torch.float32, device=device)


def _root() -> int:
    return dist.get_world_size() - 1


def _is_root() -> bool:
    return dist.get_rank() == _root()


def _one_for_each_rank(mine: torch.Tensor) -> list[torch.Tensor]:
    return [torch.zeros_like(mine) for _ in range(dist.get_world_size())]


def broadcast(mine: torch.Tensor) -> list[float]:
    dist.broadcast(mine, src=_root())
    return mine.tolist()


def all_reduce(mine: torch.Tensor) -> dict[str, list[float]]:
    results = {name: mine.clone() for name in ("SUM", "PRODUCT", "MIN", "MAX")}
    for name, result in results.items():
        dist.all_reduce(result, op=getattr(dist.ReduceOp, name))
    return {name: result.tolist() for name, result in results.items()}


def reduce(mine: torch.Tensor) -> list[float] | None:
    dist.reduce(mine, dst=_root())
    return mine.tolist() if _is_root() else None  # elsewhere the tensor is scratch space


def all_gather(mine: torch.Tensor) -> list[list[float]]:
    parts = _one_for_each_rank(mine)
    dist.all_gather(parts, mine)
    return [part.tolist() for part in parts]


def gather(mine: torch.Tensor) -> list[list[float]] | None:
    parts = _one_for_each_rank(mine) if _is_root() else None
    dist.gather(mine, parts, dst=_root())
    return [part.tolist() for part in parts] if parts else None


def scatter(mine: torch.Tensor) -> list[float]:
    """The root deals out multiples of its numbers: twice to rank 0, three times to rank 1..."""
    parts = [mine * (rank + 2) for rank in range(dist.get_world_size())] if _is_root() else None
    dist.scatter(mine, parts, src=_root())
    return mine.tolist()


def send_recv(mine: torch.Tensor) -> list[float] | None:
    """Pass the numbers round a ring. Rank 0 sends first, so that they do not all wait to send."""
    rank, size = dist.get_rank(), dist.get_world_size()
    if size == 1:
        return None  # a rank cannot send to itself
    received = torch.zeros_like(mine)
    if rank == 0:
        dist.send(mine, dst=1)
    dist.recv(received, src=(rank - 1) % size)
    if rank != 0:
        dist.send(mine, dst=(rank + 1) % size)
    return received.tolist()


def barrier() -> dict[str, float]:
    """Return when this rank entered and left a barrier, to which the root comes a second late."""
    if _is_root():
        time.sleep(1)
    entered = time.time()
    dist.barrier()
    return {"entered": entered, "left": time.time()}


OPERATIONS = (broadcast, all_reduce, reduce, all_gather, gather, scatter, send_recv)
