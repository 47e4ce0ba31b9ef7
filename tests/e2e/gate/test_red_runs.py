"""From a red verdict to its cause, and the commands that it says to type."""

import json
import os
import re
import signal
import sys

import pytest

from harness import MODULE, Repo, wait_until
from packages import slim, unbuildable, wheel

TRAINS = """
import jobs

def train(script):
    job = jobs.wait(jobs.start(script))
    assert job["TrainingJobStatus"] == "Completed"

def test_key(): train("import json\\nprint('1/2' + '\\\\b' * 3 + '\\\\r2/2')\\n{}['rate']")
def test_memory(): train("raise MemoryError")
def test_library(): train("import json\\njson.loads('')")
def test_own_words():
    train("import logging\\ntry: {}[0]\\nexcept KeyError: logging.exception('')\\n"
          "open('/opt/ml/output/failure', 'w').write('It diverged')\\nexit(1)")
"""
QUOTES_AN_ERROR = """
import subprocess, sys, pytest

@pytest.mark.parametrize("number", range(12))
def test_a(number):
    command = [sys.executable, "-c", "import absent", str(number)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.args} has failed:\\n{done.stderr}"
"""


@pytest.mark.parametrize("sdk", ["2", "3"])
def test_a_typo_in_the_starters_script_is_found_debugged_and_fixed(repo, sdk):
    repo.relgate("init", "--sdk", sdk)
    script = repo.root / "suites/starter/workloads/train.py"
    sound = script.read_text()
    script.write_text(sound.replace("losses.append(", "loses.append("))
    line = sound[: sound.index("losses.append(")].count("\n") + 1
    cause = rf"NameError: name 'loses' is not defined.* \(train.py, line {line}\)"

    run = repo.relgate("run", "--region", "us-west-2").expect("NO-GO")
    assert re.search(cause, "".join(run.output.splitlines()[-4:])), run.output
    assert (repo.root / re.search(r"request and logs: (.*)", run.output)[1] / "algo-1.log").is_file()

    debugged = repo.paste(re.search(r"To debug it: (.*)", run.output)[1])
    assert debugged.code == 1 and re.search(cause, debugged.output.splitlines()[-1]), debugged.output

    script.write_text(sound)
    repo.paste(run.next_command).expect("PASS")


def test_each_script_has_its_own_cause_and_a_log_has_no_backspaces(repo):
    run = repo.create(TRAINS, regions="any").relgate("run")
    run.expect("NO-GO", "KeyError: 'rate' (train.py, line 3)", "MemoryError (train.py, line 1)")
    assert re.search(r"JSONDecodeError: .* \(json/decoder.py, line \d+, from train.py, line 2\)", run.reasons)
    assert "The script failed: It diverged. The last error in its log is KeyError: 0" in run.reasons
    assert "MemoryError" in (repo.latest / "summary.md").read_text()
    assert "\n2/2\n" in run.results("test_key")[0]["jobs"][0]["log_tail"]


def test_tests_that_quote_one_error_share_one_reason(repo):
    [reason] = repo.create(QUOTES_AN_ERROR).relgate("run").expect("NO-GO").verdict["reasons"]
    assert reason.startswith("12 tests failed") and reason.endswith("No module named 'absent'.")


def test_the_next_command_works_with_wheels_for_two_envs_and_does_not_spoil_resuming(repo, tmp_path):
    tests = """
        import os, sys
        def test_a(): assert sys.version_info[1] != 8 or not os.environ.get("BREAK")
        def test_b(run_in_runtime): run_in_runtime(["-c", "import ours"]).succeeded()
        """
    repo.create(tests, env='py39", "py38').variables["BREAK"] = "1"
    wheels = [f"--wheel={env}={wheel(tmp_path, 'ours')}" for env in ("py39", "py38")]
    run = repo.relgate("run", *wheels, "-k", "test_a").expect("NO-GO")
    repo.paste(run.next_command).expect("NO-GO", "py38")
    resumed = repo.relgate("run", "--resume").expect("NO-GO")
    assert (resumed.verdict["run_id"], resumed.outcomes()["test_b"]) == (run.verdict["run_id"], "passed")


