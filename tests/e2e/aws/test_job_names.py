"""The gate's own parallelism and retries never make the names of jobs collide."""

FIXED_NAME = """
import os, tarfile, io, boto3, jobs

def test_fixed_name():
    mark = os.urandom(4).hex()
    jobs.start(f"print('{mark}'); open('/opt/ml/model/{mark}', 'w')", TrainingJobName="fixed")
    job = jobs.wait("fixed")
    assert (job["TrainingJobName"], job["TrainingJobStatus"]) == ("fixed", "Completed")

    s3, logs, bucket = boto3.client("s3"), boto3.client("logs"), "code-us-west-2"
    [listed] = s3.list_objects_v2(Bucket=bucket, Prefix="out/fixed/output/model")["Contents"]
    assert listed["Key"] == "out/fixed/output/model.tar.gz"
    for prefix in ("out/", "out/fixed", "out/fixed/"):
        assert s3.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"].count(listed) == 1
    s3.copy_object(Bucket=bucket, Key=mark, CopySource=f"{bucket}/{listed['Key']}")
    assert s3.head_object(Bucket=bucket, Key=mark)["ETag"] == listed["ETag"]
    model = s3.get_object(Bucket=bucket, Key=listed["Key"])["Body"].read()
    assert tarfile.open(fileobj=io.BytesIO(model)).getnames() == [mark]
    group = {"logGroupName": "/aws/sagemaker/TrainingJobs"}
    [stream] = logs.describe_log_streams(**group, logStreamNamePrefix="fixed/")["logStreams"]
    assert mark in str(logs.get_log_events(**group, logStreamName=stream["logStreamName"])["events"])
"""
ONE_REGION = ("run", "demo", "--region", "us-west-2")


def test_a_fixed_name_works_in_two_envs_and_after_a_capacity_error(repo):
    repo.create(FIXED_NAME, regions="any", env='py39", "py38')
    run = repo.relgate(*ONE_REGION, "--fault", "no-capacity,times=1").expect("PASS", "2 tests passed")
    assert "The name fixed was in use" in str(run.verdict["results"])


def test_a_fixed_name_works_in_ci_jobs_on_different_machines(repo, serve, tmp_path):
    repo.create(FIXED_NAME, regions="any", env='py39", "py38')
    serve()
    repo.relgate("plan", "--backend", "aws", "--out", tmp_path / "plan.json")
    for env in ("py39", "py38"):
        machine = repo.copy(tmp_path / env)
        machine.variables = repo.variables
        machine.relgate("run", "demo", "--plan", tmp_path / "plan.json", "--env", env).expect("PASS")


def test_a_name_that_one_pytest_would_use_twice_is_still_refused(repo):
    tests = """
        import pytest, jobs
        def test_first():
            jobs.wait(jobs.start(TrainingJobName="twice"))
            with pytest.raises(Exception, match="ResourceInUse"):
                jobs.start(TrainingJobName="twice")
        def test_second():
            with pytest.raises(Exception, match="ResourceInUse"):
                jobs.start(TrainingJobName="twice")
        """
    repo.create(tests, regions="any", env='py39", "py38', suite='pytest_args = ["-n0"]')
    repo.relgate(*ONE_REGION).expect("PASS", "4 tests passed")


def test_tuners_that_are_named_after_the_same_minute_each_get_their_own_job(repo):
    tests = """
        import pytest
        from sagemaker.estimator import Estimator
        from sagemaker.tuner import HyperparameterTuner, IntegerParameter

        @pytest.mark.parametrize("score", [1, 2, 3])
        def test_tunes(score, sagemaker_session, image_uri, role, tmp_path, monkeypatch):
            monkeypatch.setattr("sagemaker.utils.sagemaker_short_timestamp", lambda: "270131-0930")
            (tmp_path / "train.py").write_text(f"print('score={score}')")
            estimator = Estimator(
                image_uri, role, 1, "ml.c5.xlarge",
                entry_point=str(tmp_path / "train.py"), sagemaker_session=sagemaker_session,
            )
            metrics = [{"Name": "score", "Regex": "score=(.)"}]
            tuner = HyperparameterTuner(estimator, "score", {"n": IntegerParameter(1, 9)}, metrics)
            tuner.fit()
            best = tuner.describe()["BestTrainingJob"]
            assert best["FinalHyperParameterTuningJobObjectiveMetric"]["Value"] == score
        """
    repo.create(tests, regions="any").relgate(*ONE_REGION, "--workers", 2).expect("PASS", "3 tests passed")
