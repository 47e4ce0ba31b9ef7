"""The names of AWS's regions."""

import functools
import importlib.util
import json
from collections.abc import Iterable
from pathlib import Path

from relgate.errors import GateError, suggest


@functools.cache
def real_regions() -> list[str]:
    """From botocore's data, read without the cost of importing it."""
    spec = importlib.util.find_spec("botocore")
    assert spec and spec.origin
    partitions = json.loads((Path(spec.origin).parent / "data" / "partitions.json").read_bytes())[
        "partitions"
    ]
    return [name for partition in partitions for name in partition["regions"] if not name.endswith("-global")]


def check(regions: Iterable[str], place: str, *, likely: Iterable[str] = ()) -> None:
    """Refuse a name that is no region. Among equally near names, one of `likely` is suggested."""
    for region in regions:
        if region not in real_regions():
            raise GateError(
                f'{place}: "{region}" is not an AWS region. {suggest(region, [*likely, *real_regions()])}'
            )