def test_a_suite_is_resumed_past_a_run_that_repeated_one_of_its_tests(repo):
    repo.create("def test_a(): assert False\ndef test_b(): pass", suite='pytest_args = ["-x", "-n0"]')
    run = repo.relgate("run", "demo").expect("NO-GO")
    repo.paste(run.next_command).expect("NO-GO")
    assert repo.relgate("run", "demo", "--resume").verdict["run_id"] == run.verdict["run_id"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (MODULE, "import pytest\ndef test_one(): pytest.skip('later')"),
        (MODULE, "import pytest\npytest.importorskip('absent')"),
        (MODULE, "import absent"),
        ("suites/demo/conftest.py", "import absent"),
        (MODULE, "import boto3\ndef test_one(): boto3.client('sagemaker').list_pipelines()"),
    ],
    ids=["skip", "skipped module", "import", "import in conftest", "not served"],
)
def test_resuming_is_not_offered_where_it_cannot_help_and_nothing_fails_over(repo, file, text):
    repo.create(regions="any").write(file, text)
    run = repo.relgate("run")
    assert run.code and "--resume" not in run.next_command, run.output
    assert len(repo.shards()) == 1
    repo.write(file, "def test_one(): pass")
    repo.paste(run.next_command).expect("PASS")


def test_the_next_command_needs_neither_a_noxfile_nor_an_active_venv(repo):
    repo.create("import os\ndef test_a(): assert not os.environ.get('BREAK')")
    for folder in (repo, Repo(repo.root / "suites")):
        folder.variables = {"PATH": os.defpath, "BREAK": "1"}
        command = folder.relgate("run").next_command
        del folder.variables["BREAK"]
        assert "\nPASS" in folder.paste(command).output


def test_a_narrowed_run_neither_counts_nor_remarks_on_the_other_tests(repo):
    waiver = '[[waivers]]\ntest = "{}"\nmessage = "old"\nowner = "a"\nreason = "b"\nexpires = 2099-01-01\n'
    repo.create("def test_a(): assert 0, '##teamcity[buildProblem]'\ndef test_b(): pass")
    repo.write("waivers.toml", waiver.format("test_a") + waiver.format("test_b"))
    run = repo.relgate("run", "demo", "-k", "test_a").expect("NO-GO")
    assert run.verdict["notices"] == [
        'The waiver for "test_a" (a) is unused: the message of test_a lacks "old".'
    ]
    assert "2 tests" not in run.output and "##teamcity" not in run.output


@pytest.mark.parametrize("has_reports", [False, True])
def test_init_keeps_runs_out_of_git_beside_an_existing_gitignore(repo, has_reports):
    repo.write(".gitignore", "*.tmp\n")
    if has_reports:
        repo.write("reports/2026-results.md", "ours")
    repo.relgate("init")
    repo.commit().write("reports/20270101-000000-abc123/plan.json", "{}")
    assert repo.git("status", "--porcelain") == ""
    assert ("results.md" in repo.git("ls-files")) == has_reports


def test_a_machine_without_linux_runs_tests_and_says_that_it_cannot_run_jobs(repo, serve, tmp_path):
    tests = """
        import jobs
        def test_plain(): pass
        def test_job():
            job = jobs.wait(jobs.start())
            assert job["TrainingJobStatus"] == "Completed", job["FailureReason"]
        """
    repo.create(tests, regions="any")
    serve()
    (tmp_path / "mac").mkdir()
    (tmp_path / "mac/sitecustomize.py").write_text(
        f"import os, sys\nif sys.executable == {sys.executable!r}:\n"
        "    del os.sched_getaffinity, os.pipe2, os.waitid\n"
        "    import relgate.machine\n    relgate.machine.is_linux = lambda: False"
    )
    repo.variables["PYTHONPATH"] = str(tmp_path / "mac")
    assert "Local jobs need Linux" in repo.relgate("doctor").output
    run = repo.relgate("run").expect("INCOMPLETE", "Local jobs need Linux")
    assert run.outcomes() == {"test_plain": "passed", "test_job": "infra"}
    repo.relgate("run", "--backend", "aws").expect("GO")
    repo.relgate("verdict").expect("GO")


def test_an_env_that_cannot_be_built_says_why_keeps_its_log_and_leaves_the_other_to_run(repo, tmp_path):
    slim(repo, "def test_a(): pass", tmp_path, env='py39", "py38', listed=False)
    repo.write("suites/demo/inventory.txt", f"[py39]\n{MODULE}::test_a\n[py38]\n{MODULE}::test_a")
    repo.write("envs/py38/sdk.in", f"pytest\npytest-xdist\n{unbuildable(tmp_path)}")
    assert repo.relgate("lock", "py38").code == 0
    run = repo.relgate("run").expect("INCOMPLETE", "Building old failed with AttributeError: too old", ".log")
    assert run.outcomes() == {"test_a": ["passed", "missing"]}
    [log] = (tmp_path / "envs").glob("*.log")
    assert "first line of the build" in log.read_text() and str(log) in repo.relgate("doctor").output


