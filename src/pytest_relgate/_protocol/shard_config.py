"""What the driver tells one shard, through a JSON file."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from pytest_relgate._protocol.needs import Facts
from pytest_relgate._protocol.runtime import RuntimeSource

SETTINGS_VARIABLE = "RELGATE_SETTINGS"
NO_REGION = ""
FORMAT = 2  # A file of format 1 has no `format`.


@dataclass(frozen=True)
class ImageUris:
    """A candidate image in one region. Tests get the name, since the SDK cannot name a job after a digest."""

    named: str
    pinned: str


@dataclass(frozen=True)
class JobPolicy:
    """What gate.toml asks of every job. The VPCs, keys and quotas are by region."""

    tags: dict[str, str] = field(default_factory=dict)
    vpc: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    kms_keys: dict[str, str] = field(default_factory=dict)
    allow: list[str] = field(default_factory=list)
    strip_debugger: bool = False
    quotas: dict[str, dict[str, int]] = field(default_factory=dict)
    quota_sharers: int = 1  # the CI jobs that run at once, each with an equal share
    quota_wait: float = 0
    rounds: int = 0  # how often a test that met passing trouble tries its regions again
    backoff: float = 0
    prices: dict[str, float] = field(default_factory=dict)
    budget_dollars: float | None = None
    budget_hours: float | None = None


@dataclass(frozen=True)
class ShardConfig:
    run_id: str
    shard: str
    suite: str
    backend: str
    journal: str
    # What each region offers, in the order of failover; a suite with no region has NO_REGION alone.
    facts: dict[str, Facts]
    failover: bool = False
    # The regions in which each test that the plan knows is still to run. Other tests run in all.
    planned: dict[str, list[str]] = field(default_factory=dict)
    select: str = ""
    keyword: str = ""
    markexpr: str = ""
    retries: int = 0
    policy: JobPolicy = field(default_factory=JobPolicy)
    time_limit: float = 3600
    durations: dict[str, float] = field(default_factory=dict)
    # What the fixtures of these names give.
    values: dict[str, str] = field(default_factory=dict)
    # The candidate image by test, then by region; the test "" stands for all others.
    images: dict[str, dict[str, ImageUris]] = field(default_factory=dict)
    runtime: RuntimeSource = field(default_factory=RuntimeSource)
    root: str = ""  # of the project
    # All shards of a run share `workers` slots in the folder `shared`.
    workers: int = 1
    shared: str = ""
    # The driver holds a lock on this file for as long as it lives.
    lifeline: str = ""

    def image(self, test: str, region: str) -> ImageUris | None:
        return self.images.get(test, self.images.get("", {})).get(region)

    def save(self, path: Path) -> None:
        path.write_text(
            json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=1), encoding="utf-8"
        )

    @classmethod
    def load(cls, path: Path) -> ShardConfig:
        fields = json.loads(path.read_text(encoding="utf-8"))
        if fields.pop("format", 1) > FORMAT:
            raise ValueError(f"{path} is from a newer relgate. Upgrade relgate.")
        fields["facts"] = {region: Facts(**facts) for region, facts in fields["facts"].items()}
        fields["runtime"] = RuntimeSource.from_dict(fields["runtime"])
        fields["policy"] = JobPolicy(**fields["policy"])
        for uris in fields["images"].values():
            uris.update({region: ImageUris(**each) for region, each in uris.items()})
        return cls(**fields)
