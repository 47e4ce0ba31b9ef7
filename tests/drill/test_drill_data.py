"""Tests the parts of the drill that do not run the gate."""

import re
import shutil
from datetime import date

import pytest
from drill.findings import Status, judge

from drill import copies, defects, tables, trial
from harness import ROOT
from relgate import config
from relgate.errors import GateError
from relgate.verdict.model import Decision, Detail, Outcome, Result, Verdict

FIELDS = {
    "what": "It is broken",
    "part": "sdk",
    "path": "code.py",
    "old": "1",
    "new": "2",
    "suite": "demo",
    "env": "py39",
    "test": "test_one",
    "says": "wrong sum",
}


def defect(**changes):
    return defects.Defect(**FIELDS | changes)


@pytest.fixture(scope="module")
def project():
    return config.load(ROOT)


def test_the_docs_list_every_defect(project):
    rows = (ROOT / "docs/drill.md").read_text(encoding="utf-8").partition("## The defects")[2].splitlines()
    assert [row for row in rows if row.startswith("|")] == list(tables.markdown(defects.load(project))), (
        "Paste the output of: nox -s drill -- --list"
    )


def test_every_suite_has_a_defect(project):
    assert {entry.suite for entry in defects.load(project).values()} == set(project.gate.suites)


def test_the_edits_of_the_trainer_still_apply(project, tmp_path):
    trainer_defects = {
        name: entry for name, entry in defects.load(project).items() if entry.part == "trainer"
    }
    assert trainer_defects
    for name, entry in trainer_defects.items():
        shutil.copytree(project.suite_path(entry.suite) / trial.TRAINER.parent, tmp_path / name)
        copies.apply(entry, tmp_path / name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"suite": "dmeo"}, 'Did you mean "demo"?'),
        ({"env": "py38"}, 'has no env "py38"'),
        ({"test": "test_eno"}, 'Did you mean "test_one"?'),
        ({"part": "skd"}, 'Did you mean "sdk"?'),
        ({"path": "../code.py"}, "is not inside the sdk"),
        ({"path": "."}, "is not inside the sdk"),
        ({"new": "1"}, "nothing would break"),
        ({"old": ""}, "either old and new, or remove"),
        ({"old": "", "new": ""}, "either old and new, or remove"),
        ({"says": "("}, "not a regular expression"),
        ({"says": "sum|"}, "would match any failure"),
    ],
)
def test_bad_data_is_refused(repo, changes, message):
    lines = [f"{key} = '{value}'" for key, value in (FIELDS | changes).items()]
    repo.create().write("drill/defects.toml", "\n".join(["[example]", *lines]))
    with pytest.raises(GateError, match=f"defects.toml: example.*{re.escape(message)}"):
        defects.load(config.load(repo.root))


def test_a_file_without_defects_is_refused(repo):
    repo.create().write("drill/defects.toml", "")
    with pytest.raises(GateError, match="has no defects"):
        defects.load(config.load(repo.root))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"path": "gone.py"}, "has no file gone.py"),
        ({"path": "gone", "remove": True}, "has no gone"),
        ({"old": "x"}, "2 times, not once"),
        ({"new": "("}, "syntax error in code.py"),
        ({"path": "link/code.py"}, "out of the copy"),
    ],
)
def test_an_edit_that_does_not_apply_is_refused(tmp_path, changes, message):
    copy = tmp_path / "copy"
    copy.mkdir()
    (copy / "link").symlink_to(tmp_path)
    for folder in (tmp_path, copy):
        (folder / "code.py").write_text("x = 1\ny = x\n")
    with pytest.raises(GateError, match=message):
        copies.apply(defect(**changes), copy)


def test_removing_a_package_deletes_its_subfolders(tmp_path):
    (tmp_path / "package/inner").mkdir(parents=True)
    copies.apply(defect(path="package", remove=True), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("test", "outcome", "detail", "decision", "status"),
    [
        ("test_one", "failed", {"message": "a wrong\n  sum"}, "NO-GO", Status.CAUGHT),
        ("test_one", "failed", {"message": "ImportError", "text": "wrong sum"}, "NO-GO", Status.ERROR),
        ("test_other", "failed", {"message": "wrong sum"}, "NO-GO", Status.ERROR),
        ("test_one", "infra", {"message": "wrong sum"}, "INCOMPLETE", Status.ERROR),
        ("test_one", "failed", {"message": "wrong sum"}, "PASS", Status.MISSED),  # A non-blocking suite.
        ("test_one", "waived", {"message": "wrong sum"}, "PASS", Status.MISSED),
        ("test_one", "passed", {}, "NO-GO", Status.MISSED),
    ],
)
def test_what_counts_as_caught(test, outcome, detail, decision, status):
    result = Result(suite="demo", test=f"file.py::{test}", outcome=Outcome(outcome), detail=Detail(**detail))
    verdict = Verdict(decision=Decision(decision), judged=date.min, counts={}, reasons=[], results=[result])
    assert judge(defect(), verdict, verdict.decision.exit_code).status is status
