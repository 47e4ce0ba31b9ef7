"""One call of a SageMaker operation, as its handler sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from relgate.backends.local.wire import Json


@dataclass(frozen=True, kw_only=True)
class Call:
    request: Json  # it has the shape that the service's model demands
    region: str
    env: str
    reply_headers: dict[str, str] = field(default_factory=dict)


Handler = Callable[[Call], Json]
