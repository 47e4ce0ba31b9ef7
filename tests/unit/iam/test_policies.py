"""Reading IAM policies, and deciding what they allow."""

import json

import pytest

from relgate.errors import GateError
from relgate.iam import policies, reading

JOB = "arn:aws:sagemaker:us-west-2:1:training-job/a"
EVERYTHING = {"Effect": "Allow", "Action": "*", "Resource": "*"}


def when(operator, value):
    return EVERYTHING | {"Condition": {operator: {"aws:RequestedRegion": value}}}


@pytest.mark.parametrize(
    ("statements", "decision"),
    [
        ([], "implicitDeny"),
        ([EVERYTHING | {"Action": ["s3:*", "SageMaker:Stop*"]}], "allowed"),
        ([EVERYTHING | {"Action": "sagemaker:Stop"}], "implicitDeny"),
        ([EVERYTHING | {"Resource": "arn:aws:sagemaker:*:1:training-job/?"}], "allowed"),
        ([EVERYTHING | {"Resource": "arn:aws:sagemaker:*:1:training-job/A"}], "implicitDeny"),
        ([{"Effect": "Allow", "NotAction": "sagemaker:*", "Resource": "*"}], "implicitDeny"),
        ([{"Effect": "Allow", "Action": "*", "NotResource": "arn:aws:s3:::*"}], "allowed"),
        ([EVERYTHING, EVERYTHING | {"Effect": "Deny"}], "explicitDeny"),
        ([when("StringEquals", ["eu-west-1", "us-west-2"])], "allowed"),
        ([when("StringNotLike", "us-*")], "implicitDeny"),
        ([when("Null", False)], "allowed"),
        ([when("Null", "true")], "implicitDeny"),
        ([EVERYTHING | {"Condition": {"StringEquals": {"aws:RequestTag/a": "b"}}}], "implicitDeny"),
        ([EVERYTHING | {"Condition": {"StringEqualsIfExists": {"aws:RequestTag/a": "b"}}}], "allowed"),
    ],
)
def test_a_request_needs_an_allow_and_no_deny(statements, decision):
    context = {"aws:RequestedRegion": "us-west-2"}
    assert policies.decide(statements, "sagemaker:StopTrainingJob", JOB, context) == decision


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], 'has no "Statement"'),
        ({"Statement": ["allow"]}, 'statement 1 needs an "Effect"'),
        ({"Statement": {"Effect": "Allow", "Action": "*"}}, 'needs "Resource" or "NotResource"'),
        ({"Statement": EVERYTHING | {"Resource": "user/${aws:username}"}}, "policy variable"),
        ({"Statement": EVERYTHING | {"Condition": {"Bool": "true"}}}, 'has a "Condition" that is not'),
        ({"Statement": [EVERYTHING, when("IpAddress", "::1")]}, "statement 2 has the condition IpAddress"),
    ],
)
def test_a_policy_that_cannot_be_evaluated_is_refused(tmp_path, document, message):
    (tmp_path / "policy.json").write_text(json.dumps(document))
    with pytest.raises(GateError, match=f"policy.json.*{message}"):
        reading.from_files(None, [tmp_path / "policy.json"], [], "1")


@pytest.mark.parametrize("text", ["", "[", "Resources: {A: {Type: 'AWS::IAM::Policy', Condition: Absent}}"])
def test_a_broken_template_is_refused_by_name(tmp_path, text):
    (tmp_path / "stack.yaml").write_text(text)
    with pytest.raises(GateError, match=r"stack\.yaml"):
        reading.from_template(tmp_path / "stack.yaml", "1")


@pytest.mark.parametrize(
    ("parameters", "decision"), [({}, "implicitDeny"), ({"AllowEndpoint": "true"}, "allowed")]
)
def test_the_template_grants_endpoints_only_if_asked_and_never_to_jobs(parameters, decision):
    caller, role = reading.from_template(reading.TEMPLATE, "1", parameters)
    request = "sagemaker:CreateEndpoint", JOB, {"aws:RequestTag/relgate:run": "run"}
    assert (policies.decide(caller, *request), policies.decide(role, *request)) == (decision, "implicitDeny")


def test_github_may_assume_the_role_for_a_release_tag():
    assert "repo:${GitHubRepository}:ref:refs/tags/v*" in reading.TEMPLATE.read_text()
