"""Reading an earlier run's verdict.json, for a baseline or the history.

Only the fields that those need are decoded, which is several times as fast as decoding all of them.
"""

import shlex
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_relgate._protocol.metrics import Metrics
from relgate import files
from relgate.candidate import Candidate
from relgate.errors import GateError
from relgate.evidence import run_folder
from relgate.verdict.model import VERDICT_FORMAT, Decision, Outcome


class StoredTry(Struct, gc=False):
    outcome: Outcome
    seconds: float = 0
    waited: float = 0


class StoredDetail(Struct, frozen=True, gc=False):
    tries: tuple[StoredTry, ...] = ()
    excused: Outcome | None = None
    metrics: Metrics = {}
    machine: str = ""


class StoredResult(Struct, gc=False):
    suite: str
    env: str
    region: str
    test: str
    outcome: Outcome
    detail: StoredDetail = StoredDetail()


class StoredVerdict(Struct):
    format: int
    decision: Decision
    run_id: str
    plan_hash: str
    backend: str
    real_aws: bool
    scope: str
    candidate: Candidate
    counts: dict[str, int]
    results: list[StoredResult]
    metrics: msgspec.Raw = msgspec.Raw()  # A verdict from before there were metrics lacks this field.

    @property
    def where(self) -> str:
        return backend_label(self.backend, real_aws=self.real_aws)


_DECODER = msgspec.json.Decoder(StoredVerdict)


def backend_label(backend: str, *, real_aws: bool) -> str:
    """Return a name that tells AWS from whatever has stood in for it."""
    return "aws stand-in" if backend == "aws" and not real_aws else backend


def read(run_dir: Path) -> StoredVerdict:
    path = run_dir / run_folder.VERDICT
    try:
        verdict = _DECODER.decode(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read: {error}"
        remedy = f"Write it again with: relgate verdict {shlex.quote(files.shown(run_dir))}"
        raise GateError(f"{files.shown(path)} {cause}. {remedy}") from error
    if verdict.format > VERDICT_FORMAT:
        raise GateError(f"{files.shown(path)} is from a newer relgate. Upgrade relgate.")
    return verdict
