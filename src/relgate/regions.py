"""The names of AWS's regions."""

import functools
import importlib.util
import json
from collections.abc import Iterable
from pathlib import Path

from relgate.errors import check_choice


@functools.cache
def real_regions() -> list[str]:
    """Return the regions in botocore's data, without the cost of importing botocore."""
    spec = importlib.util.find_spec("botocore")
    assert spec and spec.origin
    data = Path(spec.origin).parent / "data" / "partitions.json"
    partitions = json.loads(data.read_bytes())["partitions"]
    return [name for partition in partitions for name in partition["regions"] if not name.endswith("-global")]


def check(regions: Iterable[str], place: str, *, likely: Iterable[str] = ()) -> None:
    """Refuse a name that is not a region. Among equally near ones, a region in `likely` is suggested."""
    for region in regions:
        check_choice(region, [*likely, *real_regions()], f'{place}: "{region}" is not an AWS region.')
