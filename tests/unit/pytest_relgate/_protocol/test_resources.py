"""The table of billed resources, checked against botocore's model of SageMaker's API."""

from datetime import datetime

import botocore.session
import pytest

from pytest_relgate._aws import limits
from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.resources import RESOURCES, ResourceKind, endpoint_instances
from pytest_relgate._protocol.shard_config import JobPolicy

CPU, GPU = "ml.c5.xlarge", "ml.g4dn.xlarge"
# The statuses in which a resource may still be billed, and so has to be stopped or waited for.
NOT_ENDED = {
    *("InProgress", "Stopping", "Deleting"),
    *("Creating", "InService", "OutOfService", "Updating", "SystemUpdating"),
    *("RollingBack", "UpdateRollbackFailed"),
}


@pytest.fixture(scope="module")
def api():
    return botocore.session.Session().get_service_model("sagemaker")


def hosts(count, instance_type=CPU):
    return {"InstanceType": instance_type, "InstanceCount": count}


def tuning(*configs, parallel, total):
    limits = {"MaxParallelTrainingJobs": parallel, "MaxNumberOfTrainingJobs": total}
    definitions = [{"ResourceConfig": config} for config in configs]
    return {
        "HyperParameterTuningJobConfig": {"ResourceLimits": limits},
        "TrainingJobDefinitions": definitions,
    }


def test_every_kind_but_local_mode_has_a_row():
    assert set(ResourceKind) - RESOURCES.keys() == {ResourceKind.LOCAL_MODE}


@pytest.mark.parametrize("kind", RESOURCES)
def test_a_row_spells_its_operations_and_keys_as_the_api_does(api, kind):
    resource = RESOURCES[kind]
    for verb in ("Create", "Describe", resource.stop_verb):
        assert resource.name_key in api.operation_model(verb + resource.noun).input_shape.members
    described = api.operation_model(f"Describe{resource.noun}").output_shape.members
    assert {f"{resource.noun}Status", f"{resource.noun}Arn"} <= described.keys()
    assert resource.list_key in api.operation_model(f"List{resource.noun}s").output_shape.members


def described_with(kind, status):
    job = Job("attempt", kind, "name", "us-west-2")
    return job.updated(**job.changes_in({f"{RESOURCES[kind].noun}Status": status}))


@pytest.mark.parametrize("kind", RESOURCES)
def test_each_status_of_the_api_is_known_to_have_ended_or_not(api, kind):
    noun = RESOURCES[kind].noun
    statuses = api.operation_model(f"Describe{noun}").output_shape.members[f"{noun}Status"].enum
    jobs = [described_with(kind, status) for status in statuses]
    is_deleted = RESOURCES[kind].stop_verb == "Delete"  # Such a resource has ended only once it is gone.
    assert {job.status for job in jobs if not job.ended} - NOT_ENDED == ({"Failed"} if is_deleted else set())
    assert any(job.ended for job in jobs) != is_deleted


@pytest.mark.parametrize(
    ("sent", "read"),
    [("STOPPED", "Stopped"), ("INPROGRESS", "InProgress"), ("IN_PROGRESS", "InProgress"), ("NEW", "NEW")],
)
def test_a_status_in_capitals_is_read_like_the_usual_spelling(sent, read):
    assert described_with(ResourceKind.TRAINING, sent).status == read


def test_only_training_and_tuning_are_allowed_without_asking():
    assert {kind for kind, resource in RESOURCES.items() if not resource.opt_in} == {"training", "tuning"}


def test_a_tuning_job_is_stopped_before_its_trials():
    order = list(RESOURCES)
    assert order.index(ResourceKind.TUNING) < order.index(ResourceKind.TRAINING)


@pytest.mark.parametrize(
    ("kind", "create_request", "instances"),
    [
        ("training", {"ResourceConfig": hosts(2)}, {CPU: 2}),
        (
            "training",
            {"ResourceConfig": {"InstanceGroups": [hosts(1), hosts(2), hosts(1, GPU)]}},
            {CPU: 3, GPU: 1},
        ),
        ("training", {}, {}),
        ("tuning", tuning(hosts(2), parallel=3, total=9), {CPU: 6}),
        ("tuning", tuning(hosts(2), parallel=3, total=1), {CPU: 2}),
        ("tuning", tuning(hosts(2), hosts(1), hosts(1, GPU), parallel=2, total=9), {CPU: 4, GPU: 2}),
        ("processing", {"ProcessingResources": {"ClusterConfig": hosts(2)}}, {CPU: 2}),
        ("transform", {"TransformResources": hosts(2)}, {CPU: 2}),
    ],
)
def test_a_request_gives_the_most_instances_that_it_can_use_at_once(kind, create_request, instances):
    assert RESOURCES[kind].instances(create_request) == instances


def test_the_image_is_that_of_the_training_job_or_of_the_trials():
    definition = {"AlgorithmSpecification": {"TrainingImage": "repo:1"}}
    assert RESOURCES["training"].image(definition) == "repo:1"
    assert RESOURCES["tuning"].image({"TrainingJobDefinition": definition}) == "repo:1"
    assert RESOURCES["processing"].image(definition) == ""


FLEXIBLE_TUNING = {
    "HyperParameterTuningJobConfig": {"ResourceLimits": {"MaxParallelTrainingJobs": 2}},
    "TrainingJobDefinition": {
        "HyperParameterTuningResourceConfig": {"InstanceConfigs": [hosts(1, GPU), hosts(2)]}
    },
}
PREFERENCES = {
    "ResourceConfig": {"InstanceCount": 2, "InstancePreferences": [{"InstanceType": GPU}, hosts(4)]}
}


@pytest.mark.parametrize(("kind", "create_request"), [("tuning", FLEXIBLE_TUNING), ("training", PREFERENCES)])
@pytest.mark.parametrize(("gpu_quota", "chosen"), [(2, {GPU: 2}), (1, {CPU: 4})])
def test_of_alternative_instances_only_the_first_that_fits_is_reserved(
    kind, create_request, gpu_quota, chosen
):
    policy = JobPolicy(quotas={"us-west-2": {GPU: gpu_quota, CPU: 9}})
    job = Job("attempt", ResourceKind(kind), "name", "us-west-2")
    assert limits.choose_instances(policy, job, create_request) == (chosen, chosen)


def test_an_endpoint_counts_with_the_most_instances_that_it_can_scale_to():
    variant = {"InstanceType": CPU, "InitialInstanceCount": 2}
    variants = [
        variant,
        variant | {"ManagedInstanceScaling": {"MaxInstanceCount": 5}},
        {"ServerlessConfig": {}},
    ]
    assert endpoint_instances({"ProductionVariants": variants, "ShadowProductionVariants": [variant]}) == {
        CPU: 9
    }


@pytest.mark.parametrize(
    ("started", "is_pending"), [({}, True), ({"ProcessingStartTime": datetime(2027, 1, 1)}, False)]
)
def test_a_processing_job_is_pending_until_it_has_a_start_time(started, is_pending):
    job = Job("", ResourceKind.PROCESSING, "job", "us-west-2")
    description = {"ProcessingJobStatus": "InProgress", "CreationTime": datetime(2027, 1, 1), **started}
    assert job.updated(**job.changes_in(description)).is_pending is is_pending
