"""Tests that SDK 3 works as it comes, and that a failure of one of its jobs is explained and cleaned up."""

import pytest
from sdk3_project import create

from harness import Repo

pytestmark = pytest.mark.xdist_group("sdk3-jobs")

WORKING = """
import os, shutil, threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import boto3, pytest
from sagemaker.core.helper.session_helper import Session, get_execution_role
from sagemaker.core.resources import TrainingJob
from sagemaker.core.shapes import MetricDefinition
from sagemaker.core.utils.exceptions import FailedStatusError, TimeoutExceededError
from sagemaker.train.configs import OutputDataConfig, SourceCode
from training import folder, train, trainer, tuner

from pytest_relgate.artifacts import model_of, output_of
from pytest_relgate.jobs import final_metric, logs_of

def test_helpers(sagemaker_session, role):
    made = trainer("save(1); save(2, 'SM_OUTPUT_DATA_DIR'); print('loss: 3')", hosts=2, role=role,
                   sagemaker_session=sagemaker_session)
    with pytest.raises(AssertionError, match="has started no job"):
        logs_of(made)
    made.with_metric_definitions([MetricDefinition(name="loss", regex="loss: (.*)")]).train()
    for subject in made, TrainingJob.get(made._latest_training_job.training_job_name):
        assert (model_of(subject).names, output_of(subject).text("algo-2")) == (["algo-1", "algo-2"], "2")
        assert (final_metric(subject, "loss"), "loss: 3" in logs_of(subject)["algo-2"]) == (3, True)

def test_roles_and_sessions(sagemaker_local_session, region):
    assert trainer().role == get_execution_role() == os.environ["SM_ROLE_ARN"]
    assert trainer(role="arn:aws:iam::111122223333:role/team/Own").role.endswith("/Own")
    assert (sagemaker_local_session.local_mode, sagemaker_local_session.boto_region_name) == (True, region)

def test_forms_of_source_code(tmp_path):
    shell = '#!/bin/sh\\necho -n "$@" > $SM_MODEL_DIR/algo-1'
    source = folder("import numpy; save('archive')", **{"train.sh": shell, "requirements.txt": "numpy"})
    archive = shutil.make_archive(tmp_path / "code", "gztar", source)
    in_s3 = Session().upload_data(source, key_prefix="my-code")
    forms = [
        ("--n 1", SourceCode(source_dir=source, entry_script="train.sh")),
        ("archive", SourceCode(source_dir=archive, entry_script="train.py", requirements="requirements.txt")),
        ("archive", SourceCode(source_dir=in_s3, command="python train.py")),
        ("bare", SourceCode(command="echo -n bare > $SM_MODEL_DIR/algo-1")),
    ]
    for expected, form in forms:
        assert model_of(train(source_code=form, hyperparameters={"n": 1})).text("algo-1") == expected

def test_output_that_is_not_compressed():
    output = OutputDataConfig(compression_type="NONE")
    made = train("save(1); save(2, 'SM_OUTPUT_DATA_DIR')", output_data_config=output)
    assert (model_of(made).text("algo-1"), output_of(made).text("algo-1")) == ("1", "2")

def test_output_of_a_failed_job():
    made = trainer("save(2, 'SM_OUTPUT_DATA_DIR'); 1 / 0")
    with pytest.raises(FailedStatusError, match="ZeroDivisionError"):
        made.train()
    assert output_of(made).text("algo-1") == "2"

def test_jobs_that_start_together_keep_their_own_code():
    # So long a base leaves no room for the time, and the SDK's own names would be the same.
    trainers = [trainer(f"save({number})", base_job_name="n" * 70) for number in range(2)]
    for made in trainers:
        made.train(wait=False)
    for number, made in enumerate(trainers):
        made._latest_training_job.wait()
        assert model_of(made).text("algo-1") == str(number)

def test_tuners_that_start_together_keep_their_own_code(monkeypatch):
    tuners = [tuner(f"print('score: {number}')") for number in (1, 2)]
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1800000000)
        for made in tuners:
            made.base_tuning_job_name = "a-base-of-20-letters"
            made.tune(wait=False)
    for number, made in enumerate(tuners, 1):
        made.wait()
        assert made.latest_tuning_job.get_name().startswith("a-base-of-20-letters-")
        assert final_metric(TrainingJob.get(made.best_training_job()), "score") == number

def test_logs_of_another_region(caplog):
    train()
    caplog.set_level("INFO")
    session = Session(boto3.Session(region_name="eu-west-1"))
    made = train("print('far' + 'away')", sagemaker_session=session)
    assert "faraway" in caplog.text and "faraway" in logs_of(made)["algo-1"]

def test_local_mode_in_a_shared_folder(tmp_path):
    scripts = [f"import time; time.sleep(1); save({text}); save(3, 'SM_OUTPUT_DATA_DIR')" for text in "12"]
    settings = {"local": True, "hosts": 2, "local_container_root": str(tmp_path)}
    first, second, idle = (trainer(script, **settings) for script in (*scripts, "pass"))
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda made: made.train(), (first, second)))
    with pytest.raises(AssertionError, match="has started no job"):
        model_of(idle)
    idle.train()
    with pytest.raises(AssertionError, match="There is nothing under"):
        model_of(idle)
    for made, text in (first, "1"), (second, "2"):
        assert [model_of(made).text(host) for host in ("algo-1", "algo-2")] == [text, text]
        assert output_of(made).text("data/algo-2") == "3"

def test_a_command_of_the_runtime_is_a_python_file():
    train("import shutil, subprocess; subprocess.check_call(['python', shutil.which('f2py'), '-v'])")

def test_a_mocked_logs_client_stays():
    made = train()
    with mock.patch("sagemaker.core.utils.logs.CloudWatchLogsClient") as logs:
        logs().client.describe_log_streams.return_value = {"logStreams": []}
        made._latest_training_job.wait(logs=True)
    assert logs().client.describe_log_streams.called

def test_a_timeout_is_in_real_seconds():
    made = trainer("import time; time.sleep(2)")
    made.train(wait=False)
    with pytest.raises(TimeoutExceededError):
        made._latest_training_job.wait(timeout=0)
    made._latest_training_job.wait(timeout=29)

def test_no_telemetry(monkeypatch):
    sent = []
    monkeypatch.setattr("requests.get", lambda url, **_: sent.append(url))
    train()
    for thread in threading.enumerate():
        assert thread.name != "sagemaker-telemetry"
    assert sent == []
"""
BROKEN = """
import pytest
from sagemaker.train.configs import InputData, SourceCode, StoppingCondition
from training import folder, train, trainer, tuner

SLEEP = "import time; time.sleep(600)"

def test_raises():
    train("raise ValueError('CapacityError: my own words')")

def test_second_host_raises():
    train("import time\\nif os.environ['SM_CURRENT_HOST'] == 'algo-1': time.sleep(600)\\n{}['key']", hosts=2)

def test_exits():
    train(source_code=SourceCode(source_dir=folder("exit('The data is empty.')"), command="python train.py"))

def test_killed():
    try:
        train("print('epoch 1'); os.kill(os.getpid(), 11)")
    except Exception as error:
        raise RuntimeError("Training has failed.") from error

def test_in_the_background(tmp_path):
    trainer(local=True, local_container_root=str(tmp_path)).train(wait=False)

def test_sdk_refuses_a_good_role(monkeypatch):
    monkeypatch.setattr("sagemaker.core.helper.iam_role_resolver._role_trusts_service", lambda *_: False)
    train()

def test_command_raises():
    train(source_code=SourceCode(source_dir=folder("import absent"), command="python train.py"))

def test_raises_in_local_mode(tmp_path):
    train("raise OSError('locally')", local=True, local_container_root=str(tmp_path))

def test_trials_raise():
    tuner("raise KeyError('in a trial')").tune()

def test_past_max_runtime():
    train(SLEEP, stopping_condition=StoppingCondition(max_runtime_in_seconds=1))

@pytest.mark.time_limit(15)
def test_past_time_limit():
    train(SLEEP)

def test_leaves_a_job():
    trainer(SLEEP).train(wait=False)

def test_needs_the_network():
    source = folder("", **{"requirements.txt": "absent-package"})
    train(source_code=SourceCode(source_dir=source, entry_script="train.py", requirements="requirements.txt"))

def test_absent_role():
    train(role="Absent")

def test_absent_bucket():
    trainer().train([InputData(channel_name="data", data_source="s3://their-bucket/data")])
"""


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    return create(Repo(tmp_path_factory.mktemp("broken")), BROKEN).relgate("run", "--workers", 2)


