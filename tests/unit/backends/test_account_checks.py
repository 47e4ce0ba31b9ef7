"""What is checked of gate.toml's AWS settings, images and account before a run."""

import base64
import contextlib

import pytest

from relgate.backends import account, credentials, job_logs
from relgate.backends.aws import AwsBackend
from relgate.backends.ecr import EcrImage
from relgate.backends.local import images
from relgate.config import AwsConfig, Vpc
from relgate.errors import GateError
from unit.builders import WEST, a_job


class Replies:
    def __init__(self, *replies):
        self._replies = list(replies)

    def call(self, *_, **__):
        return self._replies.pop(0)

    def pages(self, *_, **__):
        return [{"logStreamName": "job-1/algo-1"}]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"tags": {str(number): "" for number in range(46)}}, ""),
        ({"tags": {str(number): "" for number in range(47)}}, "has 47 tags"),
        ({"tags": {"aws:team": "ml"}}, "only AWS may use that prefix"),
        ({"vpc": {WEST: Vpc(subnets=[], security_groups=["sg-1"])}}, "aws.vpc.us-west-2.subnets"),
        ({"vpc": {WEST: Vpc(subnets=["subnet-1"], security_groups=["sg-1"] * 6)}}, "between 1 and 5"),
    ],
)
def test_a_setting_with_which_every_job_would_be_refused_is_a_problem(settings, problem):
    problems = list(account.setting_problems(AwsConfig(**settings)))
    assert [problem in text for text in problems] == ([True] if problem else [])


def test_a_role_with_a_path_must_be_given_by_its_arn():
    arn = "arn:aws:iam::1:role/service-role/Name"
    found = {"Role": {"Arn": arn, "AssumeRolePolicyDocument": "sagemaker.amazonaws.com"}}
    [problem] = account.role_problems(Replies(found), "service-role/Name", WEST)
    assert arn in problem
    assert list(account.role_problems(Replies(found), arn, WEST)) == []


@pytest.mark.parametrize("results", [[], [{"TrainingJob": {}}]])
def test_an_account_has_debugger_if_one_of_its_jobs_has_used_it(results):
    reply = {"Results": results, "ResponseMetadata": {"HTTPHeaders": {}}}
    assert account.has_used_debugger(Replies(reply), WEST) is bool(results)


@pytest.mark.parametrize(
    "host",
    [
        "dkr.ecr.us-west-2.amazonaws.com",
        "dkr.ecr-fips.us-west-2.amazonaws.com",
        "dkr-ecr.us-west-2.on.aws",
        "dkr-ecr-fips.us-west-2.on.aws",
    ],
)
def test_every_name_of_a_registry_is_in_ecr(host):
    image = EcrImage.parse(uri := f"123456789012.{host}/team/trainer:1")
    assert (image.region, image.repository, str(image)) == (WEST, "team/trainer", uri)


@pytest.mark.parametrize("suffix", ["example.com", "amazonaws.com.example.com"])
def test_a_registry_on_a_host_that_is_not_of_aws_is_not_in_ecr(suffix):
    with pytest.raises(GateError, match="is not in ECR"):
        EcrImage.parse(f"123456789012.dkr.ecr.us-west-2.{suffix}/trainer:1")


def test_the_tail_of_a_log_is_read_past_empty_pages():
    pages = [([], "a"), (["last"], "b"), ([], "c"), (["first"], "d"), ([], "d")]
    replies = [
        {"events": [{"message": line} for line in lines], "nextBackwardToken": token}
        for lines, token in pages
    ]
    assert job_logs.read_tail(Replies(*replies), a_job())[0].splitlines()[1:] == ["first", "last"]


def test_a_config_file_without_aws_login_is_left_alone(tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[default]\n# login_session = old\nsso_session = work\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert credentials.variables(tmp_path) == {}


def test_an_image_for_this_machine_is_pulled_with_a_login_to_ecr(monkeypatch):
    logins, token = [], base64.b64encode(b"AWS:pass:word").decode()
    monkeypatch.setattr(images, "connect", contextlib.nullcontext)
    monkeypatch.setattr(images, "is_present", lambda *_: False)
    monkeypatch.setattr(images, "pull", lambda engine, uri, on_wait, login: logins.append(login))
    backend = AwsBackend(Replies({"authorizationData": [{"authorizationToken": token}]}))
    backend.fetch_image("123456789012.dkr.ecr.us-west-2.amazonaws.com/trainer:1", only_check=False)
    assert logins == [{"username": "AWS", "password": "pass:word"}]
