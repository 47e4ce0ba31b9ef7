"""Repeat the network of workloads/convnet.py and plain SGD in NumPy, in double precision.

This module shares no code with the framework under test, so tests use it to find what a job should have
computed.
"""

from __future__ import annotations

from typing import Dict, Iterable, Mapping, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from suites.shared.workloads.digits import Digits

Weights = Dict[str, np.ndarray]
PARAMETERS = ("conv.weight", "conv.bias", "dense.weight", "dense.bias")


class Step(NamedTuple):
    """The weights that a step began with, and the loss and gradients that they gave on its batch."""

    weights: Weights
    loss: float
    gradients: Weights


def train(weights: Weights, batches: Iterable[Digits], learning_rate: float) -> tuple[list[Step], Weights]:
    """Train on the batches. Return a record of every step, and the weights after the last step."""
    steps = []
    for batch in batches:
        step = _step(weights, batch)
        steps.append(step)
        weights = {name: weights[name] - learning_rate * step.gradients[name] for name in PARAMETERS}
    return steps, weights


def accuracy(weights: Weights, digits: Digits) -> float:
    _, scores = _forward(weights, _patches(digits.images))
    return float(np.mean(scores.argmax(axis=1) == digits.labels))


def assert_close(actual: Mapping[str, np.ndarray], expected: Weights, what: str) -> None:
    """Assert that both hold the same finite tensors, allowing for single-precision rounding."""
    assert sorted(actual) == sorted(expected), f"{what} are {sorted(actual)}, not {sorted(expected)}"
    for name, values in expected.items():
        assert np.isfinite(actual[name]).all(), f"{what}: {name} is not finite"
        np.testing.assert_allclose(actual[name], values, rtol=1e-3, atol=2e-5, err_msg=f"{what}: {name}")


def _patches(images: np.ndarray) -> np.ndarray:
    """Return the 5x5 windows at stride 2, shaped (image, position, pixel)."""
    windows = sliding_window_view(images.astype(np.float64), (5, 5), axis=(1, 2))[:, ::2, ::2]
    return windows.reshape(len(images), -1, 25)


def _forward(weights: Weights, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the features, shaped (image, filter, position), and the ten scores of each image."""
    filters = weights["conv.weight"].reshape(-1, 25)
    features = np.tanh(filters @ patches.transpose(0, 2, 1) + weights["conv.bias"][:, None])
    return features, features.reshape(len(patches), -1) @ weights["dense.weight"].T + weights["dense.bias"]


def _step(weights: Weights, batch: Digits) -> Step:
    count, patches = len(batch.labels), _patches(batch.images)
    features, scores = _forward(weights, patches)
    log_probabilities = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    score_gradients = (np.exp(log_probabilities) - np.eye(10)[batch.labels]) / count
    conv_gradients = (score_gradients @ weights["dense.weight"]).reshape(features.shape) * (1 - features**2)
    gradients = {
        "conv.weight": (conv_gradients @ patches).sum(axis=0).reshape(weights["conv.weight"].shape),
        "conv.bias": conv_gradients.sum(axis=(0, 2)),
        "dense.weight": score_gradients.T @ features.reshape(count, -1),
        "dense.bias": score_gradients.sum(axis=0),
    }
    return Step(weights, float(-log_probabilities[np.arange(count), batch.labels].mean()), gradients)
