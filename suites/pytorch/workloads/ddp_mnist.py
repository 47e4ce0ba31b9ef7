"""Train on the digits with DistributedDataParallel, one rank on each host."""

from __future__ import annotations

import argparse
from functools import partial
from typing import Iterator

import host
import torch
import torch.distributed as dist
from convnet import ConvNet, train_step
from digits import read_mnist
from ranks import report_rank, run_ranks
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import BatchSampler, DistributedSampler


def batches_of_epochs(count: int, arguments: argparse.Namespace) -> Iterator[list[list[int]]]:
    """Yield, for each epoch, this rank's batches as rows of the training set."""
    sampler = DistributedSampler(range(count), seed=0)
    for epoch in range(arguments.epochs):
        sampler.set_epoch(epoch)
        yield list(BatchSampler(sampler, arguments.batch_size, drop_last=False))


def train(arguments: argparse.Namespace, device: torch.device) -> None:
    rank, digits = dist.get_rank(), read_mnist(host.channel("training")).train
    # Each rank starts from different weights, so DDP has to synchronise them.
    torch.manual_seed(rank)
    network = ConvNet().to(device)
    model, criterion = DistributedDataParallel(network), torch.nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=arguments.learning_rate)
    torch.save(network.state_dict(), host.model_dir() / f"initial_{rank}.pth")
    epochs = list(batches_of_epochs(len(digits.labels), arguments))
    losses = [
        train_step(model, criterion, optimizer, digits.take(rows)) for epoch in epochs for rows in epoch
    ]
    torch.save(network.state_dict(), host.model_dir() / f"model_{rank}.pth")
    report_rank(device=str(device), epochs=epochs, losses=losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--batch-size", type=int, required=True, help="of each rank")
    parser.add_argument("--learning-rate", type=float, required=True)
    arguments = parser.parse_args()
    run_ranks(partial(train, arguments), backend=arguments.backend, per_host=1)


if __name__ == "__main__":
    main()
