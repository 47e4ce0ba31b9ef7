"""What the command line asks for."""

from dataclasses import dataclass, field
from pathlib import Path

from relgate.plan.model import Options, Selection


@dataclass(frozen=True, kw_only=True)
class Request:
    scope: str
    options: Options = field(default_factory=Options)
    backend_given: bool = False
    selection: Selection = field(default_factory=Selection)
    workers: int | None = None
    resume: bool = False
    plan_file: Path | None = None
    faults: tuple[str, ...] = ()
    faults_file: Path | None = None
