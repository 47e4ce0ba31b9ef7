"""Tests that the source counts as that of its commit only if git can show that it is."""

import json
import subprocess

import pytest

from harness import Repo, wait_until
from relgate.candidate import source


def git(repo, *arguments):
    settings = [
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "protocol.file.allow=always",
    ]
    subprocess.run(["git", *settings, *map(str, arguments)], cwd=repo.root, check=True, capture_output=True)


def described(repo):
    return source.describe(repo.root, source.snapshot(repo.root), [], [])


@pytest.fixture
def with_submodule(repo, tmp_path):
    library = Repo(tmp_path / "library")
    library.write("code.py", "VALUE = 1")
    library.commit()
    git(repo.create().commit(), "submodule", "add", library.root, "vendor/library")
    return repo.commit()


def test_a_git_diff_that_fails_is_no_clean_tree(repo):
    repo.create().write("library.py", "broken")
    repo.write(".gitattributes", "*.py filter=absent")
    git(repo.commit(), "config", "filter.absent.required", "true")
    repo.write("library.py", "mended")

    run = repo.relgate("run").expect("GO")
    assert "may have uncommitted changes, because git diff failed" in run.output
    refusal = repo.relgate("verify", repo.latest, "--backend", "local")
    assert refusal.code == 1
    assert "clean filter 'absent' failed" in refusal.output
    subjects = json.loads((repo.latest / "attestation.json").read_text())["subject"]
    assert "gitCommit" not in subjects[0]["digest"]


def test_a_repository_that_git_cannot_read_is_not_committed(repo, monkeypatch):
    repo.create().commit()
    assert described(repo).is_committed
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert "git cannot be run" in described(repo).git_error
    repo.write(".git/index", "damaged")
    assert "index" in described(repo).git_error
    assert not described(repo).is_committed


def test_a_repository_without_a_commit_has_no_error(repo):
    git(repo.create(), "init")
    assert (described(repo).commit, described(repo).git_error) == ("", "")


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_a_change_that_git_was_told_to_overlook_is_uncommitted(repo, flag):
    repo.create().write("library.py", "broken")
    git(repo.commit(), "update-index", flag, "library.py")
    assert described(repo).is_committed
    repo.write("library.py", "mended")
    assert described(repo).uncommitted == ["library.py"]


def test_a_submodule_that_is_not_checked_out_gives_a_verdict(with_submodule, tmp_path):
    git(with_submodule, "clone", ".", tmp_path / "clone")
    clone = Repo(tmp_path / "clone")
    clone.relgate("run").expect("GO")
    assert clone.relgate("verify", clone.latest, "--backend", "local").code == 0


def test_changes_in_a_submodule_are_uncommitted_even_if_git_ignores_them(with_submodule):
    repo, library = with_submodule, Repo(with_submodule.root / "vendor/library")
    git(repo, "config", "submodule.vendor/library.ignore", "all")
    assert described(repo).is_committed
    assert "vendor/library/code.py" in source.snapshot(repo.root)
    library.write("code.py", "VALUE = 2")
    library.write("new.py", "")
    assert described(repo).uncommitted == ["vendor/library/code.py", "vendor/library/new.py"]
    library.commit()
    assert described(repo).uncommitted == ["vendor/library"]


@pytest.mark.parametrize("saved_plan", [False, True])
def test_ignored_code_must_not_change_before_a_resume(repo, tmp_path, saved_plan):
    repo.create("def test_a(): open('generated/by_a_test.py', 'w').close()\ndef test_b(): pass").commit()
    repo.write(".git/info/exclude", "generated/")
    git(repo, "worktree", "add", "generated/other")
    unimportant = ("output.log", "tools/pyvenv.cfg", "tools/installed.py", "other/noxfile.py")
    for name in ("model.py", *unimportant):
        repo.write(f"generated/{name}", "1")
    repo.relgate("plan", "--out", tmp_path / "plan.json")
    run = ["run", "--plan", tmp_path / "plan.json"] if saved_plan else ["run"]
    repo.relgate(*run, "-k", "test_a").expect("INCOMPLETE")

    for name in ("model.py", "new.py", *unimportant):
        repo.write(f"generated/{name}", "2")
    changes = "planned: generated/model.py was changed; generated/new.py was added. Undo"
    repo.relgate(*run, "--resume").refused(changes)
    repo.write("generated/model.py", "1")
    (repo.root / "generated/new.py").unlink()
    repo.relgate(*run, "--resume").expect("GO")
    assert repo.relgate("verify", repo.latest, "--backend", "local").code == 0


def test_ignored_code_that_changes_during_a_run_keeps_it_from_being_resumed(repo):
    repo.create("def test_a(): open('generated/model.py', 'w').close()\ndef test_b(): pass").commit()
    repo.write(".git/info/exclude", "generated/")
    (repo.write("generated/model.py", "1").parent / ".git").symlink_to("absent")
    repo.relgate("run", "-k", "test_a").expect("INCOMPLETE")
    repo.relgate("run", "--resume").refused("generated/model.py was changed")


def test_a_killed_run_can_be_resumed_though_its_tests_generated_code(repo):
    tests = """
        import os, time
        def test_a():
            if not os.path.exists("generated.py"):
                open("generated.py", "w").close()
                time.sleep(3600)
        """
    repo.create(tests).commit().write(".git/info/exclude", "generated.py")
    process = repo.start("run")
    wait_until((repo.root / "generated.py").exists)
    process.kill()
    repo.finish(process)
    repo.relgate("run", "--resume").expect("GO")
