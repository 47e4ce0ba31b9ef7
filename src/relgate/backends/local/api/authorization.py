"""Enforces IAM policies: works out which actions a request needs, and refuses it as AWS would."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from werkzeug import Request

from pytest_relgate._protocol.resources import NOUNS, RESOURCES, Json, arn_type, model_containers
from relgate.backends import ecr
from relgate.backends.local.api import invocation
from relgate.backends.local.errors import ApiError
from relgate.backends.local.settings import ACCOUNT, CALLER_ROLE, ROLE
from relgate.iam import policies
from relgate.iam.policies import Policies

Need = tuple[str, str]  # An action and the ARN of its resource.

_PULL_ACTIONS = ("BatchCheckLayerAvailability", "BatchGetImage", "GetDownloadUrlForLayer")
# The actions on a bucket and on an object, by the method and the query parameter that selects them.
_BUCKET_ACTIONS = {
    ("GET", "uploads"): "ListBucketMultipartUploads",
    ("GET", "versions"): "ListBucketVersions",
    ("GET", ""): "ListBucket",
    ("PUT", ""): "CreateBucket",
    ("DELETE", ""): "DeleteBucket",
}
_OBJECT_ACTIONS = {
    ("GET", "uploadId"): "ListMultipartUploadParts",
    ("DELETE", "uploadId"): "AbortMultipartUpload",
}
_SUBRESOURCES = (
    *("acl", "cors", "location", "policy", "tagging"),
    *("uploadId", "uploads", "versioning", "versions"),
)


@dataclass(frozen=True)
class Principal:
    role: str
    statements: list[Json] | None  # With None, it may do everything.

    @property
    def arn(self) -> str:
        return f"arn:aws:sts::{ACCOUNT}:assumed-role/{self.role}/relgate"

    def decide(self, action: str, resource: str, context: Mapping[str, str]) -> str:
        if self.statements is None:
            return policies.ALLOWED
        return policies.decide(self.statements, action, resource, context)

    def denial(self, needs: Iterator[Need], context: Mapping[str, str]) -> str:
        """Return AWS's message about the first of the needs that is denied, or ""."""
        for action, resource in needs:
            if (decision := self.decide(action, resource, context)) != policies.ALLOWED:
                cause = f"because no identity-based policy allows the {action} action"
                if decision == policies.EXPLICIT_DENY:
                    cause = "with an explicit deny in an identity-based policy"
                return (
                    f"User: {self.arn} is not authorized to perform: {action} on resource: {resource} {cause}"
                )
        return ""


class Authorizer:
    """Without policies, the caller is the execution role too, as in a notebook on SageMaker."""

    def __init__(self, given: Policies, tags_of: Callable[[str, str], Mapping[str, str]]) -> None:
        """`tags_of` takes a region and an ARN."""
        self.is_enforcing = given != Policies()
        self.role = Principal(ROLE, given.role)
        self.caller = Principal(CALLER_ROLE, given.caller) if self.is_enforcing else self.role
        self._tags_of = tags_of

    def check(self, principal: Principal, request: Request, *, service: str, region: str) -> None:
        """Raise ApiError unless the principal may make the request. Only S3's body is left unread."""
        context = {"aws:RequestedRegion": region, **policies.PASSED_TO_SERVICE}
        body: Json = {}
        if service == "s3":
            needs = list(_s3_needs(request))
        elif service in ("iam", "sts"):
            needs = list(_identity_needs(service, request.form))
        elif service == "sagemaker" and request.path.startswith("/endpoints/"):
            name = {"EndpointName": invocation.endpoint_name(request)}
            needs = list(_needs(service, invocation.OPERATION, name, region))
        elif service == "monitoring":  # Each of CloudWatch's three protocols names the operation elsewhere.
            named = request.headers.get("X-Amz-Target") or request.form.get("Action") or request.path
            needs = [(f"cloudwatch:{re.split('[./]', named)[-1]}", "*")]
        else:
            with suppress(ValueError, TypeError):  # The service will say what is wrong with it.
                body = dict(json.loads(request.get_data()))
            needs = list(
                _needs(service, request.headers.get("X-Amz-Target", "").partition(".")[2], body, region)
            )
        if service == "sagemaker":
            context |= {
                f"aws:RequestTag/{tag.get('Key')}": tag.get("Value", "") for tag in body.get("Tags", [])
            }
            context |= {
                f"aws:ResourceTag/{key}": value for key, value in self._tags_of(region, needs[0][1]).items()
            }
        if denial := principal.denial(iter(needs), context):
            if service in ("s3", "iam", "sts"):
                raise ApiError(denial, code="AccessDenied", status=403)
            raise ApiError(denial, code="AccessDeniedException")
        if service == "sagemaker" and (denial := self.role.denial(_pull_needs(needs[0][0], body), context)):
            raise ApiError(f"Access denied for the repository of the job's image. {denial}")


