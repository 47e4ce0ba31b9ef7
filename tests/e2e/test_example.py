"""Takes examples/churn through the steps of "Gate your own package", and through the workflow."""

import json
import shutil
import subprocess
import sys

import pytest

from harness import ROOT, Repo
from server import Server
from workflow import Workflow

pytestmark = pytest.mark.xdist_group("example")  # The tests share the example's venvs.

PLACES = [
    *(("unit", env, "") for env in ("py39", "py312")),
    *(("training", env, region) for env in ("py39", "py312") for region in ("us-west-2", "us-east-1")),
]


@pytest.fixture(scope="module")
def copy_example(tmp_path_factory):
    venvs = tmp_path_factory.mktemp("venvs")

    def copy():
        root = tmp_path_factory.mktemp("example") / "churn"
        unwanted = shutil.ignore_patterns(".nox", "dist", "reports", "__pycache__")
        repo = Repo(shutil.copytree(ROOT / "examples" / "churn", root, ignore=unwanted))
        repo.variables["RELGATE_ENVS_DIR"] = str(venvs)
        return repo

    yield copy
    shutil.rmtree(venvs)


@pytest.fixture(scope="module")
def aws_variables(copy_example):
    repo = build(copy_example())
    server = Server(repo)
    yield repo.variables
    server.stop()


@pytest.fixture
def example(copy_example, aws_variables):
    repo = copy_example()
    repo.variables |= aws_variables
    return repo


def build(repo):
    subprocess.run([sys.executable, "-m", "build", "--wheel"], cwd=repo.root, check=True)
    return repo


def outcomes(verdict):
    return {
        (result["suite"], result["env"], result["region"]): result["outcome"]
        for result in verdict["results"]
        if "::" in result["test"]
    }


def test_the_workflow_builds_the_wheel_once_and_every_job_on_aws_imports_it(example, tmp_path):
    assert example.relgate("init", "--workflow").output.count("Wrote") == 1
    workflow = Workflow(example.commit(), tmp_path, "aws").run()
    [path] = workflow.clones["verdict"].root.glob("reports/*/verdict.json")
    verdict = json.loads(path.read_text())
    assert (verdict["decision"], outcomes(verdict)) == ("GO", dict.fromkeys(PLACES, "passed")), (
        workflow.output
    )
    [use] = verdict["exercised"]
    assert (use["suites"], use["envs"], use["jobs"]) == (["training", "unit"], ["py312", "py39"], 4)

    # The stand-in is the only thing that the workflow's last step objects to.
    assert workflow.failed == ["verdict"]
    assert workflow.output.endswith(
        "NOT VERIFIED\n"
        "  The run was against a stand-in for AWS, not on real AWS. To accept that, add --backend local.\n"
    )
    [built] = (workflow.artifacts / "wheels").iterdir()
    done = example.relgate("verify", path.parent, "--backend", "local", "--commit", "HEAD", "--wheel", built)
    assert done.code == 0, done.output


def test_the_example_is_up_to_date_and_a_go_on_this_machine(example):
    assert build(example).commit().relgate("inventory", "--check").code == 0
    assert outcomes(example.relgate("run").expect("GO").verdict) == dict.fromkeys(PLACES, "passed")
    assert example.relgate("verify", example.latest, "--backend", "local", "--commit", "HEAD").code == 0


def test_a_wheel_that_fails_on_one_python_is_no_go_on_both_backends(example):
    example.write("src/churn/__init__.py", "import imp  # Python 3.12 has removed this module.")
    build(example)
    for backend in ("local", "aws"):
        found = outcomes(
            example.relgate("run", "--backend", backend).expect("NO-GO", "No module named 'imp'").verdict
        )
        assert {place for place, outcome in found.items() if outcome == "passed"} == {
            place for place in PLACES if "py39" in place
        }
        assert found["training", "py312", "us-west-2"] == "failed"


def test_a_broken_wheel_beside_a_sound_source_is_no_go_on_both_backends(example):
    settings = """
        [tool.hatch.build.targets.wheel]
        packages = ["src/churn"]
        exclude = ["model.py"]
        [tool.pytest.ini_options]
        pythonpath = ["src"]
        """
    example.write("pyproject.toml", (example.root / "pyproject.toml").read_text() + settings)
    build(example)
    for backend in ("local", "aws"):
        found = outcomes(
            example.relgate("run", "--backend", backend).expect("NO-GO", "cannot import name 'model'").verdict
        )
        assert "passed" not in found.values()
        assert found["training", "py39", "us-east-1"] == "failed"
