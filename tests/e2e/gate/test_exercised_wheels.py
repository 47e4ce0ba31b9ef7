"""Tests that a candidate wheel counts only if its own copy was imported."""

import pytest

from packages import slim, wheel

BROKEN = "raise ImportError('broken')"
FIT = """
import pathlib
from sagemaker.estimator import Estimator

def test_fit(sagemaker_session, sagemaker_local_session, image_uri, role, gate_value):
    kind, session = gate_value("instance_type"), sagemaker_session
    Estimator(
        image_uri, role, 1, kind, entry_point=str(pathlib.Path(__file__).with_name("train.py")),
        dependencies=gate_value("shipped", "").split(), debugger_hook_config=False, disable_profiler=True,
        sagemaker_session=sagemaker_local_session if kind == "local" else session,
    ).fit()
"""


@pytest.mark.parametrize(
    ("test", "settings"),
    [
        ("import sagemaker", 'pytest_args = ["-o", "pythonpath=src"]'),
        (
            "import os; assert not os.system('cd src && python -c \"import sagemaker\"')",
            "",
        ),
    ],
    ids=["pythonpath", "subprocess"],
)
def test_a_sound_copy_cannot_stand_in_for_a_broken_sdk(repo, tmp_path, test, settings):
    slim(repo, f"def test_a(): {test}", tmp_path, suite=settings).write("src/sagemaker/__init__.py", "")
    sdk = wheel(tmp_path, "sagemaker", BROKEN)
    repo.commit().relgate("run", "--sdk", sdk).expect(
        "INCOMPLETE", "was shadowed", "src/sagemaker/__init__.py"
    )
    assert repo.relgate("verify", repo.latest, "--backend", "local", "--wheel", sdk).code == 3


@pytest.mark.parametrize(
    "test",
    [
        "pass",
        "import importlib.util; assert importlib.util.find_spec('sagemaker')",
        "import pytest; pytest.raises(ImportError, __import__, 'sagemaker')",
        "import sys, types; sys.modules['sagemaker'] = types.ModuleType('sagemaker'); import sagemaker",
    ],
    ids=["unused", "only found", "failed", "stubbed"],
)
def test_a_wheel_that_was_never_imported_is_not_tested(repo, tmp_path, test):
    run = slim(repo, f"def test_a(): {test}", tmp_path).relgate(
        "run", "--sdk", wheel(tmp_path, "sagemaker", BROKEN)
    )
    run.expect("INCOMPLETE", "No passing test exercised the wheel sagemaker-9.0")


def test_an_import_counts_under_pytests_own_import_hook_and_a_cleared_environment(repo, tmp_path):
    tests = """
        import os, pytest
        from unittest import mock
        pytest.register_assert_rewrite("sagemaker")
        def test_a():
            with mock.patch.dict(os.environ, clear=True), mock.patch("os.open"):
                import sagemaker
        """
    run = slim(repo, tests, tmp_path).relgate("run", "--sdk", wheel(tmp_path, "sagemaker")).expect("GO")
    assert [use["suites"] for use in run.verdict["exercised"]] == [["demo"]]
    assert "was exercised by demo" in run.output
    for name in ("index.html", "summary.md"):
        assert "exercised by demo" in (repo.latest / name).read_text()


@pytest.mark.parametrize(("code", "decision"), [("", "GO"), (BROKEN, "INCOMPLETE")])
def test_running_a_module_counts_unless_it_raises(repo, tmp_path, code, decision):
    slim(repo, "def test_a(run_in_runtime): run_in_runtime(['-m', 'tool'])", tmp_path)
    repo.relgate("run", "--wheel", f"py39={wheel(tmp_path, 'tool', code)}").expect(decision)


