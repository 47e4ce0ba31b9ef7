"""Runs the drill's command line on a small project."""

import hashlib
import os
import re
from pathlib import Path

import pytest
from drill.copies import toml_of

from harness import ROOT, Repo

TESTS = """
import iniconfig

ARGUMENTS = "from sagemaker_training import mapping; print(*mapping.to_cmd_args({'epochs': 2}))"

def test_comments():
    assert iniconfig.COMMENTCHARS == "#;", "a comment character is lost"

def test_comments_too():
    assert False, "the drill must not select this one"

def test_count(record_metric):
    record_metric("characters", len(iniconfig.COMMENTCHARS))

def test_arguments(run_in_runtime):
    done = run_in_runtime(["-c", ARGUMENTS], timeout=300).succeeded()
    assert done.stdout.strip() == "--epochs 2", "the arguments are wrong"
"""
COMMENTS = {"part": "sdk", "path": "iniconfig/_parse.py", "old": '"#;"', "new": '"#"'}
ARGUMENTS = {"part": "runtime", "path": "sagemaker_training/mapping.py", "test": "test_arguments"}
DEFECTS = {
    "in-sdk": {**COMMENTS, "test": "test_comments", "says": "comment character is lost"},
    "silent": {
        **COMMENTS,
        "test": "test_count",
        "says": "characters has regressed to 1, from 2",
        "silent": True,
    },
    "in-runtime": {**ARGUMENTS, "old": '"--%s"', "new": '"++%s"', "says": "arguments are wrong"},
    "harmless": {**ARGUMENTS, "old": '"-%s"', "new": '"+%s"', "says": "arguments are wrong"},
    "botched": {**ARGUMENTS, "old": "import itertools", "new": "import nope", "says": "arguments are wrong"},
    "stale": {**ARGUMENTS, "old": "no such code", "new": "other", "says": "arguments are wrong"},
}

pytestmark = pytest.mark.xdist_group("drill")


def edited_files(install_light):
    """Return the hash of every installed file that the defects could change, including bytecode."""
    return {
        path: hashlib.sha256(path.read_bytes()).hexdigest()
        for defect in (COMMENTS, ARGUMENTS)
        for folder in [Path(install_light("py39", defect["part"]).folder)]
        for path in [*folder.glob(f"lib/*/*/{Path(defect['path']).parent}/**/*"), *folder.glob("bin/*")]
        if path.is_file()
    }


def drill(repo, *arguments):
    repo.variables["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "src")])
    return repo.finish(repo.start(*arguments, module="drill"))


@pytest.fixture(scope="module")
def originals(install_light):
    return edited_files(install_light)


@pytest.fixture(scope="module")
def project(tmp_path_factory, originals):
    repo = Repo(tmp_path_factory.mktemp("drilled")).create(
        TESTS, more='[[metrics]]\nname = "characters"\ntest = "test_count"\nbetter = "higher"\ntolerance = 0'
    )
    common = {"what": "It is broken", "suite": "demo", "env": "py39"}
    lines = []
    for name, fields in DEFECTS.items():
        lines += [f"[{name}]", toml_of(common | fields)]
    repo.write("drill/defects.toml", "\n".join(lines))
    return repo


@pytest.fixture(scope="module")
def good(project):
    return drill(project, "in-sdk", "in-runtime", "silent")


@pytest.fixture(scope="module")
def bad(project):
    return drill(project, "harmless", "botched", "stale")


def table(run):
    return dict(re.findall(r"^(\S+) +(caught|MISSED|ERROR) +demo ", run.output, re.MULTILINE))


def test_caught_defects_pass_the_drill(good):
    assert (good.code, table(good)) == (0, dict.fromkeys(["in-sdk", "in-runtime", "silent"], "caught")), (
        good.output
    )


def test_only_the_defects_test_runs(good, project):
    (log,) = project.root.glob("reports/drill-*/in-sdk/gate.log")
    assert "NO-GO" in log.read_text()
    assert "must not select" not in log.read_text()


def test_an_uncaught_defect_fails_the_drill(bad):
    assert (bad.code, table(bad)["harmless"]) == (1, "MISSED"), bad.output
    assert "nox -s drill -- harmless botched stale" in bad.output


def test_a_failure_for_another_reason_does_not_count_as_caught(bad):
    assert table(bad)["botched"] == "ERROR", bad.output
    assert "failed, but without saying /arguments are wrong/" in bad.output


def test_an_edit_that_does_not_apply_is_an_error(bad):
    assert table(bad)["stale"] == "ERROR", bad.output
    assert "has 'no such code' 0 times" in bad.output


def test_the_installed_env_is_untouched(good, bad, originals, install_light):
    assert any(path.suffix == ".pyc" for path in originals)
    assert edited_files(install_light) == originals


def test_a_drill_writes_neither_the_latest_run_nor_duration_estimates(good, bad, project):
    assert [path.name[:6] for path in (project.root / "reports").iterdir()] == ["drill-", "drill-"]


def test_a_misspelt_name_is_refused_with_a_suggestion(project):
    drill(project, "in-skd").refused('Did you mean "in-sdk"?')
