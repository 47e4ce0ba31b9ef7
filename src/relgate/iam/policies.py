"""Deciding whether IAM policies allow an action, as IAM does for the policies of one user or role."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_relgate._protocol.resources import Json
from relgate.errors import GateError

ALLOWED, EXPLICIT_DENY, IMPLICIT_DENY = "allowed", "explicitDeny", "implicitDeny"  # As IAM's simulator says.
PASSED_TO_SERVICE = {"iam:PassedToService": "sagemaker.amazonaws.com"}

# The keys for which the local backend knows a request's value. They do not depend on case.
_KNOWN_KEYS = ("aws:requestedregion", "aws:requesttag/", "aws:resourcetag/", "iam:passedtoservice")


class Policies(NamedTuple):
    """The statements that apply to each principal. None lets it do everything."""

    caller: list[Json] | None = None
    role: list[Json] | None = None


def _is_like(value: str, pattern: str) -> bool:
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), value, re.DOTALL))


_COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "StringEquals": operator.eq,
    "StringNotEquals": operator.eq,
    "StringLike": _is_like,
    "StringNotLike": _is_like,
}


def as_list(value: Any) -> list[Any]:
    """A policy may give one item in place of a list."""
    return value if isinstance(value, list) else [value]


def statements_of(document: Any, place: str) -> list[Json]:
    """Return a policy's statements. Refuse what `decide` cannot evaluate, so that it never guesses."""
    if not isinstance(document, dict) or "Statement" not in document:
        raise GateError(f'{place} is not an IAM policy, since it has no "Statement".')
    statements = as_list(document["Statement"])
    for number, statement in enumerate(statements, 1):
        for problem in _problems(statement):
            raise GateError(f"{place}: statement {number} {problem}")
    return statements


def decide(statements: Sequence[Json], action: str, resource: str, context: Mapping[str, str]) -> str:
    """Return ALLOWED if a statement allows the request and none denies it, or else the kind of denial."""
    values = {key.lower(): value for key, value in context.items()}
    effects = {
        statement["Effect"]
        for statement in statements
        if _names(statement, "Action", lambda pattern: _is_like(action.lower(), pattern.lower()))
        and _names(statement, "Resource", lambda pattern: _is_like(resource, pattern))
        and all(_holds(*condition, values) for condition in _conditions(statement))
    }
    return EXPLICIT_DENY if "Deny" in effects else ALLOWED if effects else IMPLICIT_DENY


def _problems(statement: Any) -> Iterator[str]:
    if not isinstance(statement, dict) or statement.get("Effect") not in ("Allow", "Deny"):
        yield 'needs an "Effect" of "Allow" or "Deny".'
    for key in ("Action", "Resource"):
        patterns = as_list(statement.get(key, statement.get(f"Not{key}")))
        if not all(isinstance(pattern, str) for pattern in patterns):
            yield f'needs "{key}" or "Not{key}", as a text or a list of texts.'
        if any("${" in pattern for pattern in patterns):
            yield "has a policy variable, which the local backend cannot fill in. Write its value instead."
    conditions = statement.get("Condition", {})
    if not isinstance(conditions, dict) or not all(isinstance(keys, dict) for keys in conditions.values()):
        yield 'has a "Condition" that is not of the form {"OPERATOR": {"KEY": "VALUE"}}.'
    for name, key, _ in _conditions(statement):
        if name.removesuffix("IfExists") not in ("Null", *_COMPARISONS) or not key.startswith(_KNOWN_KEYS):
            yield f"has the condition {name} on {key}, which the local backend cannot evaluate. Remove it."


def _names(statement: Json, key: str, matches: Callable[[str], bool]) -> bool:
    if key in statement:
        return any(map(matches, as_list(statement[key])))
    return not any(map(matches, as_list(statement[f"Not{key}"])))


def _conditions(statement: Json) -> Iterator[tuple[str, str, list[str]]]:
    for name, keys in statement.get("Condition", {}).items():
        for key, wanted in keys.items():
            yield name, key.lower(), [str(value) for value in as_list(wanted)]


def _holds(name: str, key: str, wanted: list[str], values: Mapping[str, str]) -> bool:
    if name == "Null":
        return str(key not in values).lower() in map(str.lower, wanted)
    is_negated = name.startswith("StringNot")
    if key not in values:
        return is_negated or name.endswith("IfExists")
    compare = _COMPARISONS[name.removesuffix("IfExists")]
    return any(compare(values[key], value) for value in wanted) != is_negated
