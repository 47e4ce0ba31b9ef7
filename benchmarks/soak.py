"""Runs 200 short jobs in four regions against `relgate serve`, with random faults and worker kills.

The arguments are the seeds, by default 1 to 10. The exit code is 1 if a run breaks a promise of the gate. The
folder of such a run is kept in reports/soak.
"""

import contextlib
import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import boto3
from many_jobs import REGIONS, peak_concurrency
from measuring import RELGATE, ROOT, gate, results

from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from relgate.backends.local.faults import FaultKind

QUOTA, WORKERS = 2, 8  # Spot jobs have a quota of their own, which is as large.
MEAN_SECONDS_BETWEEN_KILLS = 15
MAX_RESUMES = 5
HUNG_SECONDS = 1200
# A killed worker and a job that was stopped from outside are failures, so the suite has retries.
SETTINGS = f"""
retries = 5
time_limit = 120
[quotas]
"ml.c5.xlarge" = {QUOTA}
"spot:ml.c5.xlarge" = {QUOTA}
[aws]
capacity_wait = 8
"""
TESTS = """
import time, uuid
import boto3, pytest

@pytest.fixture(scope="session")
def client():
    return boto3.client("sagemaker")

@pytest.mark.parametrize("number", range(50))
def test_job(number, client, region):
    is_spot = number % 5 == 0
    name = ("spot-" if is_spot else "") + (f"fixed-{number}" if number % 2 else uuid.uuid4().hex)
    client.create_training_job(
        TrainingJobName=name,
        RoleArn="arn:aws:iam::123456789012:role/SageMakerRole",
        AlgorithmSpecification={
            "TrainingImage": f"123456789012.dkr.ecr.{region}.amazonaws.com/light:1",
            "TrainingInputMode": "File",
            "ContainerEntrypoint": ["sleep", "0.3"],
        },
        OutputDataConfig={"S3OutputPath": "s3://unused/out"},
        DebugHookConfig={"S3OutputPath": "s3://unused/debug"},
        ResourceConfig={"InstanceType": "ml.c5.xlarge", "InstanceCount": 1, "VolumeSizeInGB": 1},
        EnableManagedSpotTraining=is_spot,
        StoppingCondition={"MaxRuntimeInSeconds": 600, "MaxWaitTimeInSeconds": 900} if is_spot else {},
    )
    while (job := client.describe_training_job(TrainingJobName=name))["TrainingJobStatus"] == "InProgress":
        time.sleep(0.2)
    assert job["TrainingJobStatus"] == "Completed"
"""
# This records each pass as pytest's own controller hears of it, apart from anything that the gate writes.
CONFTEST = """
import os

passed = set()

def pytest_runtest_logreport(report):
    if hasattr(report, "node") and report.passed:
        key = report.nodeid, report.node.gateway.id
        if report.when == "call":
            passed.add(key)
        elif report.when == "teardown" and key in passed:
            with open(os.environ["PASSES"], "a") as log:
                log.write(f"{report.nodeid} {dict(report.user_properties)['where']}\\n")

def pytest_runtest_setup(item):
    item.user_properties.append(("where", f"{os.environ['AWS_REGION']} {os.getpid()}"))
"""


def random_faults(chance: random.Random) -> Iterator[str]:
    """Yield two faults of each kind, and quotas that let an excess show."""
    yield f"quota,type=ml.c5.xlarge,limit={QUOTA + 1}"
    yield f"quota,type=spot:ml.c5.xlarge,limit={QUOTA + 1}"
    others = FaultKind.QUOTA, FaultKind.SPOT_INTERRUPTION
    kinds = [kind.value for kind in FaultKind if kind not in others]
    for kind in [*kinds, "internal-error,http=500", "pending,seconds=3"] * 2:
        hits_calls = kind.endswith(("throttling", "credentials", "http=500"))
        after, times = chance.randrange(200 if hits_calls else 45), chance.randint(1, 8 if hits_calls else 2)
        yield f"{kind},region={chance.choice(REGIONS)},after={after},times={times}"
    for region in chance.sample(REGIONS, 2):
        after, times = chance.randrange(8), chance.randint(1, 2)
        yield f"spot-interruption,seconds=0.1,region={region},after={after},times={times}"


@contextlib.contextmanager
def serving(root: Path, faults: list[str]) -> Iterator[dict[str, str]]:
    """Run `relgate serve`, and yield its AWS variables."""
    command = [*RELGATE, "serve", *(word for fault in faults for word in ("--fault", fault))]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            lines = [shlex.split(line)[1] for line in server.stdout if line.startswith("export AWS_")]
            variables = dict(line.split("=", 1) for line in lines)
            if "AWS_ENDPOINT_URL" not in variables:  # Without it, the run would call the real AWS.
                sys.exit("relgate serve did not start. Its error is above.")
            yield variables
        finally:
            server.terminate()


