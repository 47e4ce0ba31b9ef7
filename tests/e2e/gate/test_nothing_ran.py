"""Tests runs in which some tests did not run. Plain pytest and a JUnit merge would report success."""

import os
import signal

import pytest

from harness import MODULE, wait_until

TWO = "def test_a(): pass\ndef test_b(): pass\n"


def test_a_complete_release_is_go_in_every_region_on_both_pythons(repo):
    repo.create(
        """
        import os, sys, unittest
        import pytest

        @pytest.fixture(scope="module")
        def remembered(region):
            return region

        def test_region(region, remembered, py_version, sagemaker_regions):
            assert [region] == [remembered] == [os.environ["AWS_DEFAULT_REGION"]] == sagemaker_regions
            assert py_version == "py%d%d" % sys.version_info[:2]

        class TestFresh(unittest.TestCase):
            def test_instance(self):
                assert not hasattr(self, "used")
                self.used = True

        @pytest.mark.xfail
        def test_xpass():
            pass
        """,
        regions="all",
        env='py39", "py38',
    )
    run = repo.relgate("run", "--workers", 1).expect("GO", "12 tests passed", "local")
    places = {(result["python"][:3], result["region"]) for result in run.results("test_region")}
    assert places == {(python, region) for python in ("3.8", "3.9") for region in ("us-west-2", "us-east-1")}
    assert run.results("test_region")[0]["test"] == f"{MODULE}::test_region"


def test_a_missing_interpreter_is_incomplete_with_the_remedy(repo):
    repo.create()
    gate = repo.root / "gate.toml"
    gate.write_text(gate.read_text().replace('"3.9"', '"3.9.999"'))
    run = repo.nox("-s", "release")
    assert (run.code, run.decision) == (1, "INCOMPLETE")
    assert "uv python install 3.9.999" in run.reasons


def test_a_suite_that_cannot_be_started_is_incomplete_with_the_real_cause(repo):
    run = repo.create(suite='workdir = "absent"').relgate("run")
    run.expect("INCOMPLETE", "The workdir of the suite demo, absent, does not exist")
    assert run.verdict["next_command"] == "nox -s release"
    assert "cannot be written" not in run.output


def test_a_region_in_which_everything_skips_blocks_even_if_the_skips_are_allowed(repo):
    tests = "import pytest\ndef test_a(region):\n    if region == 'us-east-1': pytest.skip('not here')"
    repo.create(tests, regions="all", suite='allow_skips = { test_a = "known" }')
    repo.relgate("run").expect("INCOMPLETE", "demo is not covered in us-east-1")


@pytest.mark.parametrize(
    ("module", "decision", "cause"),
    [
        (
            "import pytest\npytest.importorskip('absent_package')\n" + TWO,
            "INCOMPLETE",
            "could not import 'absent_package'",
        ),
        ("def test_a(): pass\ndef test_renamed(): pass", "INCOMPLETE", "test_b has no result"),
        (None, "INCOMPLETE", "deleted, renamed or ignored"),
        ("import absent_package", "NO-GO", "No module named 'absent_package'"),
        (
            "import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('bye', returncode=0)",
            "INCOMPLETE",
            "test_b has no result",
        ),
        ("import os\ndef test_a(): os._exit(0)\ndef test_b(): pass", "NO-GO", "crashed or exited"),
        ("import os\nos._exit(0)", "INCOMPLETE", "workers died"),
        (
            "import pytest\ndef test_a(): pass\n@pytest.mark.parametrize('x', [])\ndef test_b(x): pass",
            "INCOMPLETE",
            "empty parameter set",
        ),
    ],
)
def test_a_listed_test_that_does_not_run_blocks(repo, module, decision, cause):
    repo.create(TWO)
    repo.write(MODULE, module) if module else (repo.root / MODULE).unlink()
    repo.relgate("run", "--workers", 1).expect(decision, cause)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("pytest.ini", "[pytest]\naddopts = --collect-only", "--collect-only"),
        ("pytest.ini", "[pytest]\naddopts = --setup-only", "--setup-only"),
        ("pytest.ini", "[pytest]\naddopts = -k 'not test_b'", "deselected"),
        ("pytest.ini", "[pytest]\naddopts = --no-such-option", "--no-such-option"),
        ("conftest.py", "import absent_package", "absent_package"),
        ("conftest.py", "def pytest_collection_modifyitems(items): items.pop()", "deselected"),
        ("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1", "status 1"),
    ],
)
def test_settings_that_drop_tests_block_even_a_suites_own_session(repo, name, text, cause):
    repo.create(TWO).write(name, text)
    repo.relgate("run", "demo", "--workers", 1).expect("INCOMPLETE", cause)


def test_stopping_at_the_first_failure_leaves_the_rest_missing_though_the_failure_is_waived(repo):
    repo.create("def test_a(): assert 0\ndef test_b(): pass\ndef test_c(): pass")
    repo.write("pytest.ini", "[pytest]\naddopts = -x")
    repo.write(
        "waivers.toml", '[[waivers]]\ntest = "test_a"\nowner = "us"\nreason = "known"\nexpires = 2999-01-01'
    )
    repo.relgate("run", "--workers", 1).expect("INCOMPLETE", "stopping after 1 failures")


def test_a_narrowed_release_is_incomplete_but_a_narrowed_suite_passes(repo):
    repo.create("def test_a(): pass\ndef test_b(): assert 0")
    repo.relgate("run", "-k", "test_a").expect("INCOMPLETE", "narrowed by -k test_a", "left it out")
    repo.relgate("run", "demo", "-k", "test_a").expect("PASS", "left out 1 test")
    repo.relgate("run", "demo", "-k", "tset_a").expect("INCOMPLETE", "left out 2 tests")


def test_a_suite_without_an_inventory_is_incomplete_with_the_command(repo):
    run = repo.create(listed=False).relgate("run").expect("INCOMPLETE", "no inventory")
    assert run.verdict["next_command"] == "relgate inventory demo"


def test_a_test_outside_the_inventory_counts_and_is_pointed_out(repo):
    repo.create(TWO).write("suites/demo/test_new.py", "def test_new(): assert 0")
    assert "Not in the inventory" in repo.relgate("run").expect("NO-GO", "test_new").output


def test_a_deadline_ends_the_run(repo):
    repo.create("import time\ndef test_a(): time.sleep(600)", top="deadline = 1")
    repo.relgate("run").expect("INCOMPLETE", "deadline of 1 s")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_test_is_missing_and_its_process_ends(repo, tmp_path, send, number):
    mark = tmp_path / "pid"
    repo.create(
        f"""
        import os, time
        def test_a(): pass
        def test_b():
            os.symlink(f"/proc/{{os.getpid()}}/cwd", "{mark}")
            time.sleep(600)
        """
    )
    process = repo.start("run", "--workers", 1)
    wait_until(mark.exists)
    send(process.pid, number)
    run = repo.finish(process)
    wait_until(lambda: not mark.exists())
    if number == signal.SIGKILL:
        run = repo.relgate("verdict")
    run.expect("INCOMPLETE", "killed" if number == signal.SIGKILL else number.name)
    assert run.outcomes() == {"test_a": "passed", "test_b": "missing"}
    assert run.verdict["next_command"] == "nox -s release -- --resume"
