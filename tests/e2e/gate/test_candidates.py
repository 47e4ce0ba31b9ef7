"""Tests candidate wheels, suites that were not written for the gate, and the starter project."""

import hashlib
import json

import pytest

from harness import Repo
from packages import slim, wheel
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal


def test_each_wheel_is_installed_in_its_venv_and_only_for_that_run(repo, tmp_path):
    tests = """
        def test_sdk():
            import sagemaker
            assert sagemaker.VALUE == 1
        def test_runtime(run_in_runtime):
            run_in_runtime(["-c", "import iniconfig; assert iniconfig.VALUE == 1"]).succeeded()
        """
    sdk, library = wheel(tmp_path, "sagemaker"), wheel(tmp_path, "iniconfig")
    given = ("--sdk", sdk, "--wheel", f"py39={library}")
    run = slim(repo, tests, tmp_path).commit().relgate("run", *given).expect("GO")
    hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in (sdk, library)]
    assert [entry["sha256"] for entry in run.verdict["candidate"]["wheels"]] == hashes
    assert (
        repo.relgate("verify", repo.latest, "--backend", "local", "--wheel", sdk, "--wheel", library).code
        == 0
    )

    wheel(tmp_path, "sagemaker", "VALUE = 2")
    assert repo.relgate("verify", repo.latest, "--backend", "local", "--wheel", sdk).code == 1
    repo.relgate("run", "--resume").refused("the wheel sagemaker-9.0-py3-none-any.whl was changed")
    assert repo.relgate("run", *given).outcomes() == {"test_sdk": "failed", "test_runtime": "passed"}
    assert repo.relgate("run").outcomes() == {"test_sdk": "failed", "test_runtime": "failed"}


def test_a_candidate_sdk_may_change_its_dependencies_but_not_the_envs_direct_pins(repo, tmp_path):
    slim(repo, "def test_a(): import sagemaker", tmp_path)
    run = repo.relgate("run", "--sdk", wheel(tmp_path, "sagemaker", "", "Requires-Dist: iniconfig==2.0.0"))
    assert "py39 used iniconfig 2.0.0 in place of its locked" in run.expect("GO").output
    repo.relgate("run", "--sdk", wheel(tmp_path, "sagemaker", "", "Requires-Dist: pytest<8")).refused(
        "the env pins 8.4.2"
    )


def test_a_candidate_sdk_need_not_fit_what_only_the_replaced_sdk_needed(repo, tmp_path):
    slim(repo, "def test_a(): import sagemaker", tmp_path)
    wheel(tmp_path / "index", "core", "", "Requires-Dist: iniconfig>2.0.0")
    wheel(tmp_path / "index", "sagemaker", "", "Requires-Dist: core", version="2.1")
    repo.write("envs/py39/sdk.in", f"--find-links {tmp_path}/index\npytest\npytest-xdist\nsagemaker==2.1")
    assert repo.relgate("lock", "py39").code == 0
    older = wheel(tmp_path, "sagemaker", "", "Requires-Dist: iniconfig==2.0.0", version="2.0")
    repo.relgate("run", "--sdk", older).expect("GO")


@pytest.mark.parametrize(
    ("metadata", "tag", "conflict"),
    [
        ("Requires-Python: >=3.10", "py3-none-any", "needs Python >=3.10, but the env has 3.9"),
        ("Requires-Dist: numpy>=2", "py3-none-any", "needs numpy>=2, but the env pins 1.23.5"),
        ("Summary: x", "cp312-cp312-manylinux2014_x86_64", "built for cp312"),
    ],
)
def test_a_wheel_that_does_not_fit_is_refused_with_the_conflict(repo, tmp_path, metadata, tag, conflict):
    repo.create().relgate(
        "run", "--wheel", f"py39={wheel(tmp_path, 'library', '', metadata, tag=tag)}"
    ).refused(conflict)


def test_an_existing_suite_runs_unedited_from_elsewhere_with_its_own_options(repo, tmp_path):
    theirs = Repo(tmp_path / "theirs")
    theirs.write("tests/__init__.py", "")
    theirs.write("tests/integ/__init__.py", "")
    theirs.write(
        "tests/conftest.py",
        """
        import pytest
        def pytest_addoption(parser):
            parser.addoption("--region", default="us-west-2")
            parser.addoption("--image")
        @pytest.fixture(scope="session")
        def region(request):
            return request.config.getoption("--region")
        """,
    )
    theirs.write(
        "tests/integ/test_theirs.py",
        """
        import os, signal, subprocess, sys, time
        import boto3, pytest
        from . import jobs

        def test_job(region, request):
            assert f".{region}." in request.config.getoption("--image")
            sts = boto3.client("sts", endpoint_url=f"https://sts.{region}.amazonaws.com")
            assert sts.meta.endpoint_url.startswith("http://127.0.0.1")
            script = f"from tests.integ import jobs; jobs.start('import time; time.sleep(600)', '{region}')"
            subprocess.run([sys.executable, "-c", script], check=True, env={**os.environ, "PYTHONPATH": "."})

        def test_own_alarm():
            signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            with pytest.raises(ZeroDivisionError):
                time.sleep(60)

        def test_only_loopback_is_in_reach():
            with pytest.raises(PermissionError, match="local backend"):
                sys.audit("socket.getaddrinfo", "example.invalid", 443, 0, 0, 0)

        def test_slow(): assert 0
        """,
    )
    arguments = json.dumps(["--region", "{region}", "--image={image}", "-k", "not slow"])
    repo.create(
        regions="all",
        suite=f'path = "{theirs.root}/tests/integ"\nworkdir = "{theirs.root}"\npytest_args = {arguments}',
        listed=False,
    )
    theirs.write("tests/integ/jobs.py", (repo.root / "suites/demo/jobs.py").read_text())
    run = repo.take_inventory().relgate("run").expect("GO", "6 tests passed")
    jobs = [job for result in run.results("tests/integ/test_theirs.py::test_job") for job in result["jobs"]]
    assert [(job["region"], job["stopped_by"]) for job in jobs] == [
        ("us-west-2", "cleanup"),
        ("us-east-1", "cleanup"),
    ]
    assert len(repo.shards()) == 2
    theirs.write("tests/integ/jobs.py", "")
    repo.relgate("run", "--resume").refused("jobs.py was changed")


def test_init_gives_a_go_beside_an_existing_project_and_overwrites_nothing(repo):
    existing = {
        "conftest.py": "import absent_package",
        "pytest.ini": "[pytest]\naddopts = --cov",
        "noxfile.py": "import nox",
    }
    for name, text in existing.items():
        repo.write(name, text)
    assert "add to your noxfile.py" in repo.relgate("init").output
    assert {name: (repo.root / name).read_text() for name in existing} == existing
    assert (repo.root / ".gitignore").read_text() == "__pycache__/\n"
    assert 'RELGATE: "file://' in (repo.root / ".github/workflows/relgate.yml").read_text()
    run = repo.relgate("run").expect("GO")
    assert [(result["region"], result["jobs"][0]["status"]) for result in run.verdict["results"]] == [
        ("us-west-2", "Completed"),
        ("us-east-1", "Completed"),
    ]
    [collected] = History(Journal(repo.shards()[0] / "journal.jsonl")).refresh().collected.values()
    assert (
        f"{collected.test}  | needs: {' '.join(collected.needs)}"
        in (repo.root / "suites/starter/inventory.txt").read_text()
    )
