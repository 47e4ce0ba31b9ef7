"""Reading policies from their JSON files, or from a CloudFormation template such as the shipped one."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from pytest_relgate._protocol.resources import Json
from relgate import files
from relgate.errors import GateError
from relgate.iam.policies import Policies, as_list, statements_of

TEMPLATE = Path(__file__).with_name("template.yaml")

_NO_VALUE = object()


class _TemplateLoader(yaml.SafeLoader):
    """Reads `!Sub x` as {"Fn::Sub": "x"}, and likewise CloudFormation's other short forms."""


def _long_form(loader: yaml.SafeLoader, name: str, node: yaml.Node) -> Json:
    value = loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value
    return {name if name in ("Ref", "Condition") else f"Fn::{name}": value}


_TemplateLoader.add_multi_constructor("!", _long_form)


def parameters_for(allow: Sequence[str]) -> dict[str, str]:
    """Return the parameters of the shipped template that go with `allow` in gate.toml."""
    return {f"Allow{kind.title()}": "true" for kind in allow if ":" not in kind}


def from_files(
    template: Path | None,
    caller: Sequence[Path],
    role: Sequence[Path],
    account: str,
    parameters: Mapping[str, str] | None = None,
) -> Policies:
    """Return the policies of the template together with those of the JSON files."""
    found = from_template(template, account, parameters) if template else Policies()
    return Policies(_with_files(found.caller, caller), _with_files(found.role, role))


def from_template(path: Path, account: str, parameters: Mapping[str, str] | None = None) -> Policies:
    """Return the policies that the template creates. Its parameters have their defaults unless given.

    Those of a role that trusts SageMaker are the execution role's, and all others are the caller's.
    """
    place = files.shown(path)
    caller: list[Json] = []
    role: list[Json] = []
    try:
        stack = _Stack(yaml.load(files.read_text(path), _TemplateLoader), account, parameters or {})
        for name, document, is_for_jobs in stack.policies():
            (role if is_for_jobs else caller).extend(statements_of(document, f"{place}: {name}"))
    except yaml.YAMLError as error:
        raise GateError(f"{place} is neither YAML nor JSON: {error}") from error
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise GateError(
            f"{place} cannot be read as a CloudFormation template ({error!r}). Check it with cfn-lint, "
            "or give the policies themselves with --caller-policy and --role-policy."
        ) from error
    return Policies(caller, role)


def _with_files(statements: list[Json] | None, paths: Sequence[Path]) -> list[Json] | None:
    for path in paths:
        try:
            document = json.loads(files.read_text(path))
        except (ValueError, RecursionError) as error:
            raise GateError(f"{files.shown(path)} is not JSON: {error}. Give an IAM policy.") from error
        statements = [*(statements or []), *statements_of(document, files.shown(path))]
    return statements


class _Stack:
    """Evaluates as much of a template as its policies need."""

    def __init__(self, template: Json, account: str, parameters: Mapping[str, str]) -> None:
        self._template = template
        self._values: Json = {"AWS::AccountId": account, "AWS::Partition": "aws", "AWS::Region": "*"}
        self._values["AWS::NoValue"] = _NO_VALUE
        for name, parameter in template.get("Parameters", {}).items():
            if name in parameters or "Default" in parameter:
                value = str(parameters.get(name, parameter.get("Default")))
                self._values[name] = value.split(",") if "List" in parameter["Type"] else value

    def policies(self) -> Iterator[tuple[str, Any, bool]]:
        """Yield each policy with the name of its resource, and whether it is the execution role's."""
        resources = self._template["Resources"]
        job_roles = {
            name: resource["Properties"]
            for name, resource in resources.items()
            if "sagemaker.amazonaws.com"
            in str(resource.get("Properties", {}).get("AssumeRolePolicyDocument"))
        }
        for name, resource in resources.items():
            is_created = "Condition" not in resource or self._evaluate({"Condition": resource["Condition"]})
            if is_created and resource["Type"].startswith("AWS::IAM::"):
                properties = resource.get("Properties", {})
                is_for_jobs = name in job_roles or any(
                    {"Ref": role} in properties.get("Roles", [])
                    or {"Ref": name} in of_role.get("ManagedPolicyArns", [])
                    for role, of_role in job_roles.items()
                )
                for holder in [properties, *properties.get("Policies", [])]:
                    if "PolicyDocument" in holder:
                        yield name, self._evaluate(holder["PolicyDocument"]), is_for_jobs

    def _evaluate(self, node: Any) -> Any:
        if isinstance(node, list):
            return [value for value in map(self._evaluate, node) if value is not _NO_VALUE]
        if not isinstance(node, dict):
            return node
        match list(node.items()):
            case [("Ref", str(name))]:
                return self._values[name]
            case [("Condition", str(name))]:
                return self._evaluate(self._template["Conditions"][name])
            case [("Fn::If", [condition, then, otherwise])]:
                return self._evaluate(then if self._evaluate({"Condition": condition}) else otherwise)
            case [("Fn::Sub", str(text))]:
                return re.sub(r"\$\{(.*?)\}", lambda match: self._values[match[1]], text)
            case [(str(name), arguments)] if name.startswith("Fn::"):
                return _call(name, as_list(self._evaluate(arguments)))
        return {key: self._evaluate(value) for key, value in node.items()}


def _call(function: str, arguments: list[Any]) -> Any:
    match function:
        case "Fn::Equals":
            return str(arguments[0]) == str(arguments[1])
        case "Fn::Not":
            return not arguments[0]
        case "Fn::And":
            return all(arguments)
        case "Fn::Or":
            return any(arguments)
        case "Fn::Join":
            return arguments[0].join(arguments[1])
    raise ValueError(f"relgate cannot evaluate {function}")
