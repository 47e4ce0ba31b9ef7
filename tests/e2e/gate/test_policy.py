"""Tests retries, resumes, waivers, selection and coverage through real runs."""

import json
import shutil
from datetime import date, timedelta

from harness import MODULE, Repo, wait_until
from relgate.candidate import source


def failing_once(tmp_path):
    return f"""
        import os
        def test_steady(): pass
        def test_shaky():
            first = not os.path.exists("{tmp_path}/ran")
            open("{tmp_path}/ran", "w").close()
            assert not first, "bad luck"
        """


def waiver(days=100, **fields):
    fields = {"test": "test_shaky", "owner": "us", "reason": "known"} | fields
    lines = [f'{name} = "{value}"' for name, value in fields.items()]
    return "\n".join(["[[waivers]]", *lines, f"expires = {date.today() + timedelta(days)}\n"])


def test_a_declared_retry_makes_a_failure_flaky(repo, tmp_path):
    run = (
        repo.create(failing_once(tmp_path), suite="retries = 1")
        .relgate("run")
        .expect("GO", "1 only on a retry")
    )
    assert run.outcomes() == {"test_steady": "passed", "test_shaky": "flaky"}


def test_neither_a_resume_nor_deleting_the_report_removes_a_failure(repo, tmp_path):
    repo.create(failing_once(tmp_path)).relgate("run").expect("NO-GO")
    run = repo.relgate("run", "--resume").expect("NO-GO", "bad luck")
    assert [attempt["outcome"] for attempt in run.results("test_shaky")[0]["detail"]["tries"]] == [
        "failed",
        "passed",
    ]
    assert len(run.results("test_steady")[0]["detail"]["tries"]) == 1
    shutil.rmtree(repo.shards()[0])
    shutil.rmtree(repo.latest / "launched")
    repo.relgate("run", "--resume").expect("INCOMPLETE", "may have held a failure")


def test_changed_waivers_apply_without_running_the_tests_again(repo, tmp_path):
    repo.create(failing_once(tmp_path)).relgate("run").expect("NO-GO")
    for mismatch in ({"env": "py38"}, {"backend": "aws"}, {"message": "other"}, {"test": "test_sha"}):
        repo.write("waivers.toml", waiver(**mismatch))
        assert "is unused" in repo.relgate("verdict").expect("NO-GO").output
    repo.write("waivers.toml", waiver(days=-2))
    assert "excuses nothing" in repo.relgate("verdict").expect("NO-GO").output
    repo.write("waivers.toml", waiver(days=3, suite="demo", message="bad luck"))
    run = repo.relgate("verdict").expect("GO", "1 waived")
    assert "expires on" in run.output
    assert run.verdict["waivers"][0]["owner"] == "us"
    assert run.results("test_shaky")[0]["detail"]["excused"] == "failed"


def test_no_waiver_excuses_a_collection_error_or_a_missing_test(repo):
    repo.create().write("suites/demo/test_broken.py", "import absent_package")
    repo.write("waivers.toml", waiver(test="*"))
    repo.relgate("run").expect("NO-GO", "absent_package")


def test_the_plan_decides_which_tests_apply_and_which_a_release_selects(repo):
    repo.create(
        """
        import pytest
        @pytest.mark.release
        def test_required(): pass
        def test_optional(): assert 0
        @pytest.mark.release
        @pytest.mark.needs_gpu
        def test_gpu(): assert 0
        @pytest.mark.release
        @pytest.mark.needs_feature("debugger")
        def test_feature(region): assert region == "us-west-2"
        @pytest.mark.release
        def test_allowed_skip(): pytest.skip("not today")
        """,
        regions="all",
        suite='select = "release"',
        more='[offers.us-east-1]\nfeatures = []\n[allow_skips]\ntest_allowed_skip = "known"',
    )
    repo.variables["CUDA_VISIBLE_DEVICES"] = ""
    run = repo.relgate("run").expect("GO", "Not covered: test_gpu (needs a GPU)")
    assert run.outcomes() == {
        "test_required": "passed",
        "test_gpu": "not_applicable",
        "test_feature": ["passed", "not_applicable"],
        "test_allowed_skip": "skipped",
    }
    repo.relgate("run", "demo", "--region", "eu-west-1", "-m", "not release").expect(
        "NO-GO", "test_optional", "eu-west-1"
    )


def test_a_test_that_applies_nowhere_needs_a_written_reason(repo):
    repo.create("import pytest\ndef test_a(): pass\n@pytest.mark.envs('py83')\ndef test_b(): pass")
    repo.relgate("run").expect("INCOMPLETE", "test_b (demo) is not covered: is for the env py83")
    with (repo.root / "gate.toml").open("a") as gate:
        gate.write('\n[[exclusions]]\nsuite = "demo"\ntest = "test_b"\nreason = "retired"')
    repo.relgate("run").expect("GO")