def test_a_command_may_load_the_wheel_with_its_own_import_hook(repo, tmp_path):
    tests = "def test_a(run_in_runtime): run_in_runtime(['-m', 'pytest', '-p', 'tool', '--help']).succeeded()"
    slim(repo, tests, tmp_path)
    for suffix in ("in", "txt"):
        repo.write(f"envs/py39/runtime.{suffix}", (repo.root / f"envs/py39/sdk.{suffix}").read_text())
    repo.relgate("run", "--wheel", f"py39={wheel(tmp_path, 'tool')}").expect("GO")


def test_the_command_of_a_wider_fixture_counts_for_each_test_that_uses_it(repo, tmp_path):
    tests = """
        import pytest
        @pytest.fixture(scope="session")
        def trained(run_in_runtime): run_in_runtime(["-c", "import tool"]).succeeded()
        def test_a(trained): pytest.skip("not today")
        def test_b(trained): pass
        """
    slim(repo, tests, tmp_path, suite='allow_skips = { test_a = "It is not ready." }')
    repo.relgate("run", "--workers=1", "--wheel", f"py39={wheel(tmp_path, 'tool')}").expect("GO")


def test_the_job_of_a_wider_fixture_counts_for_each_test_that_uses_it(repo, tmp_path):
    tests = """
        import jobs, pytest
        @pytest.fixture(scope="session")
        def trained(): jobs.wait(jobs.start("import tool"))
        def test_a(trained): pytest.skip("not today")
        def test_b(trained): pass
        """
    repo.create(tests, regions="any", suite='allow_skips = { test_a = "It is not ready." }')
    repo.relgate("run", "--workers=1", "--wheel", f"py39={wheel(tmp_path, 'tool')}").expect("GO")


def test_a_fixture_that_was_overridden_does_not_count(repo, tmp_path):
    tests = """
        import pytest
        @pytest.fixture(scope="session")
        def trained(run_in_runtime): run_in_runtime(["-c", "import tool"]).succeeded()
        def test_a(trained): pytest.skip("not today")
        class TestOther:
            @pytest.fixture
            def trained(self): pass
            def test_b(self, trained): pass
        """
    slim(repo, tests, tmp_path, suite='allow_skips = { test_a = "It is not ready." }', listed=False)
    run = repo.take_inventory().relgate("run", "--workers=1", "--wheel", f"py39={wheel(tmp_path, 'tool')}")
    run.expect("INCOMPLETE", "No passing test exercised")


def test_two_wheels_may_share_a_package(repo, tmp_path):
    slim(repo, "def test_a(run_in_runtime): run_in_runtime(['-c', 'import acme.a, acme.b'])", tmp_path)
    wheels = [wheel(tmp_path, name, files={"acme/__init__.py": "", f"acme/{name}.py": ""}) for name in "ab"]
    repo.relgate("run", *(f"--wheel=py39={path}" for path in wheels)).expect("GO")


def test_a_wheel_without_a_module_is_refused(repo, tmp_path):
    empty = wheel(tmp_path, "library", files={"tests/__init__.py": ""})
    repo.create().relgate("run", "--wheel", f"py39={empty}").refused("holds no Python module")


@pytest.mark.parametrize(("hosts", "instance_type"), [("", "ml.c5.xlarge"), ("processes", "local")])
def test_a_job_must_import_the_wheel_and_not_the_source_that_it_was_sent(
    repo, tmp_path, hosts, instance_type
):
    repo.create(FIT, regions="any").variables["RELGATE_HOSTS"] = hosts
    repo.write("src/library/__init__.py", "")
    given = "--wheel", f"py39={wheel(tmp_path, 'library')}", "--instance-type", instance_type

    repo.write("suites/demo/train.py", "")
    repo.relgate("run", *given).expect("INCOMPLETE", "No passing test exercised the wheel library")
    repo.write("suites/demo/train.py", "import library")
    run = repo.relgate("run", *given).expect("GO")
    assert ("without isolation" in run.output) == (hosts == "processes")
    repo.relgate("run", *given, "--set", "shipped=src/library").expect(
        "INCOMPLETE", "was shadowed", "code/library"
    )