def test_sdk_3_works_as_it_comes(repo):
    run = create(repo, WORKING).relgate("run", "--workers", 2).expect("GO", "13 tests passed")
    assert {job["status"] for result in run.verdict["results"] for job in result["jobs"]} == {
        "Completed",
        "Failed",
    }


@pytest.mark.parametrize(
    ("test", "error"),
    [
        ("test_raises", "ValueError: CapacityError: my own words"),
        ("test_second_host_raises", "KeyError: 'key'"),
        ("test_exits", "The data is empty"),
        ("test_killed", "It was killed by SIGSEGV"),
        ("test_command_raises", "ModuleNotFoundError: No module named 'absent'"),
        ("test_raises_in_local_mode", "OSError: locally"),
        ("test_trials_raise", "KeyError: 'in a trial'"),
    ],
)
def test_the_scripts_own_error_is_the_reason(broken, test, error):
    broken.expect("NO-GO", f"{test} failed (starter, py312, us-west-2): The script failed: {error}")


@pytest.mark.parametrize(
    ("test", "outcome", "message"),
    [
        ("test_past_max_runtime", "failed", "was stopped at its MaxRuntime"),
        ("test_past_time_limit", "failed", "time limit"),
        ("test_leaves_a_job", "passed", ""),
    ],
)
def test_a_job_is_stopped_and_that_is_not_a_pass(broken, test, outcome, message):
    [result] = broken.results(test)
    assert (result["outcome"], [job["status"] for job in result["jobs"]]) == (outcome, ["Stopped"])
    assert message in result["detail"].get("message", "")


