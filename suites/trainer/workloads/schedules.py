"""Compute the learning rate from the number of the weight update, which counts from 0."""

from __future__ import annotations

import bisect
import math
from argparse import Namespace
from typing import Any, Callable, Mapping

from errors import Refusal
from values import Fields, fraction

Schedule = Callable[[int], float]

_PARAMS = "--lr-schedule-params"


def make_schedule(options: Namespace, *, per_epoch: int, global_batch: int) -> Schedule:
    base = {"const": _const, "cosine": _cosine, "stepped": _stepped}[options.lr_schedule]
    schedule = base(options.lr_schedule_params, per_epoch, global_batch)
    if options.lr_warmup_params is not None:
        schedule = _warmed_up(schedule, options.lr_warmup_params, per_epoch)
    if options.lr_staircase:
        return lambda update: schedule(update - update % per_epoch)
    return schedule


def _const(given: Mapping[str, Any], per_epoch: int, global_batch: int) -> Schedule:
    rate = _peak(Fields(_PARAMS, given, ["initial_learning_rate"]), global_batch)
    return lambda update: rate


def _cosine(given: Mapping[str, Any], per_epoch: int, global_batch: int) -> Schedule:
    fields = Fields(_PARAMS, given, ["initial_learning_rate", "epochs_to_total_decay"])
    peak = _peak(fields, global_batch)
    length = math.floor(fields.one("epochs_to_total_decay", fraction) * per_epoch)
    if not length:
        raise Refusal(f"{_PARAMS}: epochs_to_total_decay must cover one update, which is 1/{per_epoch} epoch")
    return lambda update: peak * (1 + math.cos(math.pi * min(update, length) / length)) / 2


def _stepped(given: Mapping[str, Any], per_epoch: int, global_batch: int) -> Schedule:
    fields = Fields(_PARAMS, given, ["boundaries", "values"])
    epochs, rates = fields.many("boundaries", fraction), fields.many("values", fraction)
    if len(rates) != len(epochs) + 1:
        raise Refusal(f"{_PARAMS}: {len(epochs)} boundaries need {len(epochs) + 1} values, not {len(rates)}")
    if epochs != sorted(epochs):
        raise Refusal(f"{_PARAMS}: boundaries must be in rising order")
    boundaries = [math.floor(epoch * per_epoch) for epoch in epochs]
    return lambda update: float(rates[bisect.bisect_left(boundaries, update)])


def _peak(fields: Fields, global_batch: int) -> float:
    return float(fields.one("initial_learning_rate", fraction)) * global_batch


def _warmed_up(base: Schedule, given: Mapping[str, Any], per_epoch: int) -> Schedule:
    fields = Fields("--lr-warmup-params", given, ["warmup_mode", "warmup_epochs"])
    mode = fields.one("warmup_mode", str)
    if mode not in ("shift", "mask"):
        raise Refusal(f"--lr-warmup-params: warmup_mode must be shift or mask, not {mode!r}")
    length = math.floor(fields.one("warmup_epochs", fraction) * per_epoch)
    delay = length if mode == "shift" else 0
    return lambda update: base(max(update - delay, 0)) * min((update + 1) / (length + 1), 1)