def test_an_env_requires_only_the_tests_that_are_marked_for_it(repo):
    tests = (
        "import pytest\n@pytest.mark.envs('py38')\ndef test_a(): "
        "pass\n@pytest.mark.envs('py39')\ndef test_b(): pass"
    )
    run = repo.create(tests, env='py39", "py38').relgate("run").expect("GO")
    assert [(result["env"], result["test"][-6:]) for result in run.verdict["results"]] == [
        ("py39", "test_b"),
        ("py38", "test_a"),
    ]


def test_a_non_blocking_command_suite_blocks_only_when_it_is_run_by_name(repo):
    report = (
        '<testsuite><testcase classname="c" name="ok"/><testcase name="bad"><failure '
        'message="no"/></testcase></testsuite>'
    )
    repo.write("report.xml", report)
    repo.create(
        more='[suites.tool]\nregions = "none"\nblocking = false\ncommand = ["cp", "report.xml", "{junit}"]'
    )
    run = repo.take_inventory().relgate("run").expect("GO")
    assert run.outcomes() == {"test_one": "passed", "ok": "passed", "bad": "failed"}
    assert "For information only: bad failed" in run.output
    repo.relgate("run", "tool").expect("NO-GO")
    repo.write("report.xml", '<testsuite><testcase classname="c" name="ok"/></testsuite>')
    repo.relgate("run", "tool").expect("INCOMPLETE", "bad has no result")
    (repo.root / "report.xml").unlink()
    repo.relgate("run", "tool").expect("INCOMPLETE", "No JUnit file")


def test_an_inventory_is_not_shrunk_by_accident(repo):
    repo.create("def test_a(): pass\ndef test_b(): pass").write(MODULE, "def test_a(): pass")
    repo.relgate("inventory").refused("would lose 1 test", "--allow-removed")
    skipping = repo.write("suites/demo/test_more.py", "import pytest\npytest.importorskip('absent_package')")
    repo.relgate("inventory", "--allow-removed").refused("is skipped during collection")
    skipping.unlink()
    assert repo.relgate("inventory", "--allow-removed").code == 0
    assert "test_b" not in (repo.root / "suites/demo/inventory.txt").read_text()


def test_a_candidate_that_changes_during_the_run_makes_it_incomplete(repo):
    repo.create("def test_a(): open('library.py', 'w').write('changed'); open('run.log', 'a').write('more')")
    repo.write("run.log", "")
    repo.write("library.py", "")
    repo.relgate("run").expect("INCOMPLETE", "library.py was changed")
    repo.relgate("run").expect("GO")


def test_two_runs_at_once_do_not_mix(repo):
    repo.create()
    processes = [repo.start("run"), repo.start("run")]
    assert [repo.finish(process).code for process in processes] == [0, 0]
    assert [len(list(folder.iterdir())) for folder in (repo.root / "reports").glob("2*/shards")] == [1, 1]


def test_a_waiver_for_one_failure_does_not_hide_another_of_the_same_test(repo):
    repo.create(
        "def test_shaky(request):\n    request.addfinalizer(lambda: 1 / 0)\n    assert 0, 'known bug'"
    )
    repo.write("waivers.toml", waiver(message="known bug"))
    repo.write("suites/demo/test_more.py", "def test_more(): pass")
    assert (
        "ZeroDivisionError" in repo.relgate("run").expect("NO-GO").results("test_shaky")[0]["detail"]["text"]
    )
    repo.write("waivers.toml", waiver(message="known bug") + waiver(message="ZeroDivisionError"))
    repo.relgate("verdict").expect("GO")


def test_a_kill_does_not_hide_that_the_candidate_changed(repo):
    tests = """
        import os, time
        def test_a(): open("library.py", "w").write("fixed")
        def test_b():
            open("library.py", "w").write("")
            open("started", "w").close()
            time.sleep(600)
        """
    repo.create(tests).write("library.py", "")
    process = repo.start("run", "--workers", 1)
    wait_until((repo.root / "started").exists)
    assert "still going" in repo.relgate("sweep").refused().output
    process.kill()
    repo.finish(process)
    assert set(
        repo.relgate("verdict").expect("INCOMPLETE", "library.py was changed").outcomes().values()
    ) == {"missing"}


def test_a_command_that_fails_without_a_failed_test_blocks(repo):
    script = """echo "<testsuite><testcase name='ok'/></testsuite>" > $0; exit 5"""
    repo.create(
        more=f'[suites.tool]\nregions = "none"\ncommand = {json.dumps(["sh", "-c", script, "{junit}"])}'
    )
    repo.write("suites/tool/inventory.txt", "[no env]\nok")
    repo.relgate("run", "tool").expect("INCOMPLETE", "status 5")


def test_a_gate_in_a_subfolder_has_the_whole_repository_as_its_source(repo):
    gate = Repo(repo.root / "gate").create()
    repo.write("src/library.py", "")
    repo.commit().write("src/library.py", "changed")
    snapshot = source.snapshot(gate.root)
    assert source.describe(gate.root, snapshot, [], []).uncommitted == ["../src/library.py"]
    assert "../src/library.py" in snapshot
