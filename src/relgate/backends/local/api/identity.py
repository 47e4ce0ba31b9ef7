"""Who the caller is, and what a role may do. The local backend answers these calls in place of moto.

SDK 3 checks a job's role before it starts the job, and takes the caller's own role if it is given none.
"""

from collections.abc import Mapping
from xml.sax.saxutils import escape

from moto.iam.models import iam_backends
from werkzeug import Request, Response

from relgate.backends.local.api.authorization import Authorizer, Principal
from relgate.backends.local.settings import ACCOUNT

_TRUST_POLICY = (
    '{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole",'
    ' "Principal": {"Service": "sagemaker.amazonaws.com"}}]}'
)


def answer(request: Request, principal: Principal, authorizer: Authorizer) -> Response | None:
    """Return the reply to a call of STS or IAM, or None if it is for moto."""
    match action := request.form.get("Action", ""):
        case "GetCallerIdentity":
            return _reply(
                action,
                f"<Arn>{principal.arn}</Arn><UserId>LOCAL:relgate</UserId><Account>{ACCOUNT}</Account>",
            )
        case "SimulatePrincipalPolicy":
            return _reply(action, _simulate(request.form, authorizer))
    return None


def ensure_role(name: str) -> None:
    """Create a role that trusts SageMaker, unless there is one of that name."""
    iam = iam_backends[ACCOUNT]["aws"]
    if all(role.name != name for role in iam.get_roles()):
        iam.create_role(
            role_name=name,
            assume_role_policy_document=_TRUST_POLICY,
            path="/",
            permissions_boundary=None,
            description="An execution role of local training jobs",
            tags=[],
            max_session_duration="3600",
        )


def _simulate(form: Mapping[str, str], authorizer: Authorizer) -> str:
    """Decide each action. A local job's role need not exist, but the SDK goes on to look it up."""
    source = form.get("PolicySourceArn", "")
    name = source.rpartition("/")[2]
    if ":role/" in source:
        ensure_role(name)
    principal = authorizer.caller if name == authorizer.caller.role else authorizer.role
    context = {
        key: form.get(field.replace("ContextKeyName", "ContextKeyValues.member.1"), "")
        for field, key in form.items()
        if field.endswith(".ContextKeyName")
    }
    actions, resources = (
        [value for field, value in form.items() if field.startswith(list_name)]
        for list_name in ("ActionNames.", "ResourceArns.")
    )
    results = (
        f"<member><EvalActionName>{escape(action)}</EvalActionName><EvalResourceName>{escape(resource)}"
        f"</EvalResourceName><EvalDecision>{principal.decide(action, resource, context)}"
        "</EvalDecision></member>"
        for action in actions
        for resource in resources or ["*"]
    )
    return f"<IsTruncated>false</IsTruncated><EvaluationResults>{''.join(results)}</EvaluationResults>"


def _reply(action: str, result: str) -> Response:
    body = f"<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
    return Response(body, content_type="text/xml")
