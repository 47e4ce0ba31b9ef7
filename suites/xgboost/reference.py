"""Check boosted trees against the arithmetic of gradient boosting, in NumPy and in double precision.

This module shares no code with XGBoost. It follows each tree that a job has built, and does not grow one of
its own, because rounding decides between splits that are equally good.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from suites.shared.workloads.digits import Digits

CLASSES = 10
LEVELS = 4  # With so few values for each feature, XGBoost's histograms lose nothing.
L2_PENALTY = MIN_CHILD_WEIGHT = 1.0  # These are XGBoost's defaults.
TOLERANCE = 1e-3  # This allows for single-precision rounding.


class Table(NamedTuple):
    features: np.ndarray
    labels: np.ndarray


class Settings(NamedTuple):
    rounds: int
    depth: int
    eta: float


class Tree(NamedTuple):
    """The nodes of a tree, by their numbers. A leaf has no children, and its threshold is its value."""

    left: list[int]
    right: list[int]
    feature: list[int]
    threshold: list[float]


def table_of(digits: Digits) -> Table:
    """Shrink each digit to 14x14 pixels, of a few levels of grey."""
    pixels = digits.images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 14 * 14)
    return Table(np.minimum(pixels * LEVELS, LEVELS - 1).astype(np.uint8), digits.labels)


def read_trees(saved: dict[str, Any]) -> list[Tree]:
    """Return the trees of a model that was saved as JSON. Each round has one for each class."""
    fields = ("left_children", "right_children", "split_indices", "split_conditions")
    trees = saved["learner"]["gradient_booster"]["model"]["trees"]
    return [Tree(*(tree[field] for field in fields)) for tree in trees]


def probabilities(trees: list[Tree], features: np.ndarray) -> np.ndarray:
    scores = np.zeros((len(features), CLASSES))
    for number, tree in enumerate(trees):
        scores[:, number % CLASSES] += _values(tree, 0, features)
    return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))


def check_boosting(trees: list[Tree], table: Table, settings: Settings) -> list[float]:
    """Assert that every split and every leaf is right for all rows. Return the loss after each round."""
    assert len(trees) == settings.rounds * CLASSES, (
        f"there are {len(trees)} trees for {settings.rounds} rounds"
    )
    rows, losses = np.arange(len(table.labels)), []
    predicted = probabilities([], table.features)
    for start in range(0, len(trees), CLASSES):
        gradients = predicted - np.eye(CLASSES)[table.labels]
        hessians = 2 * predicted * (1 - predicted)
        for label in range(CLASSES):
            derivatives = np.column_stack([gradients[:, label], hessians[:, label]])
            _check_node(
                trees[start + label], 0, table.features, derivatives, settings, f"tree {start + label}"
            )
        predicted = probabilities(trees[: start + CLASSES], table.features)
        losses.append(float(-np.log(predicted[rows, table.labels]).mean()))
    return losses


def _values(tree: Tree, node: int, features: np.ndarray) -> np.ndarray:
    """Return the value of the leaf that each row reaches from the node."""
    if tree.left[node] < 0:
        return np.full(len(features), tree.threshold[node])
    goes_left = features[:, tree.feature[node]] < tree.threshold[node]
    return np.where(
        goes_left, _values(tree, tree.left[node], features), _values(tree, tree.right[node], features)
    )


def _check_node(
    tree: Tree, node: int, features: np.ndarray, derivatives: np.ndarray, settings: Settings, name: str
) -> None:
    """Check the node and those below it. `settings.depth` is how many more levels there may be."""
    total = derivatives.sum(axis=0)
    best = _best_gain(features, derivatives) if settings.depth else 0
    if tree.left[node] < 0:
        assert best < TOLERANCE, f"{name} stops at node {node}, where a split would gain {best:.3f}"
        value, expected = tree.threshold[node], -settings.eta * total[0] / (total[1] + L2_PENALTY)
        assert np.isclose(value, expected, rtol=TOLERANCE, atol=1e-5), (
            f"leaf {node} of {name} is {value:.5f}, not {expected:.5f}"
        )
        return
    assert settings.depth, f"{name} is deeper than it may be"
    goes_left = features[:, tree.feature[node]] < tree.threshold[node]
    gain = _gain(derivatives[goes_left].sum(axis=0), total)
    assert gain > best - TOLERANCE * max(best, 1), (
        f"the split {node} of {name} gains {gain:.3f}, not {best:.3f}"
    )
    below = settings._replace(depth=settings.depth - 1)
    for child, rows in ((tree.left[node], goes_left), (tree.right[node], ~goes_left)):
        _check_node(tree, child, features[rows], derivatives[rows], below, name)


def _best_gain(features: np.ndarray, derivatives: np.ndarray) -> float:
    """Return the gain of the best split whose sides both weigh clearly more than the minimum."""
    total = derivatives.sum(axis=0)
    left = np.concatenate([(features < level).T @ derivatives for level in range(1, LEVELS)])
    allowed = np.minimum(left[:, 1], total[1] - left[:, 1]) > MIN_CHILD_WEIGHT + TOLERANCE
    return float(_gain(left[allowed], total).max(initial=0))


def _gain(left: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return a split's gain, from the sums of the gradients and hessians on its left and of all."""

    def score(sums: np.ndarray) -> np.ndarray:
        return sums[..., 0] ** 2 / (sums[..., 1] + L2_PENALTY)

    return score(left) + score(total - left) - score(total)
