"""A retry or a waiver excuses only that test's failure, and no other reason for which pytest fails."""

import pytest
from projects import FLAKE, expect_outcome

# Only `test_steady` leaks, so that a later round without it finds nothing wrong.
EXCUSED = f"""
import library
def test_steady():
    library.LEAKS.append("a connection")
    assert library.square(2) == 4
{FLAKE}
def test_known_bug(): assert 0, "known bug"
"""
TEST_OUTCOMES = {"test_steady": "passed", "test_shaky": "flaky", "test_known_bug": "waived"}
LIBRARY = """
LEAKS = []

def square(number):
    whole = int(number)
    squared = whole * whole
    return squared
"""
UNTESTED = """
def double(number):
    whole = int(number)
    doubled = whole * 2
    result = doubled
    return result
"""
HOOKS = {
    "a hook in the controller": """
        import pytest
        RAN = []
        def pytest_runtest_logreport(report): RAN.append(report.nodeid)
        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput") and any("steady" in test for test in RAN):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
        """,
    "a hook in the worker": """
        import library
        def pytest_sessionfinish(session):
            if library.LEAKS:
                session.exitstatus = 1
        """,
    "a hook that counts a failure": """
        import pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtestloop(session):
            result = yield
            session.testsfailed += 1
            return result
        """,
    "a hook that exits": """
        import pytest
        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput"):
                pytest.exit("the audit failed", returncode=1)
        """,
    "an abort at exit": """
        import atexit, os, resource
        import library
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        atexit.register(lambda: library.LEAKS and os.abort())
        """,
}
ALL_RAN = """
COLLECTED, RAN = set(), set()
def pytest_collection_finish(session): COLLECTED.update(item.nodeid for item in session.items)
def pytest_runtest_call(item): RAN.add(item.nodeid)
def pytest_sessionfinish(session):
    if COLLECTED != RAN and not session.config.option.collectonly:
        session.exitstatus = 1
"""


def with_coverage(project, library):
    project.variables["COVERAGE_FILE"] = str(project.root.parent / "coverage")
    files = {
        "pytest.ini": "[pytest]\naddopts = --cov=library --cov-fail-under=90",
        "suites/demo/library.py": library,
    }
    return project.build(EXCUSED, files, env="plugins", suite="retries = 1").waive("test_known_bug")


def expect_incomplete_even_after_a_resume(project):
    assert project.relgate("run", "--workers", 1).expect("INCOMPLETE", "status").outcomes() == TEST_OUTCOMES
    project.relgate("run", "--resume").expect("INCOMPLETE", "status")


@pytest.mark.parametrize("hook", HOOKS)
def test_a_session_that_fails_for_a_reason_other_than_a_test_is_incomplete(project, hook):
    files = {"suites/demo/conftest.py": HOOKS[hook], "suites/demo/library.py": LIBRARY}
    expect_incomplete_even_after_a_resume(
        project.build(EXCUSED, files, suite="retries = 1").waive("test_known_bug")
    )


def test_too_little_coverage_is_incomplete(project):
    expect_incomplete_even_after_a_resume(with_coverage(project, LIBRARY + UNTESTED))


def test_enough_coverage_is_go_though_a_retry_covers_less(project):
    run = with_coverage(project, LIBRARY).relgate("run", "--workers", 2)
    assert run.expect("GO").outcomes() == TEST_OUTCOMES


@pytest.mark.parametrize("ending", ["os.abort", "os._exit, 3"])
def test_a_worker_that_dies_after_its_last_test_is_incomplete(project, ending):
    tests = f"""
        import atexit, os, resource
        def test_a():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            atexit.register({ending})
        def test_b(): pass
        """
    run = project.build(tests).relgate("run", "--workers", 2).expect("INCOMPLETE", "status")
    assert run.outcomes() == {"test_a": "passed", "test_b": "passed"}


def test_a_test_that_exits_pytest_with_a_code_is_incomplete(project):
    project.build("import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('no licence', returncode=7)")
    run = project.relgate("run", "--workers", 1).expect("INCOMPLETE", "status")
    expect_outcome(run, "test_a", "passed")


