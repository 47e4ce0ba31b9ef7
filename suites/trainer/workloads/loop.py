"""Run the training loop, print its log lines and validate the model."""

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
from numerics import reporting_fp_exceptions
from optimizer import Optimizer
from passes import Replica, learn_together, score
from plan import Plan

_log = functools.partial(print, flush=True)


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
            f"throughput: {examples / (time.perf_counter() - self._started):.5g} samples/s"
        )


def run(plan: Plan) -> None:
    models.set_up(plan)
    network = models.Network(plan)
    _log(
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
    period, examples_from_host = _Period(), 0
    _save_if_due(plan, checkpoints, 0)
    for update_number in range(1, options.num_epochs * plan.per_epoch + 1):
        period.rates.append(plan.schedule(update_number - 1))
        with reporting_fp_exceptions(f"at weight update {update_number}"):
            for _ in range(plan.accumulation):
                micro_batches = [next(batches) for _ in replicas]
                examples_from_host += sum(len(batch[0]) for batch in micro_batches if batch)
                period.score += learn(micro_batches).numpy()
            optimizer.update(tf.constant(period.rates[-1], tf.float32))
        if plan.is_due(update_number, options.logs_per_epoch):
            _log(period.line(update_number / plan.per_epoch, plan.global_batch))
            period = _Period()
        _save_if_due(plan, checkpoints, update_number)
    _log(
        f"examples_from_host: {examples_from_host}",
        *(line for replica in replicas for line in replica.describe()),
        sep="\n",
    )


def _save_if_due(plan: Plan, checkpoints: Checkpoints, update_number: int) -> None:
    if plan.is_due(update_number, plan.options.ckpts_per_epoch, plan.options.first_ckpt_epoch):
        checkpoints.save(update_number / plan.per_epoch)


def _validate(plan: Plan, network: models.Network, split: Split) -> None:
    score_batch = tf.function(lambda images, labels: score(network.predict(images), labels), autograph=False)
    total = np.zeros(2)
    with reporting_fp_exceptions("in validation"):
        for batch in feeding.batches(plan, split, training=False):
            total += score_batch(*batch).numpy()
    loss, accuracy = total / split.count
    _log(f"validation_accuracy: {accuracy:.6f}, validation_cross_entropy: {loss:#.8g}")
