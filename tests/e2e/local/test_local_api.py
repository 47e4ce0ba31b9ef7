"""Tests which requests the local API refuses, with what message, and how it lists and searches jobs."""

import pytest
from botocore.exceptions import ClientError

INVALID, UNSUPPORTED = "ValidationException", "LocalBackendError"
ECR_IMAGE = "763104351884.dkr.ecr.us-east-1.amazonaws.com/pytorch-training:1"


def data(uri, **source):
    source = {"S3DataType": "S3Prefix", "S3Uri": uri, **source}
    return {"InputDataConfig": [{"ChannelName": "data", "DataSource": {"S3DataSource": source}}]}


def algorithm(image="image", mode="File"):
    return {"AlgorithmSpecification": {"TrainingImage": image, "TrainingInputMode": mode}}


@pytest.fixture
def broken_cloud(cloud, connect):
    """Return a client whose jobs fail at once, because their runtime cannot be installed."""
    return connect(cloud.backend.environment("broken"))


def refusal(call, **request):
    with pytest.raises(ClientError) as caught:
        call(**request)
    return caught.value.response["Error"]["Code"], caught.value.response["Error"]["Message"]


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"TrainingJobName": "a" * 64}, INVALID, "length less than or equal to 63"),
        ({"TrainingJobName": "../up"}, INVALID, "at 'trainingJobName' failed to satisfy constraint"),
        ({"Tags": [{"Key": "test", "Value": "test_a[gloo]"}]}, INVALID, "tags.1.member.value"),
        ({"Tags": [{"Key": "a", "Value": ""}] * 2}, INVALID, "Duplicate tag keys"),
        ({"HyperParameters": {"long": "x" * 2501}}, INVALID, "less than or equal to 2500"),
        ({"Environment": {"1st": ""}}, INVALID, "regular expression pattern"),
        ({"OutputDataConfig": {}}, INVALID, "must not be null"),
        ({"ResourceConfig": {"InstanceType": "ml.c5.huge", "InstanceCount": 1}}, INVALID, "enum value set"),
        ({"ResourceConfig": {"VolumeSizeInGB": 1}}, INVALID, "either InstanceType"),
        ({"StoppingCondition": {"MaxRuntimeInSeconds": 10**7}}, INVALID, "at most 2419200"),
        ({"EnableManagedSpotTraining": True}, INVALID, "MaxWaitTimeInSeconds"),
        (algorithm(image=ECR_IMAGE), INVALID, "for region 'us-east-1' in training image"),
        (data("s3://bucket/nothing"), INVALID, "No S3 objects found"),
        (data("s3://no-such-bucket/a"), UNSUPPORTED, 'lacks the bucket "no-such-bucket"'),
        (data("s3://bucket/source", InstanceGroupNames=["other"]), INVALID, "group that the job lacks"),
        (data("s3://bucket/source") | algorithm(mode="Pipe"), UNSUPPORTED, "Pipe mode"),
        (
            data("s3://bucket/source", S3DataType="AugmentedManifestFile"),
            UNSUPPORTED,
            "AugmentedManifestFile",
        ),
        ({"ExperimentConfig": {"TrialName": "a"}}, UNSUPPORTED, "ExperimentConfig"),
        (
            {"CheckpointConfig": {"S3Uri": "s3://bucket/c", "LocalPath": "/opt/ml/../../a"}},
            UNSUPPORTED,
            "LocalPath",
        ),
    ],
)
def test_bad_requests_are_refused(cloud, fields, code, words):
    got, message = refusal(cloud.sagemaker.create_training_job, **cloud.request(**fields))
    assert (got, words in message) == (code, True), message


def test_a_name_is_unique_in_its_region_until_the_job_is_deleted(broken_cloud):
    request = broken_cloud.request()
    name = {"TrainingJobName": request["TrainingJobName"]}
    elsewhere = broken_cloud.client("sagemaker", "eu-west-1")
    broken_cloud.sagemaker.create_training_job(**request)
    assert refusal(broken_cloud.sagemaker.create_training_job, **request)[0] == "ResourceInUse"
    assert refusal(elsewhere.describe_training_job, **name) == (INVALID, "Requested resource not found.")
    assert ":eu-west-1:" in elsewhere.create_training_job(**request)["TrainingJobArn"]
    broken_cloud.wait(request["TrainingJobName"])
    broken_cloud.sagemaker.delete_training_job(**name)
    assert ":us-west-2:" in broken_cloud.sagemaker.create_training_job(**request)["TrainingJobArn"]


def test_jobs_are_paginated_before_they_are_filtered(broken_cloud):
    sagemaker = broken_cloud.client("sagemaker", "ap-south-1")
    for name in ("other-1", "other-2", "wanted"):
        sagemaker.create_training_job(**broken_cloud.request(TrainingJobName=name))
    pages = sagemaker.get_paginator("list_training_jobs").paginate(NameContains="wanted", MaxResults=2)
    assert [[job["TrainingJobName"] for job in page["TrainingJobSummaries"]] for page in pages] == [
        [],
        ["wanted"],
    ]


def test_jobs_are_found_by_their_tags(broken_cloud):
    broken_cloud.start(Tags=[{"Key": "run", "Value": "other"}])
    name = broken_cloud.start(Tags=[{"Key": "run", "Value": "größe 1"}])
    arn = broken_cloud.describe(name)["TrainingJobArn"]
    broken_cloud.sagemaker.add_tags(ResourceArn=arn, Tags=[{"Key": "shard", "Value": "a"}])
    tags = broken_cloud.sagemaker.list_tags(ResourceArn=arn)["Tags"]
    assert [tag["Key"] for tag in tags] == ["run", "shard"]
    filters = [
        {"Name": "Tags.run", "Operator": "Equals", "Value": "größe 1"},
        {"Name": "CreationTime", "Operator": "GreaterThan", "Value": "2020-01-01T00:00:00Z"},
    ]
    found = broken_cloud.sagemaker.search(Resource="TrainingJob", SearchExpression={"Filters": filters})
    assert [result["TrainingJob"]["TrainingJobName"] for result in found["Results"]] == [name]


@pytest.mark.parametrize(
    ("service", "operation"),
    [
        ("sagemaker", "list_pipelines"),
        ("dynamodb", "list_tables"),
        ("lambda", "list_functions"),
        ("sns", "list_topics"),
        ("ec2", "describe_vpcs"),
        ("sqs", "list_queues"),
    ],
)
def test_an_unsupported_operation_gives_a_clear_error(cloud, service, operation):
    code, message = refusal(getattr(cloud.client(service), operation))
    assert code == UNSUPPORTED
    assert message.endswith("--backend aws.")


def test_sagemaker_refuses_an_unknown_key(cloud):
    unknown_user = cloud.client("sagemaker", aws_access_key_id="STRANGER", aws_secret_access_key="secret")
    assert refusal(unknown_user.list_training_jobs)[0] == "UnrecognizedClientException"


def test_the_account_has_its_role_and_a_registry(cloud):
    account = cloud.client("sts").get_caller_identity()["Account"]
    role = cloud.client("iam").get_role(RoleName="SageMakerRole")["Role"]
    assert role["Arn"] == f"arn:aws:iam::{account}:role/SageMakerRole"
    assert cloud.client("ecr").create_repository(repositoryName="a")["repository"]["registryId"] == account
