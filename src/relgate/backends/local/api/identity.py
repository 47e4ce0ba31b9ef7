"""Who the caller is, and what a role may do. The local backend answers these calls in place of moto.

SDK 3 checks a job's role before it starts the job, and takes the caller's own role if it is given none.
"""

from xml.sax.saxutils import escape

from moto.iam.models import iam_backends
from werkzeug import Request, Response

from relgate.backends.local.settings import ACCOUNT, ROLE

_TRUST_POLICY = (
    '{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole",'
    ' "Principal": {"Service": "sagemaker.amazonaws.com"}}]}'
)


def answer(request: Request) -> Response | None:
    """Return the reply to a call of STS or IAM, or None if it is for moto."""
    match action := request.form.get("Action", ""):
        case "GetCallerIdentity":
            arn = f"arn:aws:sts::{ACCOUNT}:assumed-role/{ROLE}/relgate"
            return _reply(
                action, f"<Arn>{arn}</Arn><UserId>LOCAL:relgate</UserId><Account>{ACCOUNT}</Account>"
            )
        case "SimulatePrincipalPolicy":
            return _reply(action, _simulate(request))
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


def _simulate(request: Request) -> str:
    """Allow every action. A local job's role need not exist, but the SDK goes on to look it up."""
    principal = request.form.get("PolicySourceArn", "")
    if ":role/" in principal:
        ensure_role(principal.rpartition("/")[2])
    results = (
        f"<member><EvalActionName>{escape(name)}</EvalActionName><EvalDecision>allowed</EvalDecision></member>"
        for field, name in request.form.items()
        if field.startswith("ActionNames.")
    )
    return f"<IsTruncated>false</IsTruncated><EvaluationResults>{''.join(results)}</EvaluationResults>"


def _reply(action: str, result: str) -> Response:
    body = f"<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
    return Response(body, content_type="text/xml")