@pytest.mark.parametrize(
    ("test", "remedy"),
    [
        ("test_needs_the_network", "need absent-package from the network"),
        ("test_absent_role", "IAM role 'Absent' does not exist"),
        ("test_in_the_background", "Use wait=True"),
        ("test_absent_bucket", "[local.s3]"),
    ],
)
def test_what_the_account_or_the_backend_lacks_is_not_the_candidates_fault(broken, test, remedy):
    [result] = broken.results(test)
    [reason] = [reason for reason in broken.verdict["reasons"] if reason.startswith(test)]
    assert (result["outcome"], remedy in reason) == ("infra", True), reason


def test_what_a_defect_of_the_candidate_could_cause_is_a_failure(broken):
    [reason] = [
        text for text in broken.verdict["reasons"] if text.startswith("test_sdk_refuses_a_good_role failed")
    ]
    assert "RoleValidationError" in reason


def test_plain_processes_run_sdk_3(repo):
    tests = """
        from training import train
        from pytest_relgate.artifacts import model_of

        SCRIPT = "save(os.environ['SM_MASTER_ADDR'])"

        def test_job():
            assert model_of(train(SCRIPT, hosts=2)).text("127.0.0.2") == "127.0.0.1"

        def test_local_mode():
            assert model_of(train(SCRIPT, local=True)).text("algo-1") == "algo-1"
        """
    create(repo, tests).commit().variables["RELGATE_HOSTS"] = "processes"
    assert "2 jobs ran as plain processes" in repo.relgate("run", "--workers", 1).expect("GO").output
