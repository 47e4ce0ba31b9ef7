"""Tests quotas, the budget, the preflight checks, images, and the job settings in gate.toml."""

import itertools
import json
import shutil

import pytest

DIGESTS = ["sha256:" + digit * 64 for digit in "ab"]
IMAGE = "{account}.dkr.ecr.{region}.amazonaws.com/candidate:rc1"


def push(server, region, digest):
    ecr = server.client("ecr", region)
    if not ecr.describe_repositories()["repositories"]:
        ecr.create_repository(repositoryName="candidate")
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "layers": [],
        "id": digest,
    }
    ecr.put_image(
        repositoryName="candidate", imageManifest=json.dumps(manifest), imageTag="rc1", imageDigest=digest
    )


def test_every_job_is_tagged_capped_and_set_to_the_candidate_by_digest(repo, serve):
    settings = """
        [aws]
        kms_key = "alias/gate"
        tags = { team = "ml" }
        strip_debugger = true
        vpc.us-west-2 = { subnets = ["subnet-1"], security_groups = ["sg-1"] }
        vpc.us-east-1 = { subnets = ["subnet-2"], security_groups = ["sg-2"] }
        [prices]
        "ml.c5.xlarge" = 3600
        """
    tests = """
        import os, jobs
        def test_a(image_uri):
            assert image_uri.endswith("/candidate:rc1")
            default_hook = {"S3OutputPath": "s3://b/k", "CollectionConfigurations": []}
            jobs.wait(jobs.start(DebugHookConfig=default_hook))
        def test_leaks_its_keys():
            print(dict(os.environ))
            assert not os.environ["AWS_SECRET_ACCESS_KEY"]
        """
    repo.create(tests, regions="any", suite="time_limit = 500", more=settings)
    server = serve("debugger-closed")
    arguments = ("run", "--backend", "aws", "--image", f"py39={IMAGE}")
    push(server, "us-west-2", DIGESTS[0])
    push(server, "us-east-1", DIGESTS[1])
    repo.relgate(*arguments).expect(
        "INCOMPLETE", "is not in us-east-1", "skopeo copy --all --preserve-digests docker://"
    )
    assert not server.jobs()

    push(server, "us-east-1", DIGESTS[0])
    run = repo.relgate(*arguments).expect("NO-GO", "test_leaks_its_keys")
    assert run.outcomes()["test_a"] == "passed"
    assert (run.verdict["real_aws"], run.verdict["candidate"]["images"][0]["digest"]) == (False, DIGESTS[0])
    [name] = server.jobs()
    job = server.client().describe_training_job(TrainingJobName=name)
    assert job["AlgorithmSpecification"]["TrainingImage"].endswith(
        f"us-west-2.amazonaws.com/candidate@{DIGESTS[0]}"
    )
    assert job["StoppingCondition"]["MaxRuntimeInSeconds"] == 500
    assert (job["VpcConfig"]["Subnets"], job["OutputDataConfig"]["KmsKeyId"]) == (["subnet-1"], "alias/gate")
    tags = {
        tag["Key"]: tag["Value"]
        for tag in server.client().list_tags(ResourceArn=job["TrainingJobArn"])["Tags"]
    }
    assert {
        "team": "ml",
        "relgate:run": run.verdict["run_id"],
        "relgate:shard": "demo.py39",
    }.items() <= tags.items()
    assert run.verdict["cost"]["dollars"] == pytest.approx(job["BillableTimeInSeconds"])
    assert f"${job['BillableTimeInSeconds']}.00" in repo.relgate("plan", "--backend", "aws").output
    written = b"".join(path.read_bytes() for path in repo.latest.rglob("*") if path.is_file())
    assert b"[redacted]" in written
    assert server.variables["AWS_SECRET_ACCESS_KEY"].encode() not in written + run.output.encode()


def test_all_shards_share_the_accounts_quota_and_waiting_time_is_recorded(repo, serve):
    tests = """
        import jobs
        def test_a(): jobs.wait(jobs.start("import time; time.sleep(1)"))
        def test_two_in_a_row(): [jobs.wait(name) for name in (jobs.start(), jobs.start())]
        def test_never_fits():
            one = {"InstanceType": "ml.c5.xlarge", "InstanceCount": 1}
            groups = [{**one, "InstanceGroupName": name} for name in "ab"]
            jobs.start(ResourceConfig={"InstanceGroups": groups, "VolumeSizeInGB": 1})
        """
    repo.create(tests, regions="any", env='py39", "py38')
    server = serve("quota,type=ml.c5.xlarge,limit=1")
    run = repo.relgate("run", "demo", "--backend", "aws", "--region", "us-west-2", "--workers", 4).expect(
        "INCOMPLETE", "needs 2 of ml.c5.xlarge"
    )
    assert run.outcomes() == {"test_a": "passed", "test_two_in_a_row": "passed", "test_never_fits": "infra"}
    described = [server.client().describe_training_job(TrainingJobName=name) for name in server.jobs()]
    spans = sorted((job["CreationTime"], job["TrainingEndTime"]) for job in described)
    assert len(spans) == 6
    assert all(one[1] <= other[0] for one, other in itertools.pairwise(spans))
    journals = "".join((shard / "journal.jsonl").read_text() for shard in repo.shards())
    assert "quota for ml.c5.xlarge" in journals and "the account's quota" not in journals
    assert any(
        attempt["waited"] for result in run.verdict["results"] for attempt in result["detail"]["tries"]
    )