def run_and_kill(
    root: Path, variables: dict[str, str], chance: random.Random, *options: str
) -> tuple[str, set[int]]:
    """Run the release while killing its workers. Return the decision, and the ids of the killed processes."""
    command = [*RELGATE, "run", "--backend", "aws", "--workers", str(WORKERS), *options]
    killed, started = set[int](), time.monotonic()
    with subprocess.Popen(command, cwd=root, env=os.environ | variables, stdout=subprocess.DEVNULL) as run:
        while time.monotonic() - started < HUNG_SECONDS:
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.wait(chance.expovariate(1 / MEAN_SECONDS_BETWEEN_KILLS))
                return json.loads((root / "reports/latest/verdict.json").read_text())["decision"], killed
            if busy := busy_workers(root):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(victim := chance.choice(busy), signal.SIGKILL)
                    killed.add(victim)
        run.terminate()
    return "HUNG", killed


def busy_workers(root: Path) -> list[int]:
    """Return the ids of the workers that are in a test. A kill between tests would fail the whole session."""
    histories = [
        History(Journal(path)).refresh() for path in root.glob("reports/latest/shards/*/journal.jsonl")
    ]
    workers = [worker for history in histories if not history.finished for worker in history.workers.values()]
    running = [worker.running.started for worker in workers if worker.running and not worker.exited]
    return sorted(started.pid for started in running if started.test)


def job_spans(variables: dict[str, str], region: str, *, spot: bool) -> list[list[float]]:
    """Return when each job of one quota was created and when it ended. One that is running never ends."""
    keys = variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"]
    client = boto3.Session(*keys, region_name=region).client(
        "sagemaker", endpoint_url=variables["AWS_ENDPOINT_URL"]
    )
    for _ in range(100):
        with contextlib.suppress(client.exceptions.ClientError):  # A fault that the run did not use up.
            pages = list(client.get_paginator("list_training_jobs").paginate(MaxResults=100))
            break
    spans = []
    jobs = (job for page in pages for job in page["TrainingJobSummaries"])
    for job in (job for job in jobs if job["TrainingJobName"].startswith("spot-") == spot):
        is_running = job["TrainingJobStatus"] in ("InProgress", "Stopping")
        created = job["CreationTime"].timestamp()
        spans.append([created, created, float("inf") if is_running else job["LastModifiedTime"].timestamp()])
    return spans


def lost_passes(root: Path, log: Path, killed: set[int]) -> int:
    """Count the passes that pytest saw and the verdict lacks. A killed worker's do not count."""
    heard = {
        (test, region)
        for test, region, pid in map(str.split, log.read_text().splitlines())
        if int(pid) not in killed
    }
    counted = {
        (result["test"], result["region"])
        for result in results(root)
        if any(tried["outcome"] == "passed" for tried in result["detail"].get("tries", []))
    }
    return len(heard - counted)


def soak(root: Path, seed: int) -> bool:
    """Print one seed's figures, and return whether the gate kept its promises."""
    chance, log, started = random.Random(seed), root / "reports" / f"passes-{seed}", time.monotonic()
    log.write_text("")
    decisions: list[str] = []
    killed: set[int] = set()
    running = lost = 0
    with serving(root, list(random_faults(chance))) as variables:
        while not decisions or (decisions[-1] == "INCOMPLETE" and len(decisions) <= MAX_RESUMES):
            options = ["--resume"] if decisions else []
            decision, victims = run_and_kill(root, variables | {"PASSES": str(log)}, chance, *options)
            decisions.append(decision)
            killed |= victims
            spans = [job_spans(variables, region, spot=spot) for region in REGIONS for spot in (False, True)]
            running += sum(end == float("inf") for of_quota in spans for _, _, end in of_quota)
            lost += lost_passes(root, log, killed)
    peak = max(map(peak_concurrency, spans))
    print(
        f"seed {seed}: {', then '.join(decisions)}; {sum(map(len, spans))} jobs; {len(killed)} kills; "
        f"at most {peak} at once, of a quota of {QUOTA}; {running} left running; {lost} passes lost; "
        f"{time.monotonic() - started:.0f} s",
        flush=True,
    )
    if decisions[-1] == "GO" and peak <= QUOTA and not running and not lost:
        return True
    run_dir = (root / "reports/latest").resolve()
    print(*json.loads((run_dir / "verdict.json").read_text())["reasons"], sep="\n")
    print(f"Its folder is kept as {shutil.copytree(run_dir, ROOT / 'reports/soak' / run_dir.name)}.")
    return False


def main() -> None:
    with gate(TESTS, SETTINGS, REGIONS) as root:
        (root / "suites/bench/conftest.py").write_text(CONFTEST)
        kept = [soak(root, seed) for seed in list(map(int, sys.argv[1:])) or range(1, 11)]
    sys.exit(not all(kept))


if __name__ == "__main__":
    main()
