"""Check the rules that involve more than one flag."""

from __future__ import annotations

import difflib
from argparse import Namespace
from typing import Iterator

from architectures import ARCHITECTURES
from errors import Refusal


def check(options: Namespace) -> None:
    for rules in (_inputs, _lengths, _devices, _splits, _memory):
        for message in rules(options):
            raise Refusal(message)


def _inputs(options: Namespace) -> Iterator[str]:
    if options.config_path and options.config is None:
        yield "--config-path requires --config, which names the preset"
    if options.eight_bit_transfer and not options.accelerator_side_preprocess:
        yield "--eight-bit-transfer requires --accelerator-side-preprocess: normalised images are not uint8"
    if options.fused_preprocessing and not options.accelerator_side_preprocess:
        yield "--fused-preprocessing requires --accelerator-side-preprocess: it is a step of the model"
    if options.image_size and options.dataset != "imagenet":
        yield f"--image-size requires --dataset imagenet: the images of {options.dataset} have one size"


def _lengths(options: Namespace) -> Iterator[str]:
    if options.gradient_accumulation_count and options.global_batch_size:
        yield "--gradient-accumulation-count and --global-batch-size exclude each other: give only one"
    if (options.num_epochs * options.logs_per_epoch).denominator != 1:
        yield (
            f"--num-epochs must be a multiple of 1 / --logs-per-epoch, "
            f"but {options.num_epochs} is no multiple of {1 / options.logs_per_epoch}"
        )
    if options.ckpts_per_epoch and options.first_ckpt_epoch > options.num_epochs:
        yield f"--first-ckpt-epoch must not be past --num-epochs, which is {options.num_epochs}"


def _devices(options: Namespace) -> Iterator[str]:
    devices, stages = set(options.device_mapping), len(options.pipeline_splits) + 1
    if skipped := set(range(len(devices))) - devices:
        yield f"--device-mapping must use every id from 0 to its highest, but skips {min(skipped)}"
    if devices and len(options.device_mapping) != stages:
        yield f"--device-mapping takes one id per stage, and --pipeline-splits makes {stages}"
    if options.recomputation and not options.pipeline_splits:
        yield "--recomputation requires --pipeline-splits: it is stages that are recomputed"


def _splits(options: Namespace) -> Iterator[str]:
    layers = [node.name for node in ARCHITECTURES[options.model_name]()[1:]]
    for name in options.pipeline_splits:
        if name not in layers:
            nearest = ", ".join(difflib.get_close_matches(name, layers, cutoff=0))
            yield f"--pipeline-splits: {options.model_name} has no layer {name!r}; the nearest are {nearest}"
    ordered = [name for name in layers if name in options.pipeline_splits]
    if ordered != options.pipeline_splits:
        yield f"--pipeline-splits must name each layer once, in model order: {' '.join(ordered)}"


def _memory(options: Namespace) -> Iterator[str]:
    given, stages = len(options.available_memory_proportion), len(options.pipeline_splits) + 1
    if given > 1 and stages == 1:
        yield f"--available-memory-proportion takes only 1 value without --pipeline-splits, not {given}"
    if given > 1 and given != 2 * stages:
        yield f"--available-memory-proportion takes 1 value, or 2 per stage ({2 * stages} here), not {given}"
