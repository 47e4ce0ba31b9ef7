"""Tests the wheel that gate.toml names: its envs, its dependencies, and importing it in tests."""

import json
import re

import pytest

from packages import slim, wheel

BROKEN = "raise ImportError('broken')"
NAMED = '[candidate]\nwheels = ["dist/tool-*.whl"]'
IMPORTABLE = f"{NAMED}\nimportable = true"
USES_TOOL = "def test_a(run_in_runtime): run_in_runtime(['-c', 'import tool']).succeeded()"


@pytest.fixture
def index(tmp_path):
    """A folder of published wheels."""
    (tmp_path / "index").mkdir()
    return tmp_path / "index"


def lock(repo, index, *packages, env="py39", role="runtime"):
    repo.write(f"envs/{env}/{role}.in", "\n".join([f"--find-links {index}", *packages]))
    done = repo.relgate("lock", env)
    assert done.code == 0, done.output


@pytest.fixture
def two_envs(repo, tmp_path, index):
    """Both envs pin the published tool 1.0. The new 1.1 cannot be imported on Python 3.8."""
    slim(repo, USES_TOOL, tmp_path, env='py39", "py38', listed=False)
    wheel(index, "tool", version="1.0")
    for env in ("py39", "py38"):
        repo.write(f"envs/{env}/sdk.in", "pytest\npytest-xdist\n")
        lock(repo, index, "tool==1.0", env=env)
    wheel(repo.root / "dist", "tool", "import zoneinfo", version="1.1")
    return repo.take_inventory()


def add_to_gate(repo, text):
    repo.write("gate.toml", f"{(repo.root / 'gate.toml').read_text()}\n{text}\n")
    return repo


def test_a_wheel_for_one_env_is_not_go_while_another_runs_the_old_version(two_envs):
    given = "--wheel", "py39=dist/tool-1.1-py3-none-any.whl"
    two_envs.commit().relgate("run", *given).expect("INCOMPLETE", "py38 (runtime) has tool 1.0 from its lock")
    assert two_envs.relgate("verify", two_envs.latest, "--backend", "local").code == 3

    add_to_gate(two_envs, '[candidate.allow_other_versions]\npy38 = "1.1 has dropped Python 3.8"').commit()
    two_envs.relgate("run", *given).expect("GO")
    verified = two_envs.relgate("verify", two_envs.latest, "--backend", "local")
    assert (verified.code, "1.1 has dropped Python 3.8" in verified.output) == (0, True)


def test_the_wheel_of_gate_toml_replaces_the_pin_in_every_env(two_envs):
    run = add_to_gate(two_envs, NAMED).relgate("run").expect("NO-GO")
    assert {result["env"]: result["outcome"] for result in run.verdict["results"]} == {
        "py39": "passed",
        "py38": "failed",
    }


def test_a_repository_cannot_release_on_tests_of_its_own_published_version(two_envs):
    two_envs.write("pyproject.toml", '[project]\nname = "Tool"\nversion = "1.1"')
    two_envs.relgate("run").expect("INCOMPLETE", "tool 1.0 from its lock", 'wheels = ["dist/tool-*.whl"]')


def test_the_wheel_is_required_printed_and_can_be_overridden(repo, tmp_path):
    slim(repo, USES_TOOL, tmp_path, more=NAMED)
    for command in ("plan", "run"):
        repo.relgate(command).refused('no wheel matches "dist/tool-*.whl"')
    wheel(repo.root / "dist", "tool", BROKEN)
    assert "Candidate: tool-9.0-py3-none-any.whl" in repo.relgate("plan").output
    repo.relgate("run").expect("NO-GO")
    repo.relgate("run", "--wheel", f"py39={wheel(tmp_path, 'tool', version='9.1')}").expect("GO")
    wheel(repo.root / "dist", "tool", version="8.0")
    repo.relgate("run").refused("several versions of tool")


def test_tests_import_the_wheel_on_request_and_never_the_source_beside_it(repo, tmp_path):
    tests = "def test_a(candidate_wheel): import tool; assert candidate_wheel.is_file()"
    slim(repo, tests, tmp_path, suite='pytest_args = ["-o", "pythonpath=src"]', more=NAMED)
    wheel(repo.root / "dist", "tool")
    repo.relgate("run").expect("NO-GO", "No module named 'tool'")

    add_to_gate(repo, "importable = true").write("src/tool.py", "")
    repo.relgate("run").expect("GO")
    wheel(repo.root / "dist", "tool", BROKEN)
    repo.relgate("run").expect("NO-GO", "broken")


