"""The training loop, its log lines and the validation."""

from __future__ import annotations

import functools
import statistics
import time

import feeding
import models
import numpy as np
import tensorflow as tf
from checkpoints import Checkpoints
from data import Split
from numerics import trapping
from optimizer import Optimizer
from passes import Replica, learn_together, score
from plan import Plan

_say = functools.partial(print, flush=True)


class _Period:
    """The updates since the last log line."""

    def __init__(self) -> None:
        self.score = np.zeros(2)
        self.rates: list[float] = []
        self._started = time.perf_counter()

    def line(self, epoch: float, global_batch: int) -> str:
        examples = len(self.rates) * global_batch
        loss, accuracy = self.score / examples
        return (
            f"epoch: {epoch:g}, loss: {loss:#.8g}, training_accuracy: {accuracy:.6f}, "
            f"lr: {statistics.fmean(self.rates):#.8g}, "
            f"throughput: {examples / (time.perf_counter() - self._started):.1f} samples/s"
        )


def run(plan: Plan) -> None:
    models.set_up(plan)
    network = models.Network(plan)
    _say(
        f"model: {plan.options.model_name}, parameters: {network.model.count_params()}, "
        f"micro_batch: {plan.options.micro_batch_size}, accumulation: {plan.accumulation}, "
        f"global_batch: {plan.global_batch}, updates_per_epoch: {plan.per_epoch}"
    )
    checkpoints = Checkpoints(plan.options.checkpoint_output_dir, network.model.save_weights)
    try:
        _train(plan, network, checkpoints)
        if plan.validation:
            _validate(plan, network, plan.validation)
    finally:
        if plan.options.clean_dir:
            checkpoints.clean()


def _train(plan: Plan, network: models.Network, checkpoints: Checkpoints) -> None:
    options = plan.options
    optimizer = Optimizer(plan, network.model.trainable_weights)
    replicas = [Replica(plan, network, optimizer, number) for number in range(options.num_replicas)]
    learn = tf.function(lambda batches: learn_together(replicas, batches), autograph=False)
    batches = feeding.batches(plan, plan.training, training=True)
    period, fed = _Period(), 0
    _save_if_due(plan, checkpoints, 0)
    for done in range(1, options.num_epochs * plan.per_epoch + 1):
        period.rates.append(plan.schedule(done - 1))
        with trapping(f"at weight update {done}"):
            for _ in range(plan.accumulation):
                given = [next(batches) for _ in replicas]
                fed += sum(len(batch[0]) for batch in given if batch)
                period.score += learn(given).numpy()
            optimizer.update(tf.constant(period.rates[-1], tf.float32))
        if plan.is_due(done, options.logs_per_epoch):
            _say(period.line(done / plan.per_epoch, plan.global_batch))
            period = _Period()
        _save_if_due(plan, checkpoints, done)
    _say(f"examples_from_host: {fed}", *(line for each in replicas for line in each.describe()), sep="\n")


def _save_if_due(plan: Plan, checkpoints: Checkpoints, done: int) -> None:
    if plan.is_due(done, plan.options.ckpts_per_epoch, plan.options.first_ckpt_epoch):
        checkpoints.save(done / plan.per_epoch)


def _validate(plan: Plan, network: models.Network, split: Split) -> None:
    judge = tf.function(lambda images, labels: score(network.predict(images), labels), autograph=False)
    total = np.zeros(2)
    with trapping("in validation"):
        for batch in feeding.batches(plan, split, training=False):
            total += judge(*batch).numpy()
    loss, accuracy = total / split.count
    _say(f"validation_accuracy: {accuracy:.6f}, validation_cross_entropy: {loss:#.8g}")
