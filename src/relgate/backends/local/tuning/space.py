"""The ranges of a tuning job, and the values that its trials get."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from relgate.backends.local.errors import ApiError
from relgate.backends.local.wire import Json

Point = dict[str, str]

_WIDE = 100  # with Auto scaling, a range whose ends are this many times apart is logarithmic
_GRID_STEPS = 3
_DRAWS = 200


@dataclass(frozen=True)
class Choices:
    name: str
    values: list[str]

    def at(self, share: float) -> str:
        return self.values[int(share * len(self.values))]

    def grid(self, _steps: int) -> Sequence[object]:
        return self.values


@dataclass(frozen=True)
class Interval:
    name: str
    low: float
    high: float
    scaling: str
    whole: bool

    def at(self, share: float) -> str:
        """The value that lies a share of the way from the lower end to the upper, on the range's scale."""
        low, high = self.low, self.high + self.whole
        if self.scaling == "Logarithmic":
            value = low * (high / low) ** share
        elif self.scaling == "ReverseLogarithmic":
            value = 1 - (1 - low) * ((1 - high) / (1 - low)) ** share
        else:
            value = low * (1 - share) + high * share
        return str(min(max(math.floor(value) if self.whole else value, self.low), self.high))

    def grid(self, steps: int) -> Sequence[object]:
        if self.whole:
            return range(int(self.low), int(self.high) + 1)
        return list(dict.fromkeys(self.at(step / (steps - 1)) for step in range(steps)))


Range = Choices | Interval


def read_ranges(ranges: Json) -> list[Range]:
    """Raises the service's ValidationException for a range that cannot be searched."""
    return [
        *(_interval(each, whole=True) for each in ranges.get("IntegerParameterRanges", [])),
        *(_interval(each, whole=False) for each in ranges.get("ContinuousParameterRanges", [])),
        *(Choices(each["Name"], each["Values"]) for each in ranges.get("CategoricalParameterRanges", [])),
    ]


def _interval(fields: Json, *, whole: bool) -> Interval:
    name, scaling = fields["Name"], fields.get("ScalingType", "Auto")
    try:
        low, high = ((int if whole else float)(fields[end]) for end in ("MinValue", "MaxValue"))
        ordered = -math.inf < float(low) <= float(high) < math.inf
    except ValueError:
        ordered = False
    if not ordered:
        raise ApiError(
            f"The range of {name} needs two {'integers' if whole else 'numbers'}, the smaller as MinValue, "
            f"not {fields['MinValue']} and {fields['MaxValue']}."
        )
    if scaling == "Logarithmic" and low <= 0:
        raise ApiError(f"The range of {name} must lie above 0 for Logarithmic scaling.")
    if scaling == "ReverseLogarithmic" and (whole or low < 0 or high >= 1):
        raise ApiError(
            f"The range of {name} must be continuous, from 0 to below 1, for ReverseLogarithmic scaling."
        )
    if scaling == "Auto" and low > 0 and high / low >= _WIDE:
        scaling = "Logarithmic"
    return Interval(name, low, high, scaling, whole)


def random_points(ranges: Sequence[Range], seed: int) -> Iterator[Point]:
    """Points without end. One is repeated only when no new one turns up."""
    chance = random.Random(seed)
    seen: set[tuple[str, ...]] = set()
    while True:
        for _ in range(_DRAWS):
            values = tuple(each.at(chance.random()) for each in ranges)
            if values not in seen:
                break
        else:
            seen.clear()
        seen.add(values)
        yield {each.name: value for each, value in zip(ranges, values, strict=True)}


def grid_points(ranges: Sequence[Range], most: int | None) -> Iterator[Point]:
    """Every combination. Continuous ranges get as many even steps as it takes to reach `most` points."""
    continuous = [each for each in ranges if isinstance(each, Interval) and not each.whole]
    steps = _GRID_STEPS
    if most and continuous:
        others = math.prod(len(each.grid(steps)) for each in ranges if each not in continuous)
        steps = next(count for count in itertools.count(2) if others * count ** len(continuous) >= most)
    return _combinations(ranges, steps)


def _combinations(ranges: Sequence[Range], steps: int) -> Iterator[Point]:
    """Unlike itertools.product, this does not unfold a huge range of integers first."""
    if not ranges:
        yield {}
        return
    for value in ranges[0].grid(steps):
        for rest in _combinations(ranges[1:], steps):
            yield {ranges[0].name: str(value), **rest}
