"""Tests what `relgate verify` accepts of waivers, commits and wheels."""

import json
import shutil

import pytest

from harness import ROOT, Repo
from packages import slim, wheel

TESTS = "def test_a(): pass\ndef test_b(): assert 0"
WAIVER = '[[waivers]]\ntest = "{}"\nowner = "ml team"\nreason = "It is known"\nexpires = 2099-01-31\n'
LISTED = 'of ml team excuses "{}" until 2099-01-31: It is known.'


def verify(repo, *options, run=None):
    return repo.relgate("verify", run or repo.latest, "--backend", "local", *options)


def attested_waivers(repo):
    statement = json.loads((repo.latest / "attestation.json").read_text())
    return statement["predicate"]["configuration"][0]["annotations"]["waivers"]


@pytest.fixture
def failed(repo, tmp_path):
    """A committed project whose run is NO-GO."""
    repo.write(".gitignore", "reports/\n__pycache__/\n")
    slim(repo, TESTS, tmp_path).commit().relgate("run").expect("NO-GO")
    return repo


def away_from_checkout(repo, tmp_path):
    shutil.copytree(repo.latest, tmp_path / "elsewhere" / "run")
    return Repo(tmp_path / "elsewhere")


def test_a_later_commit_that_changes_only_the_waivers_needs_no_new_run(failed):
    failed.write("waivers.toml", WAIVER.format("test_b"))
    done = verify(failed.commit(), "--commit", "HEAD")
    assert done.code == 0, done.output
    assert f"commit {failed.git('rev-parse', 'HEAD')[:12]}" in done.output
    assert "only the waivers have changed" in done.output
    assert f"A waiver {LISTED.format('test_b')}" in done.output

    failed.relgate("verdict").expect("GO")
    [waiver] = attested_waivers(failed)
    assert [waiver[key] for key in ("owner", "reason", "expires", "committed")] == [
        "ml team",
        "It is known",
        "2099-01-31",
        True,
    ]

    failed.write("notes.txt", "")
    done = verify(failed.commit(), "--commit", "HEAD")
    assert (done.code, "They differ in notes.txt" in done.output) == (1, True)
    assert verify(failed, "--commit", "HEAD~1").code == 0


def test_a_waiver_that_a_later_commit_has_withdrawn_does_not_count(repo, tmp_path):
    slim(repo, TESTS, tmp_path).write("waivers.toml", WAIVER.format("test_b"))
    repo.commit().relgate("run").expect("GO")
    repo.write("waivers.toml", "")
    repo.git("commit", "--all", "--message=Withdraw the waiver")
    done = verify(repo, "--commit", "HEAD")
    assert (done.code, "is NO-GO" in done.output, "was of the commit" in done.output) == (1, True, False)


@pytest.mark.parametrize("state", ["untracked", "staged", "ignored", "edited"])
def test_an_uncommitted_waiver_is_refused_unless_its_file_is_named(failed, state):
    if state == "edited":
        failed.write("waivers.toml", WAIVER.format("test_other"))
        failed.commit()
    failed.write("waivers.toml", WAIVER.format("*"))
    if state == "staged":
        failed.git("add", "waivers.toml")
    if state == "ignored":
        failed.write(".git/info/exclude", "waivers.toml")

    assert "is not committed" in failed.relgate("verdict").expect("GO").output
    assert [waiver["committed"] for waiver in attested_waivers(failed)] == [False]
    done = verify(failed)
    assert (done.code, "relies on a waiver that is not committed" in done.output) == (1, True)
    done = verify(failed, "--waivers", "waivers.toml")
    assert (done.code, f"An uncommitted waiver {LISTED.format('*')}" in done.output) == (0, True)


def test_away_from_its_checkout_a_run_has_the_waivers_of_its_commit(repo, tmp_path):
    slim(repo, TESTS, tmp_path).write("waivers.toml", WAIVER.format("test_b"))
    repo.commit().relgate("run").expect("GO")
    commit = "--commit", repo.git("rev-parse", "HEAD")
    here, there = verify(repo, *commit), verify(away_from_checkout(repo, tmp_path), *commit, run="run")
    assert (here.code, there.code, there.output.startswith(here.output)) == (0, 0, True)
    assert "only the waivers of the run's own commit apply" in there.output.removeprefix(here.output)


def test_a_waiver_of_a_commit_that_does_not_follow_the_runs_is_refused(failed):
    tested = failed.git("rev-parse", "HEAD")
    failed.git("checkout", "--orphan", "unrelated")
    failed.write("waivers.toml", WAIVER.format("*"))
    done = verify(failed.commit(), "--commit", tested)
    assert (done.code, "relies on a waiver that is not committed" in done.output) == (1, True)


def test_away_from_its_checkout_a_run_says_that_it_lacks_later_waivers(failed, tmp_path):
    waivers = failed.write("waivers.toml", WAIVER.format("test_b"))
    failed.commit().relgate("verdict").expect("GO")
    elsewhere = away_from_checkout(failed, tmp_path)
    done = verify(elsewhere, "--commit", "HEAD", run="run")
    assert done.code == 1
    assert "give its waivers.toml with --waivers" in done.output
    assert "There is no checkout here to look that up in" in done.output
    assert verify(elsewhere, "--waivers", waivers, run="run").code == 0


def test_the_waivers_of_a_first_release_run_are_not_accepted_in_silence_without_its_commit(tmp_path):
    stored = ROOT / "tests" / "released" / "format-1"
    repo = Repo(shutil.copytree(stored / "project", tmp_path / "project"))
    done = verify(repo, run=shutil.copytree(stored / "runs" / "go", tmp_path / "run"))
    assert (done.code, "not known whether those waivers were committed" in done.output) == (0, True)


def test_the_commit_may_be_any_revision(repo, tmp_path):
    slim(repo, "def test_a(): pass", tmp_path).commit().relgate("run").expect("GO")
    repo.git("tag", "--annotate", "--message=Release", "v1.0")
    repo.git("branch", "stable")
    for revision in ("HEAD", "v1.0", "stable", ":/Save", repo.git("rev-parse", "--short=4", "HEAD")):
        assert verify(repo, "--commit", revision).code == 0, revision
    for revision in ("v2.0", "", "--all", "HEAD:gate.toml"):
        done = verify(repo, f"--commit={revision}")
        assert (done.code, "git knows no such commit" in done.output) == (1, True), revision


def test_a_wheel_that_was_rebuilt_after_the_run_is_refused_without_being_named(repo, tmp_path):
    candidate = '[candidate]\nwheels = ["dist/*.whl"]\nimportable = true'
    slim(repo, "def test_a(): import tool", tmp_path, more=candidate).commit()
    wheel(repo.root / "dist", "tool")
    repo.relgate("run").expect("GO")
    done = verify(repo)
    assert (done.code, "dist/tool-9.0-py3-none-any.whl" in done.output) == (0, True)
    assert "No file was compared" in verify(away_from_checkout(repo, tmp_path), run="run").output

    wheel(repo.root / "dist", "tool", "VALUE = 2")
    done = verify(repo)
    assert (done.code, "but the run tested tool-9.0" in done.output) == (1, True)
