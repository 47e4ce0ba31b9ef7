"""Tests that the evidence shows which copy of a candidate wheel a job on the aws backend has imported."""

import pytest

from packages import wheel

CANDIDATE = '[candidate]\nwheels = ["dist/*.whl"]\nimportable = true'
TESTS = """
    import boto3, io, json, tarfile, tool, jobs

    def request(script, **files):
        wanted, archive = jobs.request(), io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for name, data in {"train.py": script.encode(), **files}.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        _, _, bucket, key = json.loads(wanted["HyperParameters"]["sagemaker_submit_directory"]).split("/")
        boto3.client("s3").put_object(Bucket=bucket, Key=key, Body=archive.getvalue())
        return wanted

    def shipped(path):
        return {path.name: path.read_bytes(), "requirements.txt": f"./{path.name}".encode()}

    def train(wanted):
        boto3.client("sagemaker").create_training_job(**wanted)
        job = jobs.wait(wanted["TrainingJobName"])
        assert job["TrainingJobStatus"] == "Completed", job["FailureReason"]

    def test_a(candidate_wheel):
        BODY
    """


@pytest.fixture
def run_with(repo, serve):
    def run(body):
        repo.create(TESTS.replace("BODY", body), regions="any", more=CANDIDATE)
        wheel(repo.root / "dist", "tool")
        serve()
        return repo.relgate("run", "--backend", "aws")

    return run


@pytest.mark.parametrize(
    "script",
    [
        "import tool",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import tool'], capture_output=True)",
    ],
    ids=["script", "child process"],
)
def test_a_job_that_is_sent_the_wheel_is_seen_to_import_it(run_with, script):
    run = run_with(f"train(request({script!r}, **shipped(candidate_wheel)))").expect("GO")
    assert [use["jobs"] for use in run.verdict["exercised"]] == [1]


def test_the_stand_in_gives_a_job_no_wheel_that_sagemaker_would_not(run_with):
    run_with("train(request('import tool'))").expect("NO-GO", "No module named 'tool'")


def test_a_job_that_imports_the_source_has_not_tested_the_wheel(run_with):
    run = run_with("train(request('import tool', **shipped(candidate_wheel), **{'tool.py': b'VALUE = 1'}))")
    run.expect("INCOMPLETE", "was shadowed", "/opt/ml/code/tool.py")


def test_a_job_that_is_sent_another_build_of_the_same_version_has_not_tested_the_wheel(run_with, tmp_path):
    other = str(wheel(tmp_path, "tool", "VALUE = 2"))
    run = run_with(f"train(request('import tool', **shipped(type(candidate_wheel)({other!r}))))")
    run.expect("INCOMPLETE", "was shadowed", "-packages/tool.py")


def test_verify_says_that_only_the_tests_imported_the_wheel(run_with, repo):
    run_with("train(request('pass'))").expect("GO")
    assert "No job of py39 imported tool-9.0" in repo.relgate("verify", repo.latest).output


def test_the_sitecustomize_of_the_jobs_own_source_still_runs(run_with):
    own = "**{'sitecustomize.py': b'import builtins; builtins.MINE = 1'}"
    run_with(f"train(request('import tool; MINE', **shipped(candidate_wheel), {own}))").expect("GO")
