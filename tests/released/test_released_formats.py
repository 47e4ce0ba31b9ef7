"""What a released version stored is still judged, verified and resumed as it was."""

import json
import shutil
from pathlib import Path

import pytest

from harness import Repo

FIRST, SECOND = (Path(__file__).parent / name for name in ("format-1", "format-2"))
both_formats = pytest.mark.parametrize("data", [FIRST, SECOND], ids=["format 1", "format 2"])
# Sentences that relgate writes while it judges. Their wording is no part of a format.
WORDING = {"reasons", "notices", "next_command", "judged", "rerun", "why", "accepted"}


@pytest.fixture
def data():
    return FIRST


@pytest.fixture
def project(tmp_path, data):
    repo = Repo(shutil.copytree(data / "project", tmp_path / "project"))
    repo.data = data
    (tmp_path / "marks").mkdir()
    repo.variables["MARKS"] = str(tmp_path / "marks")
    return repo


def restore(project, name):
    """Make a stored run the project's latest, as if it had run in this folder."""
    run_dir = project.root / "reports" / stored_verdict(project, name)["run_id"]
    shutil.copytree(project.data / "runs" / name, run_dir)
    project.latest.symlink_to(run_dir.name)
    for path in run_dir.rglob("settings.json"):
        path.write_text(path.read_text().replace("/srv/gate/project", str(project.root)))
    return run_dir


def stored_verdict(project, name):
    return json.loads((project.data / "verdicts" / f"{name}.json").read_text())


def assert_holds(actual, stored, place="verdict"):
    """Require every stored field to have its stored value. Fields may have been added since."""
    if isinstance(stored, dict):
        for name in stored.keys() - WORDING:
            assert name in actual, f"{place} has lost {name}"
            assert_holds(actual[name], stored[name], f"{place}.{name}")
    elif isinstance(stored, list):
        assert len(actual) == len(stored), place
        for index, pair in enumerate(zip(actual, stored, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert actual == stored, place


def summary(verdict):
    fields = ("suite", "env", "region", "test", "outcome")
    return [tuple(result[name] for name in fields) for result in verdict["results"]]


@pytest.mark.parametrize(
    ("data", "name", "decision"),
    [
        (FIRST, "go", "GO"),
        (FIRST, "no-go", "NO-GO"),
        (FIRST, "interrupted", "INCOMPLETE"),
        (FIRST, "ci", "GO"),
        (SECOND, "go", "GO"),
    ],
)
def test_a_finished_run_gets_the_same_verdict(project, name, decision):
    restore(project, name)
    assert_holds(project.relgate("verdict").expect(decision).verdict, stored_verdict(project, name))


@pytest.mark.parametrize(("data", "name"), [(FIRST, "killed"), (FIRST, "killed-on-aws"), (SECOND, "killed")])
def test_a_killed_run_is_recovered_from_its_journals(project, name):
    restore(project, name)
    verdict, stored = (
        project.relgate("verdict").expect("INCOMPLETE", "killed").verdict,
        stored_verdict(project, name),
    )
    assert summary(verdict) == summary(stored)
    assert_holds(verdict["running_jobs"], stored["running_jobs"])
    assert bool(verdict["running_jobs"]) == (name == "killed-on-aws")


@both_formats
def test_the_attestation_is_the_same(project):
    restore(project, "go")
    project.relgate("verdict").expect("GO")
    statement = json.loads((project.latest / "attestation.json").read_text())
    stored = json.loads((project.data / "verdicts" / "go.attestation.json").read_text())
    assert statement["subject"] == stored["subject"]
    assert statement["predicate"]["passedTests"] == stored["predicate"]["passedTests"]


@pytest.mark.parametrize(("name", "code"), [("go", 0), ("ci", 0), ("no-go", 1), ("interrupted", 3)])
def test_only_a_go_is_verified_and_only_for_its_commit(project, name, code):
    verify = ("verify", restore(project, name), "--backend", "local", "--commit")
    assert project.relgate(*verify, stored_verdict(project, name)["candidate"]["commit"]).code == code
    assert project.relgate(*verify, "0" * 40).code == (code or 1)


@pytest.mark.parametrize(("data", "name"), [(FIRST, "interrupted"), (FIRST, "killed"), (SECOND, "killed")])
def test_an_unfinished_run_is_resumed_to_a_go(project, name):
    restore(project, name)
    run = project.relgate("run", "--resume").expect("GO")
    assert run.verdict["plan_hash"] == stored_verdict(project, name)["plan_hash"]
    for before, after in zip(stored_verdict(project, name)["results"], run.verdict["results"], strict=True):
        if before["outcome"] == "passed":
            assert len(after["detail"]["tries"]) == 1


def test_a_stored_failure_survives_a_resume(project):
    restore(project, "no-go")
    project.relgate("run", "--resume").expect("NO-GO", "it was told to break")


def test_a_ci_job_that_is_run_again_completes_the_stored_artifacts(project, tmp_path):
    downloads = shutil.copytree(project.data / "runs" / "ci", tmp_path / "downloads")
    lost = shutil.move(downloads / "demo.py39.us-east-1", tmp_path / "lost")
    project.relgate("verdict", downloads, folder=downloads).expect("INCOMPLETE")
    project.relgate("run", "demo", "--plan", lost / "plan.json", "--region", "us-east-1").expect("PASS")
    shutil.copytree(project.latest, downloads / "again")
    verdict = project.relgate("verdict", downloads, folder=downloads).expect("GO").verdict
    assert summary(verdict) == summary(stored_verdict(project, "ci"))


@both_formats
def test_the_stored_settings_and_inventories_give_the_same_plan(project, tmp_path):
    assert project.relgate("plan", "--out", tmp_path / "plan.json").code == 0
    plan = json.loads((tmp_path / "plan.json").read_text())
    stored = json.loads((project.data / "runs" / "go" / "plan.json").read_text())
    for name in ("regions", "envs", "suites", "exclusions", "quotas", "prices", "required", "files"):
        assert_holds(plan[name], stored[name], name)


def test_the_inventories_are_written_again_as_they_are(project):
    project.take_inventory()
    for path in (project.data / "project").glob("suites/*/inventory.txt"):
        assert (project.root / path.relative_to(project.data / "project")).read_text() == path.read_text()


def test_a_stored_go_is_a_baseline_without_metrics_and_a_part_of_the_history(project):
    run_dir = restore(project, "go")
    shutil.copy(project.data / "verdicts" / "go.json", run_dir / "verdict.json")
    changes = project.relgate("run", "--baseline", run_dir).expect("GO").verdict["baseline"]
    assert [changes[name] for name in ("run_id", "added", "removed", "packages")] == [
        run_dir.name,
        [],
        [],
        [],
    ]
    assert json.loads((project.latest / "plan.json").read_text())["baseline"]["has_metrics"] is False
    assert project.relgate("history").output.startswith("2 runs: 2 GO.")


@pytest.mark.parametrize("data", [SECOND])
def test_the_metrics_of_a_stored_go_are_compared(project):
    run_dir = restore(project, "go")
    shutil.copy(project.data / "verdicts" / "go.json", run_dir / "verdict.json")
    tests = project.root / "suites/demo/test_demo.py"
    tests.write_text(tests.read_text().replace("0.9", "0.8"))
    project.relgate("run", "--baseline", run_dir).expect("NO-GO", "accuracy", "0.9", "0.8")