def test_no_job_starts_once_the_budget_is_used_up(repo):
    tests = "import jobs\ndef test_a(): jobs.wait(jobs.start())\ndef test_b(): jobs.wait(jobs.start())"
    repo.create(tests, regions="any", more='[prices]\n"ml.c5.xlarge" = 3600\n[budget]\ndollars = 0.5')
    run = repo.relgate("run", "--workers", 1).expect("INCOMPLETE", "budget of $0.5 is used up")
    assert run.outcomes() == {"test_a": "passed", "test_b": "missing"}
    repo.relgate("run", "--resume").expect("INCOMPLETE", "budget")


def test_other_billed_resources_are_refused(repo):
    tests = """
        import boto3
        client = boto3.client("sagemaker")
        def test_endpoint(): client.create_endpoint(EndpointName="e", EndpointConfigName="c")
        def test_notebook(): client.start_notebook_instance(NotebookInstanceName="n")
        """
    repo.create(tests, regions="any").relgate("run").expect("NO-GO", 'allow = ["endpoint"]', "cannot stop")


def test_the_preflight_names_every_problem_before_anything_is_spent(repo, serve):
    settings = (
        '[aws]\naccount = "999999999999"\nrole = "Absent"\nbucket = '
        '"absent-{region}"\n[quotas]\n"ml.c5.xlarge" = 0'
    )
    repo.create("import jobs\ndef test_a(instance_type): jobs.start()", regions="all", more=settings)
    server = serve()
    problems = (
        "gate.toml names 999999999999",
        'role "Absent" does not exist',
        "aws s3 mb s3://absent-us-east-1",
    )
    doctor = repo.relgate("doctor", "--backend", "aws")
    assert doctor.code == 3
    assert all(
        problem in doctor.output for problem in (*problems, "quota for ml.c5.xlarge in us-west-2 is 0")
    )
    run = repo.relgate("run", "--backend", "aws").expect("INCOMPLETE", "did not start")
    assert all(problem in run.output for problem in problems)
    assert not server.jobs()


def test_an_account_without_debugger_is_found_before_anything_is_spent_and_can_be_declared(repo, serve):
    tests = """
        import pytest, jobs
        def test_plain(): jobs.start()
        @pytest.mark.needs_feature("debugger")
        def test_hook(): jobs.start(DebugHookConfig={"S3OutputPath": "s3://b/k"})
        """
    repo.create(tests, regions="any")
    server = serve("debugger-closed")
    doctor = repo.relgate("doctor", "--backend", "aws")
    assert (doctor.code, "test_hook cannot run: Debugger is closed" in doctor.output) == (3, True)
    repo.relgate("run", "--backend", "aws").expect("INCOMPLETE", "did not start")
    assert not server.jobs()

    settings = (repo.root / "gate.toml").read_text()
    settings += '\n[[exclusions]]\nsuite = "demo"\ntest = "*test_hook"\nbackend = "aws"\nreason = "closed"\n'
    offers = "".join(
        f'[offers.{region}]\nbackend = "aws"\nfeatures = []\n' for region in ("us-west-2", "us-east-1")
    )
    for declared in (settings, settings + offers):
        repo.write("gate.toml", declared)
        run = repo.relgate("run", "--backend", "aws").expect("GO")
        assert run.outcomes() == {"test_plain": "passed", "test_hook": "not_applicable"}
    assert repo.relgate("run").expect("GO").outcomes()["test_hook"] == "passed"


def test_doctor_only_warns_of_a_python_that_the_run_would_download(repo):
    repo.create(
        more='[envs.future]\npython = "3.99"\n[suites.later]\nenvs = ["future"]\npath = "suites/demo"'
    )
    shutil.copytree(repo.root / "envs/py39", repo.root / "envs/future")
    repo.variables["UV_PYTHON_DOWNLOADS"] = "automatic"
    output = repo.relgate("doctor").output
    assert "Warning: Python 3.99 is not installed" in output and "Problem: Python" not in output


def test_a_missing_docker_engine_is_found_before_any_paid_job(repo, serve, tmp_path):
    repo.create(more='[suites.paid]\nenvs = ["py39"]\npath = "suites/demo"').take_inventory()
    server = serve()
    for region in ("us-west-2", "us-east-1"):
        push(server, region, DIGESTS[0])
    repo.variables["DOCKER_HOST"] = f"unix://{tmp_path}/absent"
    run = repo.relgate("run", "--backend", "aws", "--image", f"py39={IMAGE}")
    run.expect("INCOMPLETE", "did not start", "A suite with no region runs")
