"""Tests the verdict on reports that are lost, damaged, out of date or from another run."""

import hashlib
import json
import shutil
import subprocess

import pytest

from harness import Repo

TESTS = "def test_a(region): pass"


@pytest.fixture(scope="module")
def green(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("green")).create(TESTS, regions="all", env='py39", "py38').commit()
    repo.relgate("run", "--workers", 1).expect("GO")
    return repo


@pytest.fixture
def run(green, tmp_path):
    return green.copy(tmp_path / "copy")


pytestmark = pytest.mark.xdist_group("green")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: shutil.rmtree(path.parent), "no report from the shard demo.py38"),
        (lambda path: path.write_text(""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "cut short"),
        (lambda path: path.write_text(path.read_text().replace("us-east-1", "us-west-1")), "altered"),
        (lambda path: path.write_text('<testsuite><testcase name="test_a"/></testsuite>'), "names no plan"),
        (lambda path: shutil.copy(max(path.parent.parent.iterdir()) / "junit.xml", path), "is a copy"),
    ],
)
def test_a_damaged_report_makes_the_run_incomplete(run, damage, cause):
    damage(run.shards()[0] / "junit.xml")
    run.relgate("verdict").expect("INCOMPLETE", cause)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_windows_saved_again_still_counts(run, encoding):
    path = run.shards()[0] / "junit.xml"
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    run.relgate("verdict").expect("GO")


def test_a_resume_replaces_a_lost_report_that_held_only_passes(run):
    shutil.rmtree(run.shards()[0])
    run.relgate("run", "--resume").expect("GO")


def test_a_report_of_an_earlier_source_is_refused_with_what_differs(run):
    earlier = [shard.resolve() for shard in run.shards()]
    run.write("new.py", "")
    run.relgate("run", "-k", "nothing", "--workers", 1).expect("INCOMPLETE")
    for shard in earlier:
        shutil.copytree(shard, run.latest / "shards" / shard.name)
    run.relgate("verdict").expect("INCOMPLETE", "from another plan", "its source is", "its run is")


def test_an_edited_plan_is_refused(run):
    plan = run.latest / "plan.json"
    plan.write_text(plan.read_text().replace('"blocking": true', '"blocking": false'))
    done = run.relgate("verdict")
    assert (done.code, done.decision) == (3, None)
    assert "changed after it was frozen" in done.output


def test_a_resume_with_nothing_left_starts_nothing(run, tmp_path):
    before = run.shards()
    run.variables["RELGATE_ENVS_DIR"] = str(tmp_path / "unused")
    run.relgate("run", "--resume").expect("GO")
    assert run.shards() == before
    assert not (tmp_path / "unused").exists()


def test_a_resume_refuses_a_changed_candidate_but_not_new_waivers(run):
    run.write("waivers.toml", "")
    run.relgate("run", "--resume").expect("GO")
    run.relgate("run", "--resume", "--backend", "aws").refused("planned with")
    run.write("suites/demo/test_demo.py", TESTS + " # changed")
    run.relgate("run", "--resume").refused("suites/demo/test_demo.py was changed")


def test_reports_that_cannot_be_written_are_never_a_go(run):
    script = 'mount --bind reports reports && mount -o remount,bind,ro reports && exec "$@"'
    done = run.finish(run.start("verdict", under=["unshare", "-Urm", "sh", "-c", script, "sh"]))
    assert done.code == 3
    assert "cannot be written: Read-only file system" in done.output and "\nGO" not in done.output


def test_a_full_disk_is_never_a_go(run):
    script = 'mount -t tmpfs -o size=24k tmpfs reports && exec "$@"'
    done = run.finish(run.start("run", under=["unshare", "-Urm", "sh", "-c", script, "sh"]))
    assert done.code == 3
    assert "No space left" in done.output and "Traceback" not in done.output


def test_verify_accepts_a_local_go_only_when_told_to_and_only_for_what_was_tested(run):
    assert "not on real AWS" in run.relgate("verify", run.latest).output
    assert run.relgate("verify", run.latest).code == 1
    local = ("verify", run.latest, "--backend", "local")
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=run.root, text=True).strip()
    assert run.relgate(*local, "--commit", commit).code == 0
    assert run.relgate(*local, "--commit", "0" * 40).code == 1
    assert "no wheel" in run.relgate(*local, "--wheel", run.write("x-1-py3-none-any.whl", "x")).output
    assert "no image" in run.relgate(*local, "--image", "repo@sha256:" + "0" * 64).output
    (run.shards()[0] / "junit.xml").unlink()
    assert run.relgate(*local).code == 3


def test_the_attestation_names_the_commit_and_the_tests(green):
    statement = json.loads((green.latest / "attestation.json").read_text())
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=green.root, text=True).strip()
    assert statement["subject"][0]["digest"]["gitCommit"] == commit
    assert statement["predicateType"] == "https://in-toto.io/attestation/test-result/v0.1"
    assert (statement["predicate"]["result"], len(statement["predicate"]["passedTests"])) == ("WARNED", 4)
    [plan] = statement["predicate"]["configuration"]
    assert plan["digest"]["sha256"] == hashlib.sha256((green.latest / "plan.json").read_bytes()).hexdigest()
