"""A test's patches do not affect how its result and its jobs are recorded."""

from datetime import UTC, datetime

import pytest
from projects import expect_outcome, jobs_of

PATCHES = """
import contextlib, datetime, functools, json, os, tempfile, uuid
from unittest import mock
import freezegun, time_machine
from pyfakefs.fake_filesystem_unittest import Patcher

@contextlib.contextmanager
def in_a_removed_folder():
    before = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
    yield
    os.chdir(before)

def indented(value, dumps=json.dumps, **options):
    return dumps(value, **{**options, "indent": 2})

PATCHES = {
    "environ": lambda: mock.patch.dict(os.environ, {"MODE": "test"}),
    "empty environ": lambda: mock.patch.dict(os.environ, clear=True),
    "freezegun": lambda: freezegun.freeze_time("2001-02-03"),
    "time_machine": lambda: time_machine.travel(datetime.datetime(2001, 2, 3), tick=False),
    "sleep": lambda: mock.patch("time.sleep", side_effect=AssertionError("it slept")),
    "indented json": lambda: mock.patch("json.dumps", indented),
    "uuid4": lambda: mock.patch("uuid.uuid4", return_value=uuid.UUID(int=7)),
    "removed folder": in_a_removed_folder,
    "pyfakefs": Patcher,
    "constant json": lambda: mock.patch("json.dumps", return_value="{}"),
    "open": lambda: mock.patch("builtins.open", mock.mock_open()),
    "getpid": lambda: mock.patch("os.getpid", return_value=4194303),
}
"""
# boto3 can still send a request while one of these patches is active.
HARMLESS_TO_BOTO3 = [
    "environ",
    "empty environ",
    "freezegun",
    "time_machine",
    "sleep",
    "indented json",
    "uuid4",
    "removed folder",
    "pyfakefs",
]
ALL = [*HARMLESS_TO_BOTO3, "constant json", "open", "getpid"]

UNDER_A_PATCH = """
import pytest
from patches import PATCHES

@pytest.fixture(params={names})
def patched(request):
    with PATCHES[request.param]():
        yield

def test_passes(patched): pass
def test_fails(patched): pytest.fail("its own fault", pytrace=False)
"""


@pytest.fixture(scope="module")
def patched(new_project):
    tests = UNDER_A_PATCH.format(names=ALL)
    project = new_project().build(tests, {"suites/demo/patches.py": PATCHES}, env="plugins")
    return project.relgate("run", "--workers", 1)


@pytest.mark.xdist_group("patched")
@pytest.mark.parametrize("patch", ALL)
def test_a_result_is_recorded_under_a_patch(patched, patch):
    expect_outcome(patched, f"test_fails[{patch}]", "failed", "its own fault")
    [only] = expect_outcome(patched, f"test_passes[{patch}]", "passed")["detail"]["tries"]
    assert datetime.fromtimestamp(only["started"], UTC).year > 2001


def test_the_fake_file_system_of_pyfakefs_affects_only_the_test(project):
    tests = """
        import os
        def test_fake(fs, note):
            fs.create_file("/data/train.csv")
            note("written under a fake file system")
        def test_real(): assert not os.path.exists("/data/train.csv") and os.path.exists(__file__)
        def test_fake_to_the_end(fs_session): assert not os.path.exists(__file__)
        """
    run = project.build(tests, env="plugins").relgate("run", "--workers", 1).expect("GO", "3 tests passed")
    assert run.results("test_fake")[0]["detail"]["tries"][0]["notes"] == ["written under a fake file system"]


SCOPES = ["function", "class", "module", "package", "session"]


@pytest.mark.parametrize("clear", [False, True], ids=["kept", "cleared"])
def test_a_fixture_of_any_scope_may_patch_the_environment(project, clear):
    files = {}
    for number, scope in enumerate(SCOPES):
        files[f"suites/demo/with_{number}/__init__.py"] = ""
        files[f"suites/demo/with_{number}/conftest.py"] = f"""
            import os, pytest
            from unittest import mock
            @pytest.fixture(scope="{scope}", autouse=True)
            def environment():
                with mock.patch.dict(os.environ, {{"SCOPE": "{scope}"}}, clear={clear}):
                    yield
            """
        files[f"suites/demo/with_{number}/test_scope.py"] = f"""
            import os
            class TestPatched:
                def test_{scope}_passes(self): assert os.environ["SCOPE"] == "{scope}"
                def test_{scope}_fails(self): assert 0
                def test_{scope}_passes_too(self, region): assert region == "us-west-2"
            """
    run = project.build("", files, regions="any").relgate("run", "--workers", 1).expect("NO-GO")
    assert run.outcomes() == {
        f"test_{scope}_{name}": outcome
        for scope in SCOPES
        for name, outcome in (("passes", "passed"), ("fails", "failed"), ("passes_too", "passed"))
    }


