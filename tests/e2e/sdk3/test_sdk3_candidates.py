"""Tests `--sdk` with the packages of SDK 3."""

import importlib.metadata
import zipfile

import pytest

from packages import slim, wheel
from relgate import config
from relgate.envs import installer, venvs

NAMESPACE = '__path__ = __import__("pkgutil").extend_path(__path__, __name__)'
PARTS = ("core", "train", "serve", "mlops")


def part(folder, name, code="VALUE = 1", version="9.0"):
    # The published sagemaker-core does more in that file than to declare the namespace.
    namespace = f"{NAMESPACE}\ntry:\n    VERSION = 3\nexcept Exception:\n    pass"
    files = {
        "sagemaker/__init__.py": namespace if name == "core" else NAMESPACE,
        f"sagemaker/{name}/__init__.py": code,
    }
    return wheel(folder, f"sagemaker_{name}", files=files, version=version)


def metapackage(folder):
    return wheel(folder, "sagemaker", "", *(f"Requires-Dist: sagemaker-{name}" for name in PARTS), files={})


def options(*wheels):
    return [f"--sdk={path}" for path in wheels]


def test_each_of_several_wheels_is_tested_and_named_in_the_next_command(repo, tmp_path):
    tests = """
        def test_a():
            from sagemaker import core, mlops, serve, train
            assert core.VALUE == mlops.VALUE == serve.VALUE == train.VALUE
        """
    wheels = [*(part(tmp_path, name) for name in PARTS), metapackage(tmp_path)]
    run = slim(repo, tests, tmp_path).commit().relgate("run", *options(*wheels)).expect("GO")
    assert ([use["suites"] for use in run.verdict["exercised"]], run.verdict["notices"]) == (
        [["demo"]] * 5,
        [],
    )
    assert repo.relgate("verify", repo.latest, "--backend", "local", *options(*wheels)).code == 0

    part(tmp_path, "train", "VALUE = 2")
    repo.relgate("run", "--resume").refused("the wheel sagemaker_train-9.0-py3-none-any.whl was changed")
    command = repo.relgate("run", *options(*wheels)).expect("NO-GO").verdict["next_command"]
    assert command.endswith(" ".join(f"--sdk {path}" for path in wheels) + " --allow-unexercised")


def test_a_part_that_no_test_imports_was_not_tested(repo, tmp_path):
    slim(repo, "def test_a(): import sagemaker.serve", tmp_path)
    run = repo.relgate("run", *options(part(tmp_path, "core"), part(tmp_path, "serve")))
    run.expect(
        "INCOMPLETE", "No passing test exercised the wheel sagemaker_core-9.0", "import sagemaker.core"
    )


@pytest.mark.parametrize(
    ("given", "missing"), [((), "sagemaker-core, sagemaker-train, "), (PARTS[:3], "sagemaker-mlops in")]
)
def test_the_metapackage_is_refused_without_its_code(repo, tmp_path, given, missing):
    wheels = [metapackage(tmp_path), *(part(tmp_path, name) for name in given)]
    run = slim(repo, "def test_a(): pass", tmp_path).relgate("run", *options(*wheels))
    run.refused("is a metapackage with no code", f"the published {missing}")


def test_a_wheel_goes_only_to_the_envs_of_its_sdk_version(repo, tmp_path):
    repo.relgate("init", "--sdk", 3)
    old, new = wheel(tmp_path, "sagemaker", version="2.999"), part(tmp_path, "train", version="1.99")
    repo.relgate("plan", *options(old)).refused("belongs to version 2 of the SDK, and no env has that")
    repo.relgate("init")
    with (repo.root / "gate.toml").open("a") as gate:
        gate.write('[envs.py39]\npython = "3.9"\n[suites.old]\nenvs = ["py39"]\npath = "suites/starter"')
    planned = repo.relgate("plan", *options(old, new)).output.splitlines()
    assert [line.split()[-1] for line in planned if line.startswith("Candidate")] == ["py39", "py312"]
    repo.relgate("run", "old", *options(new)).refused("no env of this run has the SDK version of")


def test_the_published_train_package_is_a_go_as_a_candidate(repo, tmp_path, install_light):
    repo.relgate("init", "--sdk", 3)
    venv = venvs.locate(config.load(repo.root), "py312", "sdk")
    installer.install(venv, print)
    [package] = importlib.metadata.distributions(
        name="sagemaker-train", path=[f"{venv.folder}/lib/python3.12/site-packages"]
    )
    path = tmp_path / f"sagemaker_train-{package.version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file in (file for file in package.files if file.suffix != ".pyc"):
            archive.writestr(zipfile.ZipInfo(str(file)), file.read_binary())
    run = repo.relgate("run", *options(path)).expect("GO")
    assert [use["suites"] for use in run.verdict["exercised"]] == [["starter"]]