@pytest.mark.parametrize(
    ("built", "left_out", "imported"),
    [
        ({"tool/__init__.py": "import toolutils"}, "toolutils/__init__.py", "tool"),
        ({"tool/core.py": ""}, "tool/model.py", "tool.core, tool.model"),
    ],
    ids=["a package that it imports", "a module of its namespace"],
)
def test_the_source_does_not_make_up_for_what_the_wheel_lacks(repo, tmp_path, built, left_out, imported):
    tests = f"def test_a(): import helper, {imported}"
    slim(repo, tests, tmp_path, suite='pytest_args = ["-o", "pythonpath=src"]', more=IMPORTABLE)
    for name, code in (built | {left_out: "", "helper.py": ""}).items():
        repo.write(f"src/{name}", code)
    wheel(repo.root / "dist", "tool", files=built)
    repo.relgate("run").expect("NO-GO", f"src/{left_out}, but the wheel does not")
    wheel(repo.root / "dist", "tool", files=built | {left_out: ""})
    repo.relgate("run").expect("GO")


def test_a_suite_inside_the_package_is_refused(repo, tmp_path):
    slim(repo, "def test_a(): pass", tmp_path, more=IMPORTABLE).write("suites/demo/__init__.py", "")
    wheel(repo.root / "dist", "tool", files={"demo/__init__.py": ""})
    repo.relgate("run").refused("The suite demo is inside the package demo")


def test_a_suite_that_does_not_block_cannot_vouch_for_the_wheel(repo, tmp_path):
    extra = '[suites.extra]\nenvs = ["py39"]\nregions = "none"\nblocking = false\n'
    slim(repo, "def test_a(): pass", tmp_path, more=extra + IMPORTABLE)
    repo.write("suites/extra/test_extra.py", "def test_b(): import tool")
    wheel(repo.root / "dist", "tool")
    repo.take_inventory().relgate("run").expect("INCOMPLETE", "No passing test of a blocking suite exercised")


def test_the_published_version_in_the_sdk_venv_is_pointed_out_and_blocks_once_the_wheel_is_named(
    repo, tmp_path, index
):
    slim(repo, USES_TOOL, tmp_path).write("pyproject.toml", '[project]\nname = "tool"')
    wheel(index, "tool", version="1.0")
    lock(repo, index, "pytest", "pytest-xdist", "tool==1.0", role="sdk")
    has, path = "py39 (sdk) has tool 1.0 from its lock", wheel(repo.root / "dist", "tool")
    assert has in repo.relgate("plan").output
    repo.commit().relgate("run", "--wheel", f"py39={path}").expect("GO")
    assert has in repo.relgate("verify", repo.latest, "--backend", "local").output
    add_to_gate(repo, NAMED).relgate("run").expect("INCOMPLETE", has)


def test_a_link_to_a_wheel_works_and_a_build_for_another_platform_is_not_verified(repo, tmp_path):
    slim(repo, USES_TOOL, tmp_path, more=NAMED.replace("dist", "dist #1")).commit()
    link = wheel(repo.root / "dist #1", "tool", "import six", "Requires-Dist: six")
    link.symlink_to(link.rename(tmp_path / "blob"))
    other = wheel(link.parent, "tool", tag="cp39-cp39-win_amd64").name
    assert f"No env gets {other}" in repo.relgate("run").expect("GO").output
    done = repo.relgate("verify", repo.latest, "--backend", "local")
    assert (done.code, f"The run did not test {other}" in done.output) == (1, True)
    assert repo.relgate("verify", repo.latest, "--backend", "local", "--wheel", link).code == 0


def test_a_dependency_that_cannot_be_looked_up_is_not_blamed_on_the_wheel(repo, tmp_path):
    slim(repo, USES_TOOL, tmp_path, more=NAMED).variables["UV_OFFLINE"] = "1"
    wheel(repo.root / "dist", "tool", "", "Requires-Dist: toolhelper")
    repo.relgate("run").expect("INCOMPLETE", "Check the network")


def test_the_inventory_is_taken_with_the_wheel_and_can_be_checked(repo, tmp_path):
    slim(repo, "import tool\ndef test_a(): pass\ndef test_b(): pass", tmp_path, more=IMPORTABLE, listed=False)
    wheel(repo.root / "dist", "tool")
    assert repo.relgate("inventory", "--check").code == 1
    assert repo.take_inventory().relgate("inventory", "--check").code == 0

    before = (repo.root / "suites/demo/inventory.txt").read_text()
    tests = "import pytest\n@pytest.mark.retries(1)\ndef test_a(): pass\ndef test_c(): pass"
    repo.write("suites/demo/test_demo.py", tests)
    checked = repo.relgate("inventory", "--check")
    assert (checked.code, (repo.root / "suites/demo/inventory.txt").read_text()) == (1, before)
    for change, test in (("changed", "test_a"), ("removed", "test_b"), ("added", "test_c")):
        assert f"{change}: suites/demo/test_demo.py::{test} [py39]" in checked.output
    assert "Next: relgate inventory demo --allow-removed" in checked.output


