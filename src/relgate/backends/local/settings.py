"""The settings that the driver passes to the server and to the stand-in docker, through a file."""

import dataclasses
import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self

from pytest_relgate._protocol.resources import Json
from pytest_relgate._protocol.runtime import RuntimeSource

ACCOUNT = "123456789012"
ROLE = "SageMakerRole"
CALLER_ROLE = "ReleaseGate"  # The caller is this role while policies are enforced.
LOOPBACK = "127.0.0.1"
ANY_ENV = "*"  # Given instead of an env's name, this lets the backend choose an env for each job.


class HostKind(StrEnum):
    """The values of RELGATE_HOSTS."""

    NAMESPACES = "namespaces"
    PROCESSES = "processes"


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    folder: Path  # This folder outlives the backend. It holds the logs.
    scratch: Path  # This folder is removed when the backend stops.
    port: int
    cores: int
    grace_seconds: float
    host_kind: HostKind | None  # None asks for the best kind that works.
    runtimes: dict[str, RuntimeSource]
    images: dict[str, str]  # This maps the URI of each image that really runs to its digest.
    keys: dict[str, str]  # This maps each env, and ANY_ENV, to its access key id.
    secret: str
    traits: dict[str, list[str]]
    faults: list[dict[str, object]]
    hidden: list[str] = dataclasses.field(default_factory=list)
    s3_sources: dict[str, str] = dataclasses.field(default_factory=dict)  # The path for each S3 URI.
    files: dict[str, str] = dataclasses.field(default_factory=dict)  # The source for each path on a host.
    serve_commands: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # The keys are envs.
    home_region: str = "us-east-1"  # The buckets of `s3_sources` are created there.
    job_keys: dict[str, str] = dataclasses.field(default_factory=dict)  # The execution role's, for each env.
    # The statements of the policies that are enforced. With None, that principal may do everything.
    caller_policy: list[Json] | None = None
    role_policy: list[Json] | None = None
    log_name: str = "server.log"

    @property
    def endpoint(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    @property
    def server_lock(self) -> Path:
        """Return the file that stays locked for as long as the server runs."""
        return self.scratch / "server.lock"

    @property
    def server_log(self) -> Path:
        return self.folder / self.log_name

    def aws_variables(self, env: str) -> dict[str, str]:
        """Return the variables that make an AWS client call only this backend, with the env's key."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.keys[env],
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "SAGEMAKER_SUPPRESS_V2_WARNING": "1",
        }

    def job_variables(self, env: str) -> dict[str, str]:
        """Return those variables for a job, which calls the backend as the execution role."""
        return self.aws_variables(env) | {"AWS_ACCESS_KEY_ID": self.job_keys.get(env, self.keys[env])}

    def save(self) -> None:
        (self.scratch / "settings.json").write_text(json.dumps(dataclasses.asdict(self), default=str))

    @classmethod
    def load(cls, scratch: Path) -> Self:
        """Read the settings that `save` wrote to the scratch folder."""
        fields = json.loads((scratch / "settings.json").read_text())
        fields["folder"], fields["scratch"] = Path(fields["folder"]), scratch
        fields["host_kind"] = fields["host_kind"] and HostKind(fields["host_kind"])
        fields["runtimes"] = {env: RuntimeSource.from_dict(data) for env, data in fields["runtimes"].items()}
        return cls(**fields)

    def new_job_folder(self, region: str, name: str) -> Path:
        """Create the folder for a job's logs. A name that was used before gets a number."""
        folder, number = self.folder / "jobs" / region / name, 1
        while True:
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
                return folder
            number += 1
            folder = folder.with_name(f"{name}.{number}")


def remove_scratch(folder: Path) -> None:
    """Remove a folder, even if a job has left read-only folders in it."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for name in names:
            if not Path(parent, name).is_symlink():
                with suppress(OSError):
                    Path(parent, name).chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
