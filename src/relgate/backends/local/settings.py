"""What the driver tells the server and the stand-in docker, through a file in the scratch folder."""

import dataclasses
import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pytest_relgate._protocol.runtime import RuntimeSource

ACCOUNT = "123456789012"
LOOPBACK = "127.0.0.1"
ANY_ENV = "*"  # in the place of an env: each job gets the one that fits it


@dataclass(frozen=True, kw_only=True)
class Settings:
    folder: Path  # what is kept
    scratch: Path  # what is removed
    port: int
    cores: int
    grace_seconds: float
    hosts: str  # the kind that was asked for, or "" for the best that works
    runtimes: dict[str, RuntimeSource]
    images: dict[str, str]  # the digest of each image that is to run for real, by the URI that jobs ask for
    keys: dict[str, str]  # the access key id of each env, and of ANY_ENV
    secret: str
    traits: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    faults: list[dict[str, object]] = dataclasses.field(default_factory=list)

    @property
    def endpoint(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    @property
    def pulse(self) -> Path:
        """A file that stays locked for as long as the backend lives."""
        return self.scratch / "pulse"

    def aws_variables(self, env: str) -> dict[str, str]:
        """The variables that keep an AWS client on this backend, as the given env."""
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

    def save(self) -> None:
        (self.scratch / "settings.json").write_text(json.dumps(dataclasses.asdict(self), default=str))

    @classmethod
    def load(cls, scratch: Path) -> Self:
        fields = json.loads((scratch / "settings.json").read_text())
        runtimes = {env: RuntimeSource.from_dict(source) for env, source in fields["runtimes"].items()}
        return cls(**fields | {"folder": Path(fields["folder"]), "scratch": scratch, "runtimes": runtimes})

    def new_job_folder(self, region: str, name: str) -> Path:
        """Make the folder that is kept of a job. A name that was used before gets a number."""
        folder, number = self.folder / "jobs" / region / name, 1
        while True:
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                number += 1
                folder = folder.with_name(f"{name}.{number}")
            else:
                return folder


def remove_scratch(folder: Path) -> None:
    """Remove a folder, also where a job has left read-only folders in it."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
