"""Run a function in each of this host's ranks, in a process group that spans the whole job."""

from __future__ import annotations

from datetime import timedelta
from typing import Callable

import host
import torch
import torch.distributed as dist
import torch.multiprocessing

# A rank waits this long for its peers, which turns a deadlock into an error.
PEER_TIMEOUT = timedelta(minutes=2)


def run_ranks(work: Callable[[torch.device], None], *, backend: str, per_host: int) -> None:
    """Return when all of this host's ranks have finished, and raise as soon as one of them fails."""
    # Forking saves each rank from importing torch again. It is safe because CUDA has not been used yet.
    torch.multiprocessing.start_processes(_rank, (work, backend, per_host), per_host, start_method="fork")


def _rank(local_rank: int, work: Callable[[torch.device], None], backend: str, per_host: int) -> None:
    env = host.training_env()
    rank = env["hosts"].index(env["current_host"]) * per_host + local_rank
    # The address of the first rank comes from the toolkit, in MASTER_ADDR and MASTER_PORT.
    dist.init_process_group(backend, rank=rank, world_size=len(env["hosts"]) * per_host, timeout=PEER_TIMEOUT)
    torch.set_num_threads(1)
    device = torch.device("cuda", local_rank) if backend == "nccl" else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    work(device)
    # Docker Compose stops every host when the first one exits, so no rank may exit before all have saved
    # their files.
    dist.barrier()


def report_rank(**results: object) -> None:
    """Write rank_<n>.json, which holds this process's place in the group and its results."""
    host.report(
        f"rank_{dist.get_rank()}",
        host=host.training_env()["current_host"],
        world_size=dist.get_world_size(),
        backend=dist.get_backend(),
        torch=torch.__version__,
        **results,
    )