def test_after_install_a_new_wheel_needs_no_network_or_cache_and_leaves_the_env_as_it_was(repo, tmp_path):
    tests = """
        def test_a(run_in_runtime, note):
            note(run_in_runtime(["-c", "import iniconfig; print(dir(iniconfig))"]).succeeded().stdout)
        """
    assert "py39-runtime/bin/python" in slim(repo, tests, tmp_path).relgate("install").output
    repo.variables |= {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "empty"), "UV_LINK_MODE": "copy"}
    for name in ("FIRST", "SECOND", "COMMENTCHARS"):
        built = wheel(tmp_path, "iniconfig", files={"iniconfig/__init__.py": f"{name} = 1"})
        run = repo.relgate("run", *([] if name == "COMMENTCHARS" else [f"--wheel=py39={built}"])).expect("GO")
        assert name in json.dumps(run.verdict["results"]) and "Installing" not in run.output
    assert len(list((tmp_path / "envs").glob("*candidate*/"))) == 1


def test_ctrl_c_ends_a_candidates_installation_at_once(repo, tmp_path):
    slim(repo, "def test_a(): pass", tmp_path)
    hang = f"import time; open({str(tmp_path / 'building')!r}, 'w'); time.sleep(3000)"
    repo.write("envs/py39/runtime.in", unbuildable(tmp_path, hang))
    assert repo.relgate("lock", "py39").code == 0
    process = repo.start("run", f"--wheel=py39={wheel(tmp_path, 'ours')}")
    wait_until((tmp_path / "building").exists)
    process.send_signal(signal.SIGINT)
    repo.finish(process).expect("INCOMPLETE", "interrupted")


def test_a_candidate_never_gets_a_data_file_of_the_package_that_it_replaces(repo, tmp_path):
    code = "import pathlib\na = pathlib.Path(__file__).with_name('a.json')\na.write_text(a.read_text() * 2)"
    slim(repo, "def test_a(run_in_runtime): run_in_runtime(['-c', 'import lib']).succeeded()", tmp_path)
    wheel(tmp_path / "index", "lib", version="1", files={"lib/__init__.py": code, "lib/a.json": "1"})
    repo.write("envs/py39/runtime.in", f"--find-links {tmp_path}/index\nlib")
    assert repo.relgate("lock", "py39").code == 0
    repo.relgate("run").expect("GO")
    forgetful = wheel(tmp_path, "lib", files={"lib/__init__.py": code})
    for _ in range(2):
        repo.relgate("run", f"--wheel=py39={forgetful}").expect("NO-GO", "FileNotFoundError")


def test_the_next_command_passes_though_only_another_test_uses_the_wheel(repo, tmp_path):
    tests = """
        import os
        def test_a(): assert not os.environ.get("BREAK")
        def test_b(run_in_runtime): run_in_runtime(["-c", "import ours"]).succeeded()
        """
    slim(repo, tests, tmp_path).variables["BREAK"] = "1"
    repo.write("noxfile.py", "import nox\n@nox.session\ndef gate(session): session.run('relgate', 'run')")
    run = repo.relgate("run", f"--wheel=py39={wheel(tmp_path, 'ours')}").expect("NO-GO")
    del repo.variables["BREAK"]
    assert "No passing test exercised" in repo.paste(run.next_command).expect("PASS").output
    without_option = repo.paste(run.next_command.replace(" --allow-unexercised", ""))
    without_option.expect("INCOMPLETE", "No passing test", "add --allow-unexercised")


def test_a_release_cannot_leave_its_candidate_unexercised(repo, tmp_path):
    slim(repo, "def test_a(): pass", tmp_path)
    given = f"--wheel=py39={wheel(tmp_path, 'ours')}"
    assert repo.relgate("plan", given, "--out", tmp_path / "plan.json").code == 0
    for arguments in ([given], ["demo", "--plan", tmp_path / "plan.json"]):
        refused = repo.relgate("run", *arguments, "--allow-unexercised")
        assert (refused.code, "--allow-unexercised" in refused.output) == (2, True), refused.output


def test_resuming_does_not_go_back_to_a_go_past_a_later_failure(repo):
    repo.create("import os\ndef test_a(): assert not os.environ.get('BREAK')").relgate("run").expect("GO")
    repo.variables["BREAK"] = "1"
    repo.relgate("run", "demo").expect("NO-GO")
    repo.relgate("run", "--resume").refused("demo")


def test_an_error_in_the_middle_of_a_quoted_output_is_not_the_cause(repo):
    tests = "def test_a(): assert 0, 'no accuracy in:\\nValueError: a row was skipped\\ndone'"
    repo.create(tests).relgate("run").expect("NO-GO", "no accuracy in:")