def test_a_dependency_that_the_lock_lacks_is_pinned_by_the_plan(repo, tmp_path, index):
    slim(repo, USES_TOOL, tmp_path, more=NAMED)
    lock(repo, index, "iniconfig")
    wheel(index, "toolhelper", "", "Requires-Dist: toolbase", version="1.0")
    wheel(index, "toolbase", version="1.0")
    wheel(repo.root / "dist", "tool", "import toolhelper, toolbase", "Requires-Dist: toolhelper")
    assert "toolbase 1.0, toolhelper 1.0" in repo.relgate("plan", "--out", tmp_path / "plan.json").output

    wheel(index, "toolbase", BROKEN, version="2.0")
    run = repo.relgate("run", "--plan", tmp_path / "plan.json").expect("GO")
    assert "the plan pins toolbase 1.0, toolhelper 1.0" in " ".join(run.verdict["notices"])
    assert "toolbase 2.0" in repo.relgate("run").expect("NO-GO").output


def test_extras_are_installed_from_gate_toml_and_from_the_command_line(repo, tmp_path, index):
    slim(repo, USES_TOOL, tmp_path)
    lock(repo, index, "iniconfig")
    wheel(index, "toolplots", version="1.0")
    extra = "Provides-Extra: plots", 'Requires-Dist: toolplots; extra == "plots"'
    path = wheel(repo.root / "dist", "tool", "import toolplots", *extra)
    repo.relgate("run", "--wheel", f"py39={path}").expect("NO-GO")
    repo.relgate("run", "--wheel", f"py39={path}[plots]").expect("GO")
    repo.relgate("run", "--wheel", f"py39={path}[plot]").refused('no extra "plot"', '"plots"')

    add_to_gate(repo, '[candidate]\nwheels = ["dist/*.whl[plots]"]').relgate("run").expect("GO")
    assert json.loads((repo.latest / "plan.json").read_text())["envs"]["py39"]["added"] == {
        "toolplots": "1.0"
    }


def test_a_test_may_be_for_one_backend_or_have_its_own_retries(repo, tmp_path):
    tests = f"""
        import pathlib, pytest
        @pytest.mark.backends("aws")
        def test_aws(): assert 0
        @pytest.mark.retries(1)
        def test_flaky():
            first = not pathlib.Path("{tmp_path}/tried").exists()
            pathlib.Path("{tmp_path}/tried").touch()
            assert not first
        """
    run = slim(repo, tests, tmp_path, listed=False).take_inventory().relgate("run").expect("GO", "test_aws")
    assert run.outcomes() == {"test_aws": "not_applicable", "test_flaky": "flaky"}

    # A stale inventory does not keep the markers in force.
    (tmp_path / "tried").unlink()
    repo.write("suites/demo/test_demo.py", re.sub(r" *@pytest.*\n", "", tests))
    assert repo.relgate("run").expect("NO-GO").outcomes() == {"test_aws": "failed", "test_flaky": "failed"}


def test_the_inventory_points_out_a_marker_whose_arguments_make_it_only_a_label(repo, tmp_path):
    tests = "import pytest\n@pytest.mark.backends('torch')\n@pytest.mark.retries(1)\ndef test_a(): pass"
    done = slim(repo, tests, tmp_path, listed=False).relgate("inventory")
    assert (done.code, re.findall(r"The marker (\w+) takes", done.output)) == (0, ["backends"])


def test_an_exclusion_for_the_local_backend_accepts_a_test_that_it_cannot_serve(repo):
    tests = """
        import boto3
        def test_a(): pass
        def test_aws(): boto3.client("sagemaker").list_domains()
        """
    repo.create(tests, regions="all").relgate("run").expect("INCOMPLETE")
    exclusion = '[[exclusions]]\nsuite = "demo"\ntest = "test_aws"\nbackend = "local"\nreason = "No Studio."'
    run = add_to_gate(repo, exclusion).relgate("run").expect("GO", "Not covered: test_aws")
    assert [gap["accepted"] for gap in run.verdict["not_covered"]] == ["No Studio."]
