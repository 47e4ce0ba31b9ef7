"""A suite's own pytest settings and plugins work under the gate as they do without it."""

import pytest
from projects import FLAKE, Project, expect_outcome

STRICT = """
[pytest]
addopts = --strict-markers --strict-config -p no:cacheprovider
filterwarnings =
    error
    ignore:Boto3 will no longer support
    ignore:an accepted warning
"""


def test_warnings_as_errors_fail_only_the_tests_that_warn(project):
    tests = """
        import gc, warnings, pytest
        import jobs
        def test_trains(note):
            note("training")
            assert jobs.wait(jobs.start())["TrainingJobStatus"] == "Completed"
        def test_leaves_a_job(): jobs.start("import time; time.sleep(600)")
        @pytest.mark.time_limit(600)
        def test_finds_nothing_left_open(): gc.collect()
        def test_accepted(): warnings.warn("an accepted warning")
        def test_warns(): warnings.warn("an old argument")
        def test_returns_false(): return False
        """
    run = project.build(tests, {"pytest.ini": STRICT}, regions="any").relgate("run", "--workers", 1)
    assert run.expect("NO-GO", "an old argument").outcomes() == {
        "test_trains": "passed",
        "test_leaves_a_job": "passed",
        "test_finds_nothing_left_open": "passed",
        "test_accepted": "passed",
        "test_warns": "failed",
        "test_returns_false": "failed",
    }


@pytest.mark.parametrize(
    ("files", "settings", "variables"),
    [
        pytest.param({"pytest.ini": STRICT}, {}, {}, id="filterwarnings"),
        pytest.param({"pytest.ini": STRICT}, {"env": "py38"}, {}, id="filterwarnings on Python 3.8"),
        pytest.param(
            {"conftest.py": 'pytest_plugins = ["pytest_relgate"]'},
            {"suite": 'retries = 1\npytest_args = ["-W", "error"]'},
            {},
            id="-W error with the plugin in conftest.py",
        ),
        pytest.param({}, {}, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, id="no autoload by variable"),
        pytest.param(
            {"pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload"},
            {},
            {},
            id="no autoload by option",
        ),
        pytest.param(
            {"pytest.ini": "[pytest]\naddopts = -p xdist"},
            {},
            {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            id="no autoload but xdist by name",
        ),
        pytest.param(
            {"pytest.ini": "[pytest]\npythonpath = suites/demo\naddopts = --import-mode=importlib -s -qq"},
            {},
            {},
            id="importlib and no capture",
        ),
    ],
)
def test_a_suite_is_inventoried_run_and_retried_under_its_settings(project, files, settings, variables):
    project.variables |= variables
    tests = f"def test_a(region): assert region{FLAKE}"
    project.build(tests, files, listed=False, **{"suite": "retries = 1"} | settings).take_inventory()
    assert project.relgate("run").expect("GO").outcomes() == {"test_a": "passed", "test_shaky": "flaky"}


@pytest.mark.parametrize("folder", ["build[1]", "a b::c é"])
def test_the_checkouts_path_may_hold_what_pytest_reads_as_part_of_an_id(tmp_path, folder):
    project = Project(tmp_path / folder).build("def test_a(): pass", listed=False).take_inventory()
    [result] = project.relgate("run").expect("GO").verdict["results"]
    assert result["test"] == "suites/demo/test_demo.py::test_a"


WITH_PLUGINS = """
import os, time, pytest, events

@pytest.mark.flaky(reruns=1)
def test_rerun_passes(): assert not events.first_time("rerun"), "bad luck"
@pytest.mark.flaky(reruns=1)
def test_rerun_fails(): assert 0, "always"

@pytest.mark.timeout(0.5)
def test_timeout_fires(): time.sleep(60)
@pytest.mark.timeout(600)
def test_timeout_does_not_fire(): pass

def test_subtests_pass(subtests):
    for number in range(2):
        with subtests.test(number=number): pass
def test_subtest_fails(subtests):
    for number in range(2):
        with subtests.test(number=number): assert number, "the first part"

@pytest.mark.forked
def test_forked_passes(): pass
@pytest.mark.forked
def test_forked_fails(): assert 0, "in the child"
@pytest.mark.forked
def test_forked_is_killed(): os.kill(os.getpid(), 9)

def test_after_them_all(): pass
"""


@pytest.fixture(scope="module")
def with_plugins(new_project):
    project = new_project().build(WITH_PLUGINS, env="plugins", suite="retries = 1")
    return project.relgate("run", "--workers", 1)


@pytest.mark.xdist_group("with plugins")
@pytest.mark.parametrize(
    ("test", "outcome", "cause"),
    [
        ("test_rerun_passes", "flaky", ""),
        ("test_rerun_fails", "failed", "always"),
        ("test_timeout_fires", "failed", "Timeout"),
        ("test_timeout_does_not_fire", "passed", ""),
        ("test_subtests_pass", "passed", ""),
        ("test_subtest_fails", "failed", "the first part"),
        ("test_forked_passes", "passed", ""),
        ("test_forked_fails", "failed", "in the child"),
        ("test_forked_is_killed", "failed", ""),
        ("test_after_them_all", "passed", ""),
    ],
)
def test_another_plugin_decides_as_it_does_under_plain_pytest(with_plugins, test, outcome, cause):
    expect_outcome(with_plugins, test, outcome, cause)
