"""Where to read more about a test or a job: files of the run folder, or pages of the AWS console."""

import os
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from pytest_relgate._protocol.events import Job
from relgate.evidence import run_folder
from relgate.verdict.model import Result, Verdict

Link = tuple[str, str]  # A label and a URL.

_CONSOLES = {"cn-": "console.amazonaws.cn", "us-gov-": "console.amazonaws-us-gov.com"}
_JOB_FOLDER_DEPTH = 4  # local/jobs/REGION/NAME


def on_aws(job: Job) -> list[Link]:
    """Return the job's page in the AWS console, and its logs in CloudWatch if it has any."""
    if not job.is_billed or job.refused:
        return []
    region, name = quote(job.region, safe=""), quote(job.name, safe="")
    host = next(
        (host for prefix, host in _CONSOLES.items() if region.startswith(prefix)), "console.aws.amazon.com"
    )
    page, group = job.resource.console_page, job.resource.log_group
    console = ("Console", f"https://{host}/sagemaker/home?region={region}#/{page}/{name}")
    if not group:
        return [console]
    streams = "" if "{name}" in group else f";prefix={name}/;streamFilter=typeLogStreamPrefix"
    logs = f"#logStream:group={group.format(name=name)}{streams}"
    return [console, ("CloudWatch", f"https://{host}/cloudwatch/home?region={region}{logs}")]


class Links:
    """Links to files are relative to the page, and only to files that are there."""

    def __init__(self, verdict: Verdict, run_dir: Path, out: Path) -> None:
        self._real_aws = verdict.real_aws
        self._run_dir = run_dir.resolve()
        self._out = out.resolve()
        # CI artifacts may lie side by side, each with its own shards/ and local/.
        found = self._run_dir.glob(f"**/{run_folder.SHARDS}") if verdict.plan_hash else ()
        self._roots = sorted(path.parent for path in found)

    def of_run(self) -> list[Link]:
        return self._existing(run_folder.PLAN) + self._existing("local/server.log")

    def of_result(self, result: Result) -> list[Link]:
        shards = dict.fromkeys(tried.shard for tried in result.detail.tries if tried.shard)
        return [
            link
            for shard in shards
            for link in self._existing(f"{run_folder.SHARDS}/{shard}/{run_folder.LOG}")
        ]

    def of_job(self, job: Job) -> list[Link]:
        if "folder" not in job.ran:
            return on_aws(job) if self._real_aws else []
        # The folder was recorded on the machine that ran the job, which need not be this one.
        inside = PurePosixPath(*PurePosixPath(job.ran["folder"]).parts[-_JOB_FOLDER_DEPTH:])
        paths = (path for root in self._roots for path in sorted((root / inside).glob("*")))
        return [self._link(path) for path in paths if path.suffix in (".log", ".json")]

    def _existing(self, name: str) -> list[Link]:
        return [self._link(root / name) for root in self._roots if (root / name).is_file()][:1]

    def _link(self, path: Path) -> Link:
        return path.name, quote(os.fsencode(os.path.relpath(path, self._out)))