def _needs(service: str, operation: str, body: Json, region: str) -> Iterator[Need]:
    """Yield the needs of a call to a service that speaks JSON. The operation's own comes first."""
    prefix, resource = f"arn:aws:{service}:{region}:{body.get('registryId', ACCOUNT)}", "*"
    if service == "sagemaker":
        resource = body.get("ResourceArn") or _sagemaker_arn(prefix, operation, body)
    elif "logGroupName" in body:
        resource = f"{prefix}:log-group:{body['logGroupName']}:log-stream:{body.get('logStreamName', '')}"
    elif "repositoryName" in body:
        resource = f"{prefix}:repository/{body['repositoryName']}"
    yield f"{service}:{operation}", resource
    if service == "sagemaker" and operation.startswith("Create"):
        if body.get("Tags"):
            yield "sagemaker:AddTags", resource
        for part in [body, *_definitions(operation, body)]:
            if role := part.get("RoleArn") or part.get("ExecutionRoleArn"):
                yield "iam:PassRole", role


def _sagemaker_arn(prefix: str, operation: str, body: Json) -> str:
    for noun in NOUNS:
        if operation.endswith(noun) and f"{noun}Name" in body:
            return f"{prefix}:{arn_type(noun)}/{str(body[f'{noun}Name']).lower()}"
    return "*"


def _definitions(operation: str, body: Json) -> list[Json]:
    created = (resource for resource in RESOURCES.values() if operation.endswith(f"Create{resource.noun}"))
    return [definition for resource in created for definition in resource.training_definitions(body)]


def _images(operation: str, body: Json) -> Iterator[str]:
    for definition in _definitions(operation, body):
        yield definition.get("AlgorithmSpecification", {}).get("TrainingImage", "")
    yield body.get("AppSpecification", {}).get("ImageUri", "")
    yield from (container.get("Image", "") for container in model_containers(body))


def _pull_needs(operation: str, body: Json) -> Iterator[Need]:
    """Yield what the execution role needs for a job's image, which SageMaker checks at once."""
    for uri in _images(operation, body):
        if image := ecr.IMAGE_URI.match(uri):
            account, region, repository = image.group("account", "region", "repository")
            yield "ecr:GetAuthorizationToken", "*"
            for action in _PULL_ACTIONS:
                yield f"ecr:{action}", f"arn:aws:ecr:{region}:{account}:repository/{repository}"


def _identity_needs(service: str, form: Mapping[str, str]) -> Iterator[Need]:
    if form.get("Action") != "GetCallerIdentity":  # That one needs no permission.
        role = f"arn:aws:iam::{ACCOUNT}:role/{form['RoleName']}" if "RoleName" in form else "*"
        yield f"{service}:{form.get('Action')}", form.get("PolicySourceArn") or form.get("RoleArn") or role


def _s3_needs(request: Request) -> Iterator[Need]:
    bucket, _, key = request.path.removeprefix("/").partition("/")
    method = {"HEAD": "GET", "POST": "PUT"}.get(request.method, request.method)
    subresource = next((name for name in _SUBRESOURCES if name in request.args), "")
    if not bucket:
        yield "s3:ListAllMyBuckets", "*"
    elif key:
        detail = subresource.title() if subresource in ("acl", "tagging") else ""
        action = _OBJECT_ACTIONS.get((method, subresource), f"{method.title()}Object{detail}")
        yield f"s3:{action}", f"arn:aws:s3:::{bucket}/{key}"
        if source := request.headers.get("X-Amz-Copy-Source"):
            yield "s3:GetObject", f"arn:aws:s3:::{unquote(source.partition('?')[0]).removeprefix('/')}"
    elif "delete" in request.args:
        yield "s3:DeleteObject", f"arn:aws:s3:::{bucket}/*"
    else:
        action = _BUCKET_ACTIONS.get((method, subresource), f"{method.title()}Bucket{subresource.title()}")
        yield f"s3:{action}", f"arn:aws:s3:::{bucket}"
