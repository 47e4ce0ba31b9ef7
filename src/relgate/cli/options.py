"""The options that `run`, `plan` and every suite's session share, declared once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from relgate.errors import GateError, suggest

if TYPE_CHECKING:
    from relgate.run.gate import Request

F = TypeVar("F", bound=Callable[..., Any])

# Options that existing suites are run with. Each sets the value of the same name.
_UPSTREAM = {
    "instance_type": ["--instance-type"],
    "processor": ["--processor"],
    "framework_version": ["--framework-version"],
    "py_version": ["--py-version"],
    "account": ["--aws-id", "--account-id"],
    "docker_base_name": ["--docker-base-name"],
    "tag": ["--tag"],
    "train_script": ["--train-script"],
}
_OPTIONS = [
    click.option(
        "--region",
        "--sagemaker-regions",
        "regions",
        multiple=True,
        metavar="R[,R]",
        help="Only these regions.",
    ),
    click.option("--env", "envs", multiple=True, metavar="E[,E]", help="Only these envs."),
    click.option("--backend", metavar="local|aws", help="Where jobs run; local by default."),
    click.option(
        "--workers", type=click.IntRange(min=1), metavar="N", help="How many tests may run at once."
    ),
    click.option(
        "-k", "keyword", default="", metavar="EXPR", help="Only tests whose names match, as in pytest."
    ),
    click.option(
        "-m", "markexpr", default="", metavar="EXPR", help="Only tests whose markers match, as in pytest."
    ),
    click.option(
        "--set", "settings", multiple=True, metavar="NAME=VALUE", help="Override one of gate.toml's values."
    ),
    *(click.option(*flags, name, help=f"As --set {name}=TEXT.") for name, flags in _UPSTREAM.items()),
]


def shared(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def request(scope: str, given: dict[str, Any]) -> Request:
    from relgate.plan.model import Selection
    from relgate.run.gate import Request

    values = dict(pair("--set", "NAME=VALUE", text) for text in given["settings"])
    values |= {name: given[name] for name in _UPSTREAM if given[name]}
    _check_choice("--backend", given["backend"], ("local", "aws"))
    _check_choice("--processor", values.get("processor"), ("cpu", "gpu"))
    return Request(
        scope=scope,
        backend=given["backend"],
        values=values,
        selection=Selection(
            regions=_split(given["regions"]),
            envs=_split(given["envs"]),
            keyword=given["keyword"],
            markexpr=given["markexpr"],
        ),
        workers=given["workers"],
        resume=given.get("resume", False),
        plan_file=given.get("plan_file"),
    )


def pair(option: str, form: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise GateError(f'{option} takes {form}, not "{text}".')
    return name, value


def _split(values: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(filter(None, (word.strip() for value in values for word in value.split(",")))))


def _check_choice(option: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise GateError(f'{option} cannot be "{value}". {suggest(value, choices)}')
