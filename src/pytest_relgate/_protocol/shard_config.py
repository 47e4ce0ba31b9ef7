"""settings.json: what the driver tells one pytest of a shard."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Dict, List

from pytest_relgate._process.unpatched import read_from, real
from pytest_relgate._protocol import needs, variables
from pytest_relgate._protocol.events import CollectedTest
from pytest_relgate._protocol.needs import Capabilities
from pytest_relgate._protocol.runtime import RuntimeSource

NO_REGION = ""
SETTINGS = "settings.json"  # It lies beside the journal.
FORMAT = 2  # A file of format 1 has no `format`.

Planned = Dict[str, List[str]]  # The regions of each test, which are none if it is not to run.


def starts(planned: Planned, *, failover: bool) -> list[tuple[str, str]]:
    """Return each run of a test, with the region that it starts in."""
    return [
        (test, region) for test, regions in planned.items() for region in regions[: 1 if failover else None]
    ]


@dataclass(frozen=True)
class ImageUris:
    """A candidate image in one region. Tests get the name, since the SDK cannot name a job after a digest."""

    named: str
    pinned: str


@dataclass(frozen=True)
class WorkerSpec:
    """The region and the candidate image that a worker process serves for its whole life."""

    region: str
    image: ImageUris | None = None

    def environment(self) -> dict[str, str]:
        region = {"AWS_DEFAULT_REGION": self.region, "AWS_REGION": self.region} if self.region else {}
        image = {variables.TEST_IMAGE_URI: self.image.named} if self.image else {}
        return {**region, **image, variables.IMAGE: self.image.pinned if self.image else ""}


@dataclass(frozen=True)
class JobPolicy:
    """What gate.toml asks of every job. The VPCs, keys and quotas are by region."""

    tags: dict[str, str] = field(default_factory=dict)
    vpc: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    kms_keys: dict[str, str] = field(default_factory=dict)
    allow: list[str] = field(default_factory=list)
    strip_debugger: bool = False
    cap_tuning_jobs: bool = False  # Whether a tuning job gets a time limit, besides those of its trials.
    quotas: dict[str, dict[str, int]] = field(default_factory=dict)
    # This CI job's share of each quota, if other CI jobs run at the same time.
    quota_shares: dict[str, dict[str, int]] = field(default_factory=dict)
    # The seconds to wait for others' jobs to free the account's quota, and those of the first back-off.
    # The defaults suit an endpoint on this machine.
    quota_wait: float = 5
    backoff: float = 0.3
    capacity_wait: float | None = None  # The value in gate.toml, if it has one.
    slot_wait: float = 7200  # How long a job that is first in line waits for the run's own jobs to end.
    prices: dict[str, float] = field(default_factory=dict)
    budget_dollars: float | None = None
    budget_hours: float | None = None

    def allowed_pending(self, time_limit: float) -> float:
        """Return for how long the job of a test with this time limit may wait for instances."""
        return max(time_limit, self.quota_wait) if self.capacity_wait is None else self.capacity_wait


@dataclass(frozen=True)
class ShardConfig:
    run_id: str
    shard: str
    suite: str
    backend: str
    journal: str
    # What each region offers, in the order of failover. A suite with no region has NO_REGION alone.
    regions: dict[str, Capabilities]
    # Whether a test runs only in the first of its regions. The others are for the driver to fail over to.
    failover: bool = False
    # The regions of each test that the driver knows, which are none if it is not to run.
    planned: Planned = field(default_factory=dict)
    # One for each xdist worker. With none, pytest stays in one process, to collect or to debug.
    worker_specs: list[WorkerSpec] = field(default_factory=list)
    # Whether every test that applies in these regions is to run, so that a check of the whole suite can pass.
    whole_suite: bool = False
    # False once a run of the whole suite has checked pytest-cov's threshold, which a subset would miss.
    check_coverage: bool = True
    loopback_only: bool = False  # Whether a test may reach only this machine.
    select: str = ""
    keyword: str = ""
    markexpr: str = ""
    policy: JobPolicy = field(default_factory=JobPolicy)
    time_limit: float = 3600
    durations: dict[str, float] = field(default_factory=dict)
    # What the fixtures of these names give.
    values: dict[str, str] = field(default_factory=dict)
    # The candidate image by test, then by region. The test "" stands for all others.
    images: dict[str, dict[str, ImageUris]] = field(default_factory=dict)
    # By region, the variables that AWS's own suites read. A worker's candidate image replaces the image.
    aws_suite_variables: dict[str, dict[str, str]] = field(default_factory=dict)
    wheels: list[str] = field(default_factory=list)  # The paths of the env's candidate wheels.
    # Whether the driver adds the import recorder to the source of each job that runs an image.
    record_job_imports: bool = False
    runtime: RuntimeSource = field(default_factory=RuntimeSource)
    cache_dir: str = ""  # In place of the suite's own, whose `--lf` could leave tests out.
    root: str = ""  # The project's folder.
    # All shards of a run share `workers` slots in the folder `shared`.
    workers: int = 1
    shared: str = ""
    # The driver holds a lock on this file for as long as it lives.
    driver_lock: str = ""

    @property
    def first_region(self) -> str:
        return next(iter(self.regions))

    def spec_of(self, test: str, region: str) -> WorkerSpec:
        """Return what kind of worker can run the test in that region."""
        return WorkerSpec(region, self.images.get(test, self.images.get("", {})).get(region))

    def applies(self, test: CollectedTest, region: str) -> bool:
        return test.is_selected(self.select) and not needs.why_not(test.needs, self.regions[region])

    def regions_of(self, test: CollectedTest) -> list[str]:
        """Return the regions in which the test is to run now. One that no inventory lists runs too."""
        regions = self.planned.get(test.test)
        if regions is None:
            regions = [region for region in self.regions if self.applies(test, region)]
        return regions[:1] if self.failover else regions

    def save(self, path: Path) -> None:
        path.write_text(real.to_json({"format": FORMAT, **dataclasses.asdict(self)}), encoding="utf-8")

    @classmethod
    def load(cls, path: Path | str) -> ShardConfig:
        fields = real.from_json(read_from(str(path)).decode())
        version = fields.pop("format", 1)
        if version > FORMAT:
            raise ValueError(f"{path} is from a newer relgate. Upgrade relgate.")
        if version == 1:  # The workers did their own retries.
            del fields["retries"], fields["policy"]["rounds"]
            fields["regions"], fields["driver_lock"] = fields.pop("facts"), fields.pop("lifeline")
        fields["regions"] = {name: Capabilities(**offered) for name, offered in fields["regions"].items()}
        fields["runtime"] = RuntimeSource.from_dict(fields["runtime"])
        fields["policy"].pop("quota_sharers", None)  # Earlier drivers wrote it. Only a running shard used it.
        fields["policy"] = JobPolicy(**fields["policy"])
        fields["worker_specs"] = [
            WorkerSpec(spec["region"], spec["image"] and ImageUris(**spec["image"]))
            for spec in fields.get("worker_specs", [])
        ]
        for by_region in fields["images"].values():
            by_region.update({region: ImageUris(**uris) for region, uris in by_region.items()})
        return cls(**fields)
