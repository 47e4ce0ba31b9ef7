"""Describe the networks as plain data, so that layer names can be checked without TensorFlow."""

from __future__ import annotations

from typing import Any, Callable, Mapping, NamedTuple, Sequence

from errors import Refusal
from values import Fields, proportion, whole_number

IMAGES = "images"


class Node(NamedTuple):
    name: str
    kind: str
    inputs: Sequence[str]
    settings: Mapping[str, Any]


class NormChoice(NamedTuple):
    momentum: float = 0.99
    channels_per_group: int = 0  # 0 for batch norm


class _Network:
    def __init__(self) -> None:
        self.nodes = [Node("preprocess", "preprocess", [IMAGES], {})]

    @property
    def last(self) -> str:
        return self.nodes[-1].name

    def add(self, name: str, kind: str, *inputs: str, **settings: Any) -> str:
        """Add a layer and return its name. If no inputs are given, its input is the previous layer."""
        self.nodes.append(Node(name, kind, inputs or [self.last], settings))
        return name

    def conv(self, name: str, filters: int, size: int, *inputs: str, **settings: Any) -> str:
        settings.setdefault("padding", "same")
        return self.add(name, "conv", *inputs, filters=filters, kernel_size=size, **settings)

    def norm_relu(self, prefix: str) -> None:
        self.add(f"{prefix}_bn", "norm")
        self.add(f"{prefix}_relu", "relu")

    def classify(self, grid: int = 1) -> list[Node]:
        self.add("avg_pool", "average", grid=grid)
        self.add("predictions", "logits")
        return self.nodes


def toy_model() -> list[Node]:
    network = _Network()
    for index, filters in enumerate((16, 32)):
        network.conv(f"conv2d_{index}", filters, 3, strides=2, padding="valid", activation="relu")
    return network.classify(grid=6)


def cifar_resnet8() -> list[Node]:
    network = _Network()
    network.conv("conv1_conv", 16, 3, use_bias=False)
    network.norm_relu("conv1")
    for stack, filters, strides in ((2, 16, 1), (3, 32, 2), (4, 64, 2)):
        _basic_block(network, f"conv{stack}_block1", filters, strides)
    return network.classify()


def _basic_block(network: _Network, name: str, filters: int, strides: int) -> None:
    shortcut = network.last
    network.conv(f"{name}_1_conv", filters, 3, strides=strides, use_bias=False)
    network.norm_relu(f"{name}_1")
    network.conv(f"{name}_2_conv", filters, 3, use_bias=False)
    residual = network.add(f"{name}_2_bn", "norm")
    if strides > 1:
        network.conv(f"{name}_0_conv", filters, 1, shortcut, strides=strides, use_bias=False)
        shortcut = network.add(f"{name}_0_bn", "norm")
    network.add(f"{name}_add", "add", shortcut, residual)
    network.add(f"{name}_post_addition_relu", "relu")


def resnet50() -> list[Node]:
    """Return the layers of keras.applications.ResNet50, with the same names and in the same order."""
    network = _Network()
    network.add("conv1_pad", "pad", padding=3)
    network.conv("conv1_conv", 64, 7, strides=2, padding="valid")
    network.norm_relu("conv1")
    network.add("pool1_pad", "pad", padding=1)
    network.add("pool1_pool", "max", pool_size=3, strides=2)
    for stack, filters, blocks in ((2, 64, 3), (3, 128, 4), (4, 256, 6), (5, 512, 3)):
        _bottleneck(network, f"conv{stack}_block1", filters, strides=min(stack - 1, 2), project=True)
        for block in range(2, blocks + 1):
            _bottleneck(network, f"conv{stack}_block{block}", filters, strides=1, project=False)
    return network.classify()


def _bottleneck(network: _Network, name: str, filters: int, *, strides: int, project: bool) -> None:
    shortcut = network.last
    network.conv(f"{name}_1_conv", filters, 1, strides=strides)
    network.norm_relu(f"{name}_1")
    network.conv(f"{name}_2_conv", filters, 3)
    network.norm_relu(f"{name}_2")
    if project:
        network.conv(f"{name}_0_conv", 4 * filters, 1, shortcut, strides=strides)
    network.conv(f"{name}_3_conv", 4 * filters, 1, f"{name}_2_relu")
    if project:
        shortcut = network.add(f"{name}_0_bn", "norm", f"{name}_0_conv")
    residual = network.add(f"{name}_3_bn", "norm", f"{name}_3_conv")
    network.add(f"{name}_add", "add", shortcut, residual)
    network.add(f"{name}_out", "relu")


ARCHITECTURES: dict[str, Callable[[], list[Node]]] = {
    "toy_model": toy_model,
    "cifar_resnet8": cifar_resnet8,
    "resnet50": resnet50,
}


def choose_norm(given: Mapping[str, Any], nodes: Sequence[Node]) -> NormChoice:
    flag, name = "--norm-layer", given.get("name")
    if name == "batch_norm":
        fields = Fields(flag, {"momentum": NormChoice().momentum, **given}, ["name", "momentum"])
        return NormChoice(momentum=fields.one("momentum", proportion))
    if name != "group_norm":
        raise Refusal(f"{flag}: name must be batch_norm or group_norm, not {name!r}")
    fields = Fields(flag, {"channels_per_group": 8, **given}, ["name", "channels_per_group"])
    size = fields.one("channels_per_group", whole_number(1))
    narrowest = min(node.settings["filters"] for node in nodes if node.kind == "conv")
    if narrowest % size:
        raise Refusal(f"{flag}: channels_per_group must divide {narrowest}, the model's fewest channels")
    return NormChoice(channels_per_group=size)
