"""Define and parse the trainer's command line."""

from __future__ import annotations

import argparse
import re
from fractions import Fraction
from pathlib import Path
from typing import Any, NoReturn, Sequence

import presets
import rules
from architectures import ARCHITECTURES
from errors import Refusal
from values import boolean, fraction, mapping, percentage, proportion, whole_number

_MUTUALLY_EXCLUSIVE = {"gradient_accumulation_count", "global_batch_size"}


class _Parser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(prog="train.py", description="Train an image classifier with Keras on a CPU.")
        # Without this, argparse would take -1/3 for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise Refusal(message)

    def flag(
        self, name: str, read: Any, default: object, metavar: str, help_text: str, **kwargs: Any
    ) -> None:
        help_text += " (default: %(default)s)" if default not in (None, []) else ""
        self.add_argument(name, type=read, default=default, metavar=metavar, help=help_text, **kwargs)

    def choice(self, name: str, choices: Sequence[str], help_text: str) -> None:
        self.flag(name, str, choices[0], "|".join(choices), help_text, choices=choices)

    def switch(self, name: str, help_text: str, *, default: bool = False) -> None:
        self.flag(name, boolean, default, "BOOL", help_text, nargs="?", const=True)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Return the options, after checking them against every rule. The command line overrides the preset."""
    parser = _Parser()
    for add_flags in (_run_flags, _batch_flags, _output_flags, _rate_flags, _device_flags, _number_flags):
        add_flags(parser)
    options = parser.parse_args(argv)
    if options.config is not None:
        options = parser.parse_args(argv, _preset(parser, options))
    rules.check(options)
    return options


def _preset(parser: _Parser, given: argparse.Namespace) -> argparse.Namespace:
    preset = presets.read(given.config_path or presets.SHIPPED, given.config)
    if any(
        getattr(given, name)
        for name in _MUTUALLY_EXCLUSIVE
        # If the command line gives either of these two flags, the preset's values for both are dropped.
    ):
        preset = {name: value for name, value in preset.items() if name not in _MUTUALLY_EXCLUSIVE}
    try:
        return parser.parse_args(presets.as_argv(preset))
    except Refusal as error:
        raise Refusal(f"--config {given.config}: {error}") from None


def _run_flags(parser: _Parser) -> None:
    parser.flag("--config", str, None, "NAME", "a preset; the command line wins over it")
    parser.flag("--config-path", Path, None, "FILE", "the presets' YAML file, in place of configs.yml")
    parser.choice("--model-name", list(ARCHITECTURES), "the network")
    parser.choice("--dataset", ["cifar10", "mnist", "imagenet"], "the data set")
    parser.flag("--dataset-path", Path, None, "DIR", "the folder of the data set's files")
    parser.flag("--image-size", whole_number(16), None, "N", "the side of ImageNet's crops, in place of 224")
    help_text = "random input, made in the input pipeline (host) or in the graph (ipu)"
    parser.flag("--synthetic-data", str, None, "host|ipu", help_text, choices=["host", "ipu"])
    parser.switch("--validation", "evaluate after training", default=True)
    parser.flag(
        "--seed", whole_number(0), 42, "N", "decides the first weights, the order of the data and rounding"
    )


def _batch_flags(parser: _Parser) -> None:
    parser.flag("--num-epochs", whole_number(1), 1, "N", "how long to train")
    parser.flag("--weight-updates-per-epoch", whole_number(1), None, "N", "in place of the whole data set")
    parser.flag("--micro-batch-size", whole_number(1), 1, "N", "examples in one pass of one replica")
    parser.flag("--num-replicas", whole_number(1), 1, "N", "replicas, each on its own logical devices")
    parser.flag(
        "--gradient-accumulation-count", whole_number(1), None, "N", "passes of each replica in an update"
    )
    parser.flag("--global-batch-size", whole_number(1), None, "N", "examples in an update; sets the count")


def _output_flags(parser: _Parser) -> None:
    parser.flag("--logs-per-epoch", fraction, Fraction(1), "A/B", "0 turns the log lines off")
    parser.flag("--ckpts-per-epoch", fraction, Fraction(1), "A/B", "0 turns checkpoints off")
    parser.flag("--first-ckpt-epoch", fraction, Fraction(0), "A/B", "at 0 it holds the untrained weights")
    parser.flag("--checkpoint-output-dir", Path, None, "DIR", "in place of a new temporary folder")
    parser.switch("--clean-dir", "at the end, remove the checkpoints that this run wrote")


def _rate_flags(parser: _Parser) -> None:
    parser.choice("--lr-schedule", ["const", "cosine", "stepped"], "the learning rate's schedule")
    help_text = "initial_learning_rate; for cosine also epochs_to_total_decay; for stepped boundaries, values"
    parser.flag("--lr-schedule-params", mapping, {"initial_learning_rate": 0.0001}, "JSON", help_text)
    parser.flag("--lr-warmup-params", mapping, None, "JSON", "warmup_mode (shift or mask), warmup_epochs")
    parser.switch("--lr-staircase", "change the rate only when an epoch starts")


def _device_flags(parser: _Parser) -> None:
    parser.switch("--accelerator-side-preprocess", "normalise the images inside the model")
    parser.switch("--eight-bit-transfer", "feed the model uint8")
    parser.switch("--fused-preprocessing", "feed it uint8, and convert and normalise in one compiled step")
    parser.flag("--pipeline-splits", str, [], "LAYER", "each of these layers starts a stage", nargs="+")
    parser.flag("--device-mapping", whole_number(0), [], "N", "each stage's logical device", nargs="+")
    parser.switch("--recomputation", "recompute each stage's activations in the backward pass")
    hint = "a hint for the IPU's compiler, with no effect here"
    parser.switch("--half-partials", hint)
    parser.flag("--available-memory-proportion", percentage, [], "P", hint, nargs="+")


def _number_flags(parser: _Parser) -> None:
    parser.choice("--precision", ["32.32", "16.32", "16.16"], "the bits of compute.weights")
    parser.flag("--label-smoothing", proportion, 0.0, "S", "the share of the target spread over all classes")
    help_text = "batch_norm with a momentum, or group_norm with channels_per_group"
    parser.flag("--norm-layer", mapping, {"name": "batch_norm"}, "JSON", help_text)
    parser.flag("--stochastic-rounding", boolean, "ON", "ON|OFF", "for updates to float16 weights")
    parser.switch("--fp-exceptions", "stop at the first NaN or infinity")
    parser.switch("--stable-norm", "take norm statistics in float32, in two passes")
