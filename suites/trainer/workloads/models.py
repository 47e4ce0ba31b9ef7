"""Build a Keras model from an architecture, split into stages that run on logical devices."""

from __future__ import annotations

from typing import Any, Callable, Dict, Iterable, NamedTuple

import layers
import tensorflow as tf
from architectures import IMAGES, Node
from feeding import for_transfer
from numerics import checked
from plan import Plan

Tensors = Dict[str, tf.Tensor]

_POLICIES = {"32.32": "float32", "16.32": "mixed_float16", "16.16": "float16"}


class Stage(NamedTuple):
    nodes: list[Node]
    # These are the tensors that later stages need. A split inside a block gives more than one.
    outputs: list[str]


def set_up(plan: Plan) -> None:
    """Configure the devices, the seed and the precision. Call this before TensorFlow's first operation."""
    count = plan.options.num_replicas * (max(plan.stage_devices) + 1)
    processor = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_visible_devices([processor])
    tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * count)
    tf.config.set_soft_device_placement(False)
    tf.keras.utils.set_random_seed(plan.options.seed)
    # Without this, mixed precision warns that there is no GPU.
    tf.get_logger().setLevel("ERROR")
    tf.keras.mixed_precision.set_global_policy(_POLICIES[plan.options.precision])


class Network:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._layers = {node.name: _layer(plan, node, index) for index, node in enumerate(plan.nodes)}
        self.stages = _split_into_stages(plan.nodes, plan.options.pipeline_splits)
        # The first call creates the weights.
        self.predict(for_transfer(tf.zeros([1, *plan.dataset.shape], tf.uint8), plan))
        self.model = tf.keras.Model(name=plan.options.model_name)
        self.model.parts = list(self._layers.values())
        self.model.built = True

    def device(self, replica: int, stage: int) -> str:
        devices = self._plan.stage_devices
        return f"/device:CPU:{replica * (max(devices) + 1) + devices[stage]}"

    def weights_of(self, stage: Stage) -> list[tf.Variable]:
        return [weight for node in stage.nodes for weight in self._layers[node.name].trainable_weights]

    def run(self, stage: Stage, inputs: Tensors, **mode: bool) -> Tensors:
        tensors = dict(inputs)
        for node in stage.nodes:
            layer_inputs = [tensors[name] for name in node.inputs]
            extra = mode if node.kind == "norm" else {}
            output = self._layers[node.name](
                layer_inputs if len(layer_inputs) > 1 else layer_inputs[0], **extra
            )
            tensors[node.name] = checked(output, f"the layer {node.name}", self._plan)
        return {name: tf.identity(tensors[name]) for name in stage.outputs}

    def predict(self, images: tf.Tensor) -> tf.Tensor:
        tensors = {IMAGES: images}
        for index, stage in enumerate(self.stages):
            with tf.device(self.device(0, index)):
                tensors = self.run(stage, tensors)
        return tf.cast(tensors[self._plan.nodes[-1].name], tf.float32)


def _split_into_stages(nodes: list[Node], splits: Iterable[str]) -> list[Stage]:
    names = [node.name for node in nodes]
    starts = [0, *map(names.index, splits)]
    stages = []
    for start, end in zip(starts, [*starts[1:], len(nodes)]):
        wanted = {names[-1], *(name for node in nodes[end:] for name in node.inputs)}
        stages.append(Stage(nodes[start:end], [name for name in names[:end] if name in wanted]))
    return stages


def _layer(plan: Plan, node: Node, index: int) -> tf.keras.layers.Layer:
    keras, seed = tf.keras.layers, (plan.options.seed * 1000 + index) % 2**31
    makers: dict[str, Callable[..., tf.keras.layers.Layer]] = {
        "preprocess": lambda **settings: layers.Preprocess(plan, **settings),
        "conv": lambda **settings: layers.Conv(kernel_initializer=_initializer(2, seed), **settings),
        "norm": lambda **settings: layers.Norm(plan, **settings),
        "logits": lambda **settings: keras.Dense(
            plan.dataset.classes, kernel_initializer=_initializer(1, seed), **settings
        ),
        "average": layers.Average,
        "relu": keras.ReLU,
        "add": keras.Add,
        "pad": keras.ZeroPadding2D,
        "max": keras.MaxPooling2D,
    }
    return makers[node.kind](name=node.name, **node.settings)


def _initializer(scale: float, seed: int) -> Callable[..., tf.Tensor]:
    """Return an initializer that samples in float32, so that every precision starts from the same weights."""
    draw = tf.keras.initializers.VarianceScaling(scale, distribution="uniform", seed=seed)

    def initialize(shape: Any, dtype: Any) -> tf.Tensor:
        return tf.cast(draw(shape, tf.float32), dtype)

    return initialize
