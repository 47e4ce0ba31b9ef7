"""Asking IAM's simulator whether the caller and the execution role have what the shipped template grants."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_relgate._aws.job_policy import RUN_TAG
from pytest_relgate._protocol.resources import NOUNS, RESOURCES, Json, arn_type
from relgate.backends.base import Finding
from relgate.backends.client import AwsClient
from relgate.iam import policies, reading
from relgate.text import listed

_BUCKET_ACTIONS = ("s3:CreateBucket", "s3:GetBucketLocation", "s3:ListBucket")
# Whether a run needs these depends on its tests, or on what the account already has.
_MAY_BE_UNUSED = (
    "cloudwatch:",
    "ec2:",
    "logs:FilterLogEvents",
    "s3:AbortMultipartUpload",
    "s3:CreateBucket",
    "sagemaker:Search",
    "servicequotas:",
)
_REMEDY = "To see the policies that a run needs, run: relgate init --aws"


@dataclass(frozen=True, kw_only=True)
class PermissionCheck:
    client: AwsClient
    caller: str  # Its ARN, as STS gives it.
    region: str
    buckets: list[str]
    allow: list[str]

    def findings(self, roles: list[str]) -> Iterator[Finding]:
        """Yield what is missing. `roles` are the ARNs of the execution roles."""
        shipped = reading.from_template(reading.TEMPLATE, self._account, reading.parameters_for(self.allow))
        try:
            for role in roles:
                lacks = self._denied(self._caller_for_simulator(), shipped.caller or [], role)
                yield from _unstoppable(lacks)
                yield from _missing("The caller", lacks, may_be_unused=(*_MAY_BE_UNUSED, "ecr:"))
                lacks = self._denied(role, shipped.role or [], role)
                yield from _missing(
                    f"The role {role.rpartition('/')[2]}", lacks, may_be_unused=_MAY_BE_UNUSED
                )
        except Exception as error:
            text = f"The permissions cannot be checked: {error}. That needs iam:SimulatePrincipalPolicy."
            yield Finding(text, blocks=False)

    @property
    def _account(self) -> str:
        return self.caller.split(":")[4]

    def _arn(self, service: str, resource: str) -> str:
        where = ":" if service == "s3" else f"{self.region}:{self._account}"
        return f"arn:{self.caller.split(':')[1]}:{service}:{where}:{resource}"

    def _caller_for_simulator(self) -> str:
        """The simulator takes a role, not a session of it, and the session's ARN lacks the role's path."""
        if ":assumed-role/" not in self.caller:
            return self.caller
        return str(
            self.client.call("iam", self.region, "GetRole", RoleName=self.caller.split("/")[1])["Role"]["Arn"]
        )

    def _denied(self, principal: str, statements: list[Json], role: str) -> list[str]:
        """Return those of the statements' actions that the principal is certain to be denied."""
        by_resource = defaultdict(list)
        for statement in statements:
            for action in policies.as_list(statement["Action"]):
                for resource in ["*"] if statement["Resource"] == "*" else self._resources(action, role):
                    by_resource[resource].append(action)
        context = {f"aws:{kind}Tag/{RUN_TAG}": "check" for kind in ("Request", "Resource")}
        context |= {"aws:RequestedRegion": self.region, **policies.PASSED_TO_SERVICE}
        entries = [
            {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
            for key, value in context.items()
        ]
        denied = set()
        for resource, actions in by_resource.items():
            results = self.client.pages(
                *("iam", self.region, "SimulatePrincipalPolicy", "EvaluationResults"),
                PolicySourceArn=principal,
                ActionNames=actions,
                ResourceArns=[resource],
                ContextEntries=entries,
            )
            denied |= {result["EvalActionName"] for result in results if _is_denial(result)}
        return sorted(denied)

    def _resources(self, action: str, role: str) -> list[str]:
        """Return the ARNs of resources like those on which a run takes the action."""
        service, _, operation = action.partition(":")
        match service:
            case "iam":
                return [role]
            case "s3":
                key = "" if action in _BUCKET_ACTIONS else "/relgate"
                return [self._arn(service, bucket + key) for bucket in self.buckets]
            case "logs":
                return [self._arn(service, "log-group:/aws/sagemaker/TrainingJobs:log-stream:relgate")]
            case "ecr":
                return [self._arn(service, "repository/relgate")]
        noun = next((noun for noun in NOUNS if operation.endswith(noun)), "TrainingJob")
        return [self._arn(service, f"{arn_type(noun)}/relgate")]


def _is_denial(result: Json) -> bool:
    """The simulator cannot evaluate an organization's conditions, nor any that it has no value for."""
    if result["EvalDecision"] == policies.ALLOWED or result.get("MissingContextValues"):
        return False
    return result.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations") is not False


def _unstoppable(lacks: list[str]) -> Iterator[Finding]:
    for resource in RESOURCES.values():
        needed = [f"sagemaker:{verb}{resource.noun}" for verb in ("Describe", resource.stop_verb)]
        missing = [action for action in needed if action in lacks]
        if missing and f"sagemaker:Create{resource.noun}" not in lacks and not resource.opt_in:
            yield Finding(
                f"The gate could start jobs but not stop them, for lack of {listed(missing)}. Allow that."
            )


def _missing(subject: str, lacks: list[str], *, may_be_unused: tuple[str, ...]) -> Iterator[Finding]:
    """The simulator does not see a bucket's own policy, so a run only warns of what it finds."""
    optional = [action for action in lacks if action.startswith(may_be_unused)]
    if needed := [action for action in lacks if action not in optional]:
        yield Finding(f"{subject} lacks {', '.join(needed)}. {_REMEDY}", is_certain=False)
    if optional:
        yield Finding(f"{subject} lacks {', '.join(optional)}, which some runs need. {_REMEDY}", blocks=False)
