"""Train on the digits with two hosts, whose variables live on the toolkit's parameter servers.

The hosts take turns, one step at a time. A test can therefore compute the result, and neither host
reaches that result unless it sees the other's updates. The master then writes a checkpoint to `model_dir`
and restores it into a new model.
"""

from __future__ import annotations

import argparse
import json
import os
import socket
import tempfile
from pathlib import Path
from typing import Any

import host
import network
import tensorflow as tf
import tensorflow_io  # noqa: F401 - registers s3://
from digits import Digits
from fingerprints import fingerprints
from turns import PORT, Turns

v1 = tf.compat.v1


class Training:
    """The graph of one host."""

    def __init__(self, config: dict[str, Any], learning_rate: float) -> None:
        task = "/job:{type}/task:{index}".format(**config["task"])
        with v1.device(v1.train.replica_device_setter(cluster=config["cluster"], worker_device=task)):
            self.step = v1.train.create_global_step()
            self.model = network.build(seed=0)
            self.images, self.labels = (
                v1.placeholder(tf.float32, (None, 28, 28)),
                v1.placeholder(tf.int64, None),
            )
            self.loss = v1.losses.sparse_softmax_cross_entropy(self.labels, self.model(self.images))
            optimizer = v1.train.GradientDescentOptimizer(learning_rate)
            with tf.control_dependencies([self.loss]):
                self.update = optimizer.minimize(self.loss, self.step, self.model.weights)
        # The saver runs in this process, because no other has imported the file system for s3://.
        with v1.device(task):
            self.saver = v1.train.Saver([self.step, *self.model.weights])

    def take_step(self, session: v1.Session, digits: Digits, size: int) -> tuple[int, float]:
        step = int(session.run(self.step))
        batch = digits.take(range(step * size, (step + 1) * size))
        loss, _ = session.run(
            [self.loss, self.update], {self.images: batch.images, self.labels: batch.labels}
        )
        print(f"step {step}: loss {loss:.6f}")
        return step, float(loss)

    def placement(self, session: v1.Session) -> dict[str, str]:
        """Return the device on which the cluster really reads each variable."""
        variables, trace = [self.step, *self.model.weights], v1.RunMetadata()
        session.run(variables, options=v1.RunOptions(output_partition_graphs=True), run_metadata=trace)
        devices = {node.name: node.device for graph in trace.partition_graphs for node in graph.node}
        return {variable.op.name: devices[variable.op.name] for variable in variables}


def train(arguments: argparse.Namespace, config: dict[str, Any], name: str) -> None:
    task, master = config["task"], config["cluster"]["master"][0].partition(":")[0]
    listener = socket.create_server(("", PORT)) if name == master else None
    server = tf.distribute.Server(config["cluster"], job_name=task["type"], task_index=task["index"])
    training, digits, steps = Training(config, arguments.learning_rate), network.read_channel("training"), []
    with v1.Session(server.target) as session:
        session.list_devices()  # This blocks until every task of the cluster is up.
        turns = Turns(listener.accept()[0] if listener else socket.create_connection((master, PORT)))
        if listener:
            session.run(v1.variables_initializer([training.step, *training.model.weights]))
            network.save_weights("initial", session.run(training.model.weights))
            turns.hand_over()
        for _ in range(arguments.steps // 2):
            turns.wait()
            steps.append(training.take_step(session, digits, arguments.batch_size))
            turns.hand_over()
        if not listener:
            turns.wait()
        network.save_weights(f"{name}-final", session.run(training.model.weights))
        host.report(
            name, config=config, steps=steps, placement=training.placement(session), tensorflow=tf.__version__
        )
        if listener:
            training.saver.save(
                session, f"{arguments.model_dir}/model.ckpt", training.step, write_meta_graph=False
            )
    # A parameter server stops when its host exits, so neither host may exit before the other has finished.
    turns.hand_over()
    turns.wait()


def restore(model_dir: str) -> None:
    with tf.Graph().as_default(), v1.Session() as session, tempfile.TemporaryDirectory() as copy:
        step, model = v1.train.create_global_step(), network.build(seed=1)
        checkpoint = tf.train.latest_checkpoint(model_dir)
        v1.train.Saver([step, *model.weights]).restore(session, checkpoint)
        network.save_weights("restored", session.run(model.weights))
        for name in tf.io.gfile.listdir(model_dir):
            tf.io.gfile.copy(f"{model_dir}/{name}", f"{copy}/{name}")
        host.report(
            "restored", checkpoint=checkpoint, step=int(session.run(step)), files=fingerprints(Path(copy))
        )


def main() -> None:
    parser = network.argument_parser(__doc__)
    parser.add_argument("--steps", type=int, required=True, help="of both hosts together")
    arguments, config = parser.parse_args(), json.loads(os.environ.get("TF_CONFIG", "{}"))
    if "ps" not in config.get("cluster", {}):
        raise RuntimeError(f"The toolkit started no parameter servers: TF_CONFIG is {config}")
    network.use_one_exact_device()
    with tf.Graph().as_default():
        train(arguments, config, host.training_env()["current_host"])
    if config["task"]["type"] == "master":
        restore(arguments.model_dir)


if __name__ == "__main__":
    main()
