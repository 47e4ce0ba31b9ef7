"""Define a small PyTorch network for the digits, and one step of training it."""

from __future__ import annotations

import torch
from digits import Digits
from torch import nn


class ConvNet(nn.Module):
    """A network made only of smooth functions.

    With ReLU or max pooling, a difference in rounding could make two runs diverge.
    """

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 8, kernel_size=5, stride=2)
        self.dense = nn.Linear(8 * 12 * 12, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.dense(torch.tanh(self.conv(images.unsqueeze(1))).flatten(1))


def train_step(
    model: nn.Module, criterion: nn.Module, optimizer: torch.optim.Optimizer, batch: Digits
) -> float:
    """Update the model on one batch, and return the loss before the update."""
    device = next(model.parameters()).device
    images, labels = (torch.from_numpy(values).to(device) for values in batch)
    optimizer.zero_grad()
    loss = criterion(model(images), labels)
    loss.backward()
    optimizer.step()
    return loss.item()