def test_a_plugin_can_fail_the_session_because_a_collected_test_did_not_run(project):
    tests = "import pytest\ndef test_a(): pass\n@pytest.mark.skip\ndef test_b(): pass"
    project.build(tests, {"conftest.py": ALL_RAN}, suite='allow_skips = { test_b = "known" }')
    run = project.relgate("run", "--workers", 1).expect("INCOMPLETE", "status")
    assert run.outcomes() == {"test_a": "passed", "test_b": "skipped"}


def test_a_plugin_that_requires_every_collected_test_to_run_accepts_a_retry(project):
    tests = f"def test_a(): pass{FLAKE}def test_b(): pass"
    run = project.build(tests, {"conftest.py": ALL_RAN}, suite="retries = 1").relgate("run", "--workers", 1)
    assert run.expect("GO").outcomes() == {"test_a": "passed", "test_shaky": "flaky", "test_b": "passed"}


def leaking(scope):
    """Return the files of a package with a flaky test, and a fixture whose first teardown fails."""
    return {
        "pytest.ini": "[pytest]\npythonpath = suites/demo",
        "suites/demo/wide/__init__.py": "",
        "suites/demo/wide/conftest.py": f"""
            import pytest, events
            @pytest.fixture(scope="{scope}")
            def audit():
                yield
                assert not events.first_time("audit"), "three buckets leaked"
            """,
        "suites/demo/wide/test_wide.py": """
            import events
            class TestWide:
                def test_audited(self, audit): pass
                def test_shaky(self): assert not events.first_time("shaky"), "bad luck"
            """,
    }


@pytest.mark.parametrize("scope", ["class", "module", "package", "session"])
def test_no_retry_waiver_or_resume_excuses_the_teardown_of_a_wider_fixture(project, scope):
    project.build("def test_a(): pass", leaking(scope), suite="retries = 1")
    project.relgate("run", "--workers", 1).expect("NO-GO", "three buckets leaked")
    project.waive("*").relgate("run", "--resume").expect("NO-GO", "three buckets leaked")


def test_a_failed_teardown_of_a_function_fixture_is_retried_with_its_test(project):
    run = project.build("def test_a(): pass", leaking("function"), suite="retries = 1").relgate("run")
    expect_outcome(run.expect("GO"), "test_audited", "flaky")


@pytest.mark.parametrize(("persistent", "decision"), [(True, "INCOMPLETE"), (False, "GO")])
def test_a_throttled_session_teardown_blocks_until_that_teardown_succeeds(project, persistent, decision):
    tests = f"""
        import pytest, events
        from botocore.exceptions import ClientError
        @pytest.fixture(scope="session")
        def model():
            yield
            if {persistent} or events.first_time("throttled"):
                raise ClientError({{"Error": {{"Code": "ThrottlingException"}}}}, "DeleteModel")
            events.log("deleted")
        def test_a(model): pass
        def test_b(): pass
        """
    project.build(tests).relgate("run", "--workers", 1).expect(decision)
    assert project.events() == ([] if persistent else ["deleted"])


def test_enough_coverage_is_a_go_after_a_failover(project):
    tests = """
        import jobs, library
        def test_trains(): jobs.start(); library.trained()
        def test_b(): library.other()
        """
    library = {"suites/demo/library.py": "def trained():\n    return 1\ndef other():\n    return 2"}
    options = 'pytest_args = ["--cov=library", "--cov-fail-under=100"]'
    project.build(tests, library, env="plugins", regions="any", suite=options)
    project.relgate("run", "--fault", "quota-zero,region=us-west-2").expect("GO")


def test_a_warning_in_the_session_teardown_of_any_worker_is_an_error_if_the_suite_says_so(project):
    tests = """
        import time, warnings, pytest
        @pytest.fixture(scope="session")
        def client():
            yield
            warnings.warn("left open")
        def test_a(client): time.sleep(3)
        def test_b(): pass
        def test_c(): pass
        """
    project.build(tests, {"pytest.ini": "[pytest]\nfilterwarnings = error"})
    project.relgate("run", "--workers", 2).expect("NO-GO", "left open")
