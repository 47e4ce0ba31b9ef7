"""Creates small gate projects in temporary folders, and runs the real command line on them."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

from serving import SERVE

ROOT = Path(__file__).resolve().parent.parent
LIGHT_ENVS = {"py39": ROOT / "src/relgate/starter/envs/py39", "py38": ROOT / "tests/envs/py38"}
ENVS_DIR = os.environ.get("RELGATE_ENVS_DIR") or str(ROOT / ".nox" / "test-envs")

MODULE = "suites/demo/test_demo.py"
GATE = """
regions = ["us-west-2", "us-east-1"]

[envs.py39]
python = "3.9"

[envs.py38]
python = "3.8"
"""

# The module `jobs` of every project. It starts real jobs through boto3, which imports faster than the SDK.
JOBS = """
import io, json, tarfile, time, uuid
import boto3

def request(script="", region=None, image=None, **changes):
    region = region or boto3.Session().region_name
    name, bucket, s3 = "job-" + uuid.uuid4().hex[:12], "code-" + region, boto3.client("s3", region)
    if bucket not in [existing["Name"] for existing in s3.list_buckets()["Buckets"]]:
        where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        try:
            s3.create_bucket(Bucket=bucket, **where)
        except s3.exceptions.BucketAlreadyOwnedByYou:
            pass
    archive, entry = io.BytesIO(), tarfile.TarInfo("train.py")
    entry.size = len(script.encode())
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(entry, io.BytesIO(script.encode()))
    s3.put_object(Bucket=bucket, Key=name + ".tar.gz", Body=archive.getvalue())
    code = {"sagemaker_program": "train.py", "sagemaker_submit_directory": f"s3://{bucket}/{name}.tar.gz"}
    return {
        "TrainingJobName": name,
        "RoleArn": "arn:aws:iam::123456789012:role/SageMakerRole",
        "AlgorithmSpecification": {
            "TrainingImage": image or f"123456789012.dkr.ecr.{region}.amazonaws.com/light:1",
            "TrainingInputMode": "File",
        },
        "HyperParameters": {key: json.dumps(value) for key, value in code.items()},
        "OutputDataConfig": {"S3OutputPath": f"s3://{bucket}/out"},
        "ResourceConfig": {"InstanceType": "ml.c5.xlarge", "InstanceCount": 1, "VolumeSizeInGB": 1},
        "StoppingCondition": {"MaxRuntimeInSeconds": 86400},
        **changes,
    }

def start(script="", region=None, **changes):
    wanted = request(script, region, **changes)
    boto3.client("sagemaker", region).create_training_job(**wanted)
    return wanted["TrainingJobName"]

def start_tuning(script, regex, trials):
    # Returns a function that describes the tuning job.
    client, trial = boto3.client("sagemaker"), request(script)
    name = {"HyperParameterTuningJobName": trial.pop("TrainingJobName")}
    trial["StaticHyperParameters"] = trial.pop("HyperParameters")
    trial["AlgorithmSpecification"]["MetricDefinitions"] = [{"Name": "score", "Regex": regex}]
    config = {
        "Strategy": "Random",
        "HyperParameterTuningJobObjective": {"Type": "Maximize", "MetricName": "score"},
        "ResourceLimits": {"MaxNumberOfTrainingJobs": trials, "MaxParallelTrainingJobs": trials},
        "ParameterRanges": {"IntegerParameterRanges": [{"Name": "n", "MinValue": "1", "MaxValue": "9"}]},
    }
    client.create_hyper_parameter_tuning_job(
        **name, HyperParameterTuningJobConfig=config, TrainingJobDefinition=trial
    )
    return lambda: client.describe_hyper_parameter_tuning_job(**name)

def wait(name, region=None, until=("Completed", "Failed", "Stopped")):
    client = boto3.client("sagemaker", region)
    while True:
        job = client.describe_training_job(TrainingJobName=name)
        if job["TrainingJobStatus"] in until or job["SecondaryStatus"] in until:
            return job
        time.sleep(0.1)
