"""Work out all that can be known about a run before TensorFlow is imported, and refuse a bad run early."""

from __future__ import annotations

import sys
from argparse import Namespace
from dataclasses import dataclass
from fractions import Fraction

import data
from architectures import ARCHITECTURES, Node, NormChoice, choose_norm
from checkpoints import check_folder
from errors import Refusal
from schedules import Schedule, make_schedule


@dataclass(frozen=True)
class Plan:
    options: Namespace
    nodes: list[Node]
    norm: NormChoice
    dataset: data.DatasetSpec
    training: data.Split
    validation: data.Split | None
    accumulation: int
    global_batch: int
    per_epoch: int
    schedule: Schedule

    @property
    def compute_dtype(self) -> str:
        return f"float{self.options.precision[:2]}"

    @property
    def stage_devices(self) -> list[int]:
        return self.options.device_mapping or list(range(len(self.options.pipeline_splits) + 1))

    def is_due(self, update_number: int, rate: Fraction, first: Fraction = Fraction(0)) -> bool:
        """Return whether this update is the first to reach an epoch `first + k / rate`, for k = 0, 1, ..."""
        before, now = (
            (Fraction(updates, self.per_epoch) - first) * rate
            for updates in (update_number - 1, update_number)
        )
        return now >= 0 and now // 1 > before // 1


def make_plan(options: Namespace) -> Plan:
    nodes = ARCHITECTURES[options.model_name]()
    norm = choose_norm(options.norm_layer, nodes)
    # The result is not used. This call refuses a bad schedule before the data is read.
    make_schedule(options, per_epoch=sys.maxsize, global_batch=1)
    check_folder(options)
    dataset = data.DATASETS[options.dataset]
    dataset = dataset._replace(side=options.image_size or dataset.side)
    examples_per_pass = options.micro_batch_size * options.num_replicas
    accumulation = options.gradient_accumulation_count or _nearest_count(
        options.global_batch_size, examples_per_pass
    )
    global_batch = examples_per_pass * accumulation
    training = _split(options, dataset, dataset.published_count, training=True)
    validation = _split(options, dataset, global_batch, training=False) if options.validation else None
    per_epoch = options.weight_updates_per_epoch or training.count // global_batch
    if not per_epoch:
        raise Refusal(
            f"the global batch of {global_batch} exceeds the data set's {training.count} examples: "
            "make it smaller, or give --weight-updates-per-epoch"
        )
    schedule = make_schedule(options, per_epoch=per_epoch, global_batch=global_batch)
    _warn(options, global_batch)
    return Plan(
        options, nodes, norm, dataset, training, validation, accumulation, global_batch, per_epoch, schedule
    )


def _nearest_count(global_batch: int | None, examples_per_pass: int) -> int:
    return max(1, ((global_batch or 0) + examples_per_pass // 2) // examples_per_pass)


def _split(
    options: Namespace, dataset: data.DatasetSpec, synthetic_count: int, *, training: bool
) -> data.Split:
    if options.synthetic_data:
        return data.Synthetic(synthetic_count)
    return data.read_split(dataset, options.dataset_path, training=training)


def _warn(options: Namespace, global_batch: int) -> None:
    warnings = []
    if options.global_batch_size not in (None, global_batch):
        warnings.append(
            f"--global-batch-size {options.global_batch_size} is no multiple of "
            f"--micro-batch-size times --num-replicas, and is rounded to {global_batch}"
        )
    if options.half_partials:
        warnings.append("--half-partials is a hint for the IPU's compiler, and has no effect here")
    if percentages := " ".join(f"{percent:g}" for percent in options.available_memory_proportion):
        flag = "--available-memory-proportion"
        warnings.append(f"{flag} {percentages} is a hint for the IPU's compiler, and has no effect here")
    for warning in warnings:
        print("train.py: warning:", warning, file=sys.stderr)