@pytest.mark.parametrize("env", ["py39", "plugins"], ids=["plain", "pytest-subtests"])
def test_a_subtest_that_fails_under_a_patch_fails_its_test(project, env):
    tests = """
        import os, unittest
        from unittest import mock

        class TestParts(unittest.TestCase):
            def parts(self, wrong):
                for number in range(3):
                    with self.subTest(number):
                        self.assertNotEqual(number, wrong, "a wrong part")

            @mock.patch.dict(os.environ, clear=True)
            def test_empty_environ(self): self.parts(wrong=1)

            @mock.patch("json.dumps", lambda *_, **__: "{}")
            def test_constant_json(self): self.parts(wrong=1)

            @mock.patch.dict(os.environ, clear=True)
            def test_sound(self): self.parts(wrong=None)
        """
    run = project.build(tests, env=env).relgate("run", "--workers", 1).expect("NO-GO")
    expect_outcome(run, "test_empty_environ", "failed", "a wrong part")
    expect_outcome(run, "test_constant_json", "failed", "a wrong part")
    expect_outcome(run, "test_sound", "passed")


def test_a_subtest_that_is_reported_while_a_patch_is_in_force_fails_its_test(project):
    tests = """
        import os
        from unittest import mock

        def parts(subtests):
            for number in range(3):
                with subtests.test(number=number):
                    assert number != 1, "a wrong part"

        @mock.patch.dict(os.environ, clear=True)
        def test_empty_environ(subtests): parts(subtests)

        @mock.patch("json.dumps", lambda *_, **__: "{}")
        def test_constant_json(subtests): parts(subtests)
        """
    run = project.build(tests, env="plugins").relgate("run", "--workers", 1).expect("NO-GO")
    expect_outcome(run, "test_empty_environ", "failed", "a wrong part")
    expect_outcome(run, "test_constant_json", "failed", "a wrong part")


def test_a_time_limit_holds_under_a_frozen_clock(project):
    tests = """
        import threading, freezegun, pytest, time_machine
        pytestmark = pytest.mark.time_limit(1)
        @freezegun.freeze_time("2001-02-03")
        def test_freezegun(): threading.Event().wait(20)
        @time_machine.travel(0, tick=False)
        def test_time_machine(): threading.Event().wait(20)
        @pytest.mark.time_limit(600)
        @freezegun.freeze_time("2101-02-03")
        def test_in_the_future(): threading.Event().wait(1)
        """
    run = project.build(tests, env="plugins").relgate("run", "--workers", 1)
    expect_outcome(run, "test_freezegun", "failed", "time limit of 1 s")
    expect_outcome(run, "test_time_machine", "failed", "time limit of 1 s")
    expect_outcome(run, "test_in_the_future", "passed")


# The patch outlasts the test, so it is still in force when the test's job is stopped.
JOBS_UNDER_A_PATCH = """
import boto3, pytest
import jobs
from patches import PATCHES

@pytest.fixture(scope="module", params={names})
def prepared(request):
    client, wanted = boto3.client("sagemaker"), jobs.request("import time; time.sleep(600)")
    with PATCHES[request.param]():
        yield client, wanted

def test_leaves_a_job(prepared):
    client, wanted = prepared
    client.create_training_job(**wanted)

def test_finds_it_stopped(prepared):
    client, wanted = prepared
    job = client.describe_training_job(TrainingJobName=wanted["TrainingJobName"])
    assert job["TrainingJobStatus"] == "Stopped"
"""


@pytest.fixture(scope="module")
def patched_jobs(new_project):
    tests = JOBS_UNDER_A_PATCH.format(names=HARMLESS_TO_BOTO3)
    project = new_project().build(tests, {"suites/demo/patches.py": PATCHES}, env="plugins", regions="any")
    return project.relgate("run", "--workers", 1)


@pytest.mark.xdist_group("patched jobs")
@pytest.mark.parametrize("patch", HARMLESS_TO_BOTO3)
def test_a_job_that_is_left_running_under_a_patch_is_recorded_and_stopped(patched_jobs, patch):
    [job] = expect_outcome(patched_jobs, f"test_leaves_a_job[{patch}]", "passed")["jobs"]
    assert (job["status"], job["stopped_by"]) == ("Stopped", "cleanup")
    assert datetime.fromtimestamp(job["created"], UTC).year > 2001
    expect_outcome(patched_jobs, f"test_finds_it_stopped[{patch}]", "passed")


@pytest.mark.xdist_group("patched jobs")
def test_jobs_under_patches_leave_the_release_go(patched_jobs):
    assert len(jobs_of(patched_jobs.expect("GO"))) == len(HARMLESS_TO_BOTO3)