"""


@dataclass
class Run:
    """The exit code, output and verdict.json of a finished command."""

    code: int
    output: str
    verdict: dict

    @property
    def decision(self):
        return self.verdict.get("decision")

    @property
    def reasons(self):
        return " ".join(self.verdict["reasons"])

    @property
    def next_command(self):
        """The command on the last line that the terminal shows."""
        return self.output.rpartition("Next: ")[2].partition("\n")[0]

    def results(self, name):
        return [result for result in self.verdict["results"] if result["test"].endswith(name)]

    def outcomes(self):
        """Return each test's outcome by its name, or a list if its regions or envs differ in outcome."""
        found = {}
        for result in self.verdict["results"]:
            found.setdefault(result["test"].rpartition("::")[2], []).append(result["outcome"])
        return {
            name: outcomes[0] if len(set(outcomes)) == 1 else outcomes for name, outcomes in found.items()
        }

    def expect(self, decision, *fragments):
        """Assert the decision and its exit code, and that the reasons contain every fragment."""
        assert (self.decision, self.code) == (decision, {"NO-GO": 1, "INCOMPLETE": 3}.get(decision, 0)), (
            self.output
        )
        for fragment in fragments:
            assert fragment in self.reasons, self.output
        return self

    def refused(self, *fragments):
        """Assert that the command exited with a usage error whose message contains every fragment."""
        assert self.code == 2, self.output
        assert "Traceback" not in self.output
        for fragment in fragments:
            assert fragment in self.output
        return self


class Repo:
    def __init__(self, root):
        self.root = Path(root)
        self.variables = {}

    def create(
        self,
        tests="def test_one(): pass",
        *,
        suite="",
        regions="none",
        env="py39",
        top="",
        more="",
        listed=True,
        gate=GATE,
    ):
        """Write a project with one suite, `demo`, and with its inventory unless `listed` is false.

        In gate.toml, `top` goes at the start, `suite` into the suite's table, and `more` after that table.
        """
        for name, folder in LIGHT_ENVS.items():
            shutil.copytree(folder, self.root / "envs" / name)
        table = f'[suites.demo]\nenvs = ["{env}"]\nregions = "{regions}"'
        self.write("gate.toml", "\n".join(map(textwrap.dedent, (top, gate, table, suite, more))))
        self.write("noxfile.py", "from relgate import sessions\n\nsessions.register(__file__)\n")
        self.write("suites/demo/jobs.py", JOBS)
        self.write(MODULE, tests)
        if listed and ("," in env or re.search(r"mark\.|class |_type", tests)):
            return self.take_inventory()
        if listed:  # Plain test functions can be listed without starting pytest.
            names = re.findall(r"def (test_\w+)", tests)
            self.write(
                "suites/demo/inventory.txt", "\n".join([f"[{env}]", *(f"{MODULE}::{name}" for name in names)])
            )
        return self

    def create_serving(self, tests, *, more="", **options):
        """Write a project whose tests can import `serving`, and may start endpoints and every kind of job."""
        self.write("suites/demo/serving.py", (ROOT / "tests/serving.py").read_text())
        gate = GATE.replace("python =", f"serve = {json.dumps(SERVE)}\npython =")
        more = f'[aws]\nallow = ["endpoint", "processing", "transform"]\n{more}'
        return self.create(tests, **{"regions": "any", **options}, more=more, gate=gate)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def take_inventory(self):
        done = self.relgate("inventory")
        assert done.code == 0, done.output
        return self

    def commit(self):
        if not (self.root / ".gitignore").exists():
            self.write(".gitignore", "reports/\n")
        for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Save"]):
            self.git(*arguments)
        return self

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.root, text=True).strip()

    def copy(self, root):
        shutil.copytree(self.root, root, symlinks=True)
        return Repo(root)

    @property
    def latest(self):
        return self.root / "reports" / "latest"

    def shards(self):
        return sorted((self.latest / "shards").iterdir())

    def start(self, *arguments, module="relgate", under=(), stdin=None):
        return self.start_program(*under, sys.executable, "-m", module, *arguments, stdin=stdin)

    def start_program(self, *command, stdin=None):
        """Start the command in a new process group, as a shell would, and return the process."""
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "GITHUB_"))
        }
        overrides = {
            "RELGATE_ENVS_DIR": ENVS_DIR,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "UV_PYTHON_DOWNLOADS": "never",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.root,
            env=inherited | overrides | self.variables,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def finish(self, process, folder=None):
        try:
            output, _ = process.communicate(timeout=900)
        finally:
            process.kill()
        verdict = {}
        with contextlib.suppress(FileNotFoundError):
            verdict = json.loads((self.root / (folder or self.latest) / "verdict.json").read_text())
        return Run(process.returncode, output, verdict)

    def relgate(self, *arguments, folder=None):
        return self.finish(self.start(*arguments), folder)

    def paste(self, command):
        return self.finish(self.start_program("sh", "-c", command))

    def nox(self, *arguments):
        return self.finish(self.start(*arguments, module="nox"))


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {seconds} s."
        time.sleep(0.05)
    return found
