"""Run each collective operation on every rank, and report the results for the test to check."""

from __future__ import annotations

import argparse
import os
import time
from functools import partial

import host
import torch
import torch.distributed as dist
from collectives import OPERATIONS, barrier, contribution
from ranks import report_rank, run_ranks


def run_operations(device: torch.device) -> None:
    results = {operation.__name__: operation(contribution(device)) for operation in OPERATIONS}
    report_rank(device=str(device), results=results, barrier=barrier())


def crash_last_rank(exit_code: int, _device: torch.device) -> None:
    """Crash the last rank. The other ranks keep waiting, so that the crash is the job's only failure."""
    dist.barrier()
    if dist.get_rank() == dist.get_world_size() - 1:
        time.sleep(1)  # Give the other ranks time to leave the barrier.
        os._exit(exit_code)
    time.sleep(60)
    os._exit(0)  # Skip the final barrier, which would fail without the last rank.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--ranks-per-host", type=int, help="by default, one for each GPU")
    parser.add_argument("--crash-with", type=int, help="the exit code with which the last rank dies")
    arguments = parser.parse_args()
    work = partial(crash_last_rank, arguments.crash_with) if arguments.crash_with else run_operations
    per_host = arguments.ranks_per_host or host.training_env()["num_gpus"]
    if not per_host:
        raise RuntimeError("The toolkit found no GPU on this host, and --ranks-per-host was not given")
    run_ranks(work, backend=arguments.backend, per_host=per_host)
    for folder in (host.model_dir(), host.output_dir()):
        (folder / "success").touch()


if __name__ == "__main__":
    main()
