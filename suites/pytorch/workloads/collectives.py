"""Run torch.distributed's operations. Each function returns the result that this rank ends up with.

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


def _buffer_per_rank(tensor: torch.Tensor) -> list[torch.Tensor]:
    return [torch.zeros_like(tensor) for _ in range(dist.get_world_size())]


def broadcast(tensor: torch.Tensor) -> list[float]:
    dist.broadcast(tensor, src=_root())
    return tensor.tolist()


def all_reduce(tensor: torch.Tensor) -> dict[str, list[float]]:
    results = {name: tensor.clone() for name in ("SUM", "PRODUCT", "MIN", "MAX")}
    for name, result in results.items():
        dist.all_reduce(result, op=getattr(dist.ReduceOp, name))
    return {name: result.tolist() for name, result in results.items()}


def reduce(tensor: torch.Tensor) -> list[float] | None:
    dist.reduce(tensor, dst=_root())
    # The other ranks use the tensor as scratch space, so only the root has a result.
    return tensor.tolist() if _is_root() else None


def all_gather(tensor: torch.Tensor) -> list[list[float]]:
    parts = _buffer_per_rank(tensor)
    dist.all_gather(parts, tensor)
    return [part.tolist() for part in parts]


def gather(tensor: torch.Tensor) -> list[list[float]] | None:
    parts = _buffer_per_rank(tensor) if _is_root() else None
    dist.gather(tensor, parts, dst=_root())
    return [part.tolist() for part in parts] if parts else None


def scatter(tensor: torch.Tensor) -> list[float]:
    """Scatter multiples of the root's numbers: rank 0 gets them times 2, rank 1 times 3, and so on."""
    parts = [tensor * (rank + 2) for rank in range(dist.get_world_size())] if _is_root() else None
    dist.scatter(tensor, parts, src=_root())
    return tensor.tolist()


def send_recv(tensor: torch.Tensor) -> list[float] | None:
    """Pass the numbers around a ring. Rank 0 sends first, so that the ranks do not all block on sending."""
    rank, size = dist.get_rank(), dist.get_world_size()
    if size == 1:
        return None  # A rank cannot send to itself.
    received = torch.zeros_like(tensor)
    if rank == 0:
        dist.send(tensor, dst=1)
    dist.recv(received, src=(rank - 1) % size)
    if rank != 0:
        dist.send(tensor, dst=(rank + 1) % size)
    return received.tolist()


def barrier() -> dict[str, float]:
    """Return the times at which this rank entered and left a barrier. The root enters a second late."""
    if _is_root():
        time.sleep(1)
    entered = time.time()
    dist.barrier()
    return {"entered": entered, "left": time.time()}


OPERATIONS = (broadcast, all_reduce, reduce, all_gather, gather, scatter, send_recv)
