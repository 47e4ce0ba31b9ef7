"""What the gate changes in a request to create a job, and what it leaves as the test wrote it."""

import copy

import pytest

from pytest_relgate._aws import job_policy
from pytest_relgate._protocol.shard_config import ImageUris, JobPolicy
from unit.builders import EAST, WEST, a_job
from unit.journals import a_config, started

IMAGES = {"": {WEST: ImageUris("repo:1", "repo@sha256:new")}}
VPC = {"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]}


def sent(request, *, job=None, test="test_a", test_limit=60, images=None, **policy):
    """Return the request as it goes out. The suite's time limit is 600 s."""
    request = copy.deepcopy(request)
    config = a_config(time_limit=600, policy=JobPolicy(**policy), images=images or {})
    job_policy.apply(request, job or a_job(token="abc"), config, started(test, time_limit=test_limit))
    return request


def tags_of(request):
    return {tag["Key"]: tag["Value"] for tag in request["Tags"]}


def test_a_job_keeps_its_tags_and_gains_those_by_which_it_can_be_found():
    given = [{"Key": "purpose", "Value": "demo"}, {"Key": "relgate:run", "Value": "copied from another run"}]
    request = sent({"Tags": given}, tags={"team": "ml"})
    assert len(request["Tags"]) == 6
    assert tags_of(request) == {
        "purpose": "demo",
        "team": "ml",
        "relgate:run": "run-1",
        "relgate:shard": "demo.py39",
        "relgate:test": "test_demo.py::test_a",
        "relgate:token": "abc",
    }


def test_the_id_of_a_test_is_cut_to_what_a_tag_may_hold():
    value = tags_of(sent({}, test="x" * 300 + "[a,b]"))["relgate:test"]
    assert (len(value), value[-6:]) == (256, "x_a_b_")


@pytest.mark.parametrize(
    ("asked_for", "test_limit", "fixture", "seconds"),
    [
        pytest.param({"MaxRuntimeInSeconds": 86400}, 60, "", 60, id="longer than the test"),
        pytest.param({"MaxRuntimeInSeconds": 5}, 60, "", 5, id="shorter than the test"),
        pytest.param({}, 0.5, "", 1, id="rounded up"),
        pytest.param({}, 0, "", 600, id="outside any test"),
        pytest.param({}, 60, "model-1", 600, id="of a wider fixture"),
    ],
)
def test_no_job_may_run_longer_than_its_time_limit(asked_for, test_limit, fixture, seconds):
    request = sent({"StoppingCondition": asked_for}, job=a_job(fixture=fixture), test_limit=test_limit)
    assert request["StoppingCondition"] == {"MaxRuntimeInSeconds": seconds}


@pytest.mark.parametrize(("cap", "limits"), [(False, {}), (True, {"MaxRuntimeInSeconds": 60 + 60 + 120})])
def test_every_trial_of_a_tuning_job_is_capped_and_runs_the_candidate(cap, limits):
    tuning = {"HyperParameterTuningJobConfig": {"ResourceLimits": {}}, "TrainingJobDefinitions": [{}, {}]}
    request = sent(tuning, job=a_job(kind="tuning"), images=IMAGES, cap_tuning_jobs=cap)
    trial = {
        "StoppingCondition": {"MaxRuntimeInSeconds": 60},
        "AlgorithmSpecification": {"TrainingImage": "repo@sha256:new"},
    }
    assert request["TrainingJobDefinitions"] == [trial, trial]
    assert request["HyperParameterTuningJobConfig"]["ResourceLimits"] == limits


@pytest.mark.parametrize("specification", [{"TrainingImage": "other:1"}, {"AlgorithmName": "theirs"}])
def test_a_candidate_image_replaces_whatever_the_test_asked_for(specification):
    request = {"AlgorithmSpecification": specification}
    assert sent(request, images=IMAGES)["AlgorithmSpecification"] == {"TrainingImage": "repo@sha256:new"}
    assert sent(request)["AlgorithmSpecification"] == specification


def test_no_warm_pool_outlives_a_job():
    request = sent({"ResourceConfig": {"InstanceCount": 1, "KeepAlivePeriodInSeconds": 600}})
    assert request["ResourceConfig"] == {"InstanceCount": 1}


def test_the_regions_vpc_and_key_apply_unless_the_test_has_its_own():
    policy = {"vpc": {WEST: VPC}, "kms_keys": {WEST: "ours"}}
    theirs = {"VpcConfig": {"Subnets": ["theirs"]}, "OutputDataConfig": {"KmsKeyId": "theirs"}}
    filled = sent({"OutputDataConfig": {"KmsKeyId": ""}}, **policy)
    assert (filled["VpcConfig"], filled["OutputDataConfig"]) == (VPC, {"KmsKeyId": "ours"})
    assert sent(theirs, **policy).items() >= theirs.items()
    assert sent({}, job=a_job(region=EAST), **policy).keys() == {"Tags", "StoppingCondition"}


@pytest.mark.parametrize(
    ("configured", "strip", "kept"),
    [
        ({}, False, {"DebugHookConfig", "ProfilerConfig"}),
        ({}, True, set()),
        ({"DebugRuleConfigurations": [{}]}, True, {"DebugHookConfig"}),
        ({"DebugHookConfig": {"HookParameters": {"save_interval": "1"}}}, True, {"DebugHookConfig"}),
        ({"ProfilerConfig": {"ProfilingIntervalInMilliseconds": 100}}, True, {"ProfilerConfig"}),
    ],
)
def test_only_the_debugger_settings_that_the_sdk_adds_unasked_are_stripped(configured, strip, kept):
    unasked = {
        "DebugHookConfig": {"S3OutputPath": "s3://out", "CollectionConfigurations": []},
        "ProfilerConfig": {"S3OutputPath": "s3://out", "DisableProfiler": False},
    }
    assert sent(unasked | configured, strip_debugger=strip).keys() & unasked.keys() == kept


def test_a_resource_that_takes_no_stopping_condition_is_only_tagged():
    assert sent({}, job=a_job(kind="endpoint"), images=IMAGES, vpc={WEST: VPC}).keys() == {"Tags"}


def test_the_key_and_the_vpc_reach_processing_jobs_transform_jobs_and_models():
    policy = {"vpc": {WEST: VPC}, "kms_keys": {WEST: "key"}}
    processing = sent({"ProcessingOutputConfig": {}}, job=a_job(kind="processing"), **policy)
    assert (processing["NetworkConfig"], processing["ProcessingOutputConfig"]) == (
        {"VpcConfig": VPC},
        {"KmsKeyId": "key"},
    )
    assert "ProcessingOutputConfig" not in sent({}, job=a_job(kind="processing"), **policy)
    assert sent({"TransformOutput": {}}, job=a_job(kind="transform"), **policy)["TransformOutput"] == {
        "KmsKeyId": "key"
    }
    job_policy.apply_to_model(model := {}, WEST, a_config(policy=JobPolicy(**policy)), started("test_a"))
    assert model == {"VpcConfig": VPC}
