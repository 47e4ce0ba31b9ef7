"""The options that `run`, `plan` and every suite's session share, declared once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from relgate.errors import GateError, suggest

if TYPE_CHECKING:
    from relgate.run.request import Request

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
    click.option("--sdk", default="", metavar="WHEEL", help="A candidate SageMaker SDK, for every env."),
    click.option(
        "--wheel", "wheels", multiple=True, metavar="ENV=WHEEL", help="A candidate for an env's runtime."
    ),
    click.option(
        "--image", "images", multiple=True, metavar="ENV=IMAGE", help="A candidate image for an env's jobs."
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
    from relgate.config import BackendName
    from relgate.plan.model import Options, Selection
    from relgate.run.request import Request

    values = dict(pair("--set", "NAME=VALUE", text) for text in given["settings"])
    values |= {name: given[name] for name in _UPSTREAM if given[name]}
    _check_choice("--backend", given["backend"], ("local", "aws"))
    _check_choice("--processor", values.get("processor"), ("cpu", "gpu"))
    return Request(
        scope=scope,
        options=Options(
            backend=BackendName(given["backend"] or "local"),
            values=values,
            sdk=given["sdk"],
            wheels=list(dict.fromkeys(pair("--wheel", "ENV=WHEEL", text) for text in given["wheels"])),
            images=dict(pair("--image", "ENV=IMAGE", text) for text in given["images"]),
        ),
        backend_given=bool(given["backend"]),
        faults=given.get("faults", ()),
        faults_file=given.get("faults_file"),
        selection=Selection(
            regions=split(given["regions"]),
            envs=split(given["envs"]),
            keyword=given["keyword"],
            markexpr=given["markexpr"],
        ),
        workers=given["workers"],
        resume=given.get("resume", False),
        plan_file=given.get("plan_file"),
    )


def pair(option: str, form: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals or (not value and option != "--set"):
        raise GateError(f'{option} takes {form}, not "{text}".')
    return name, value


def split(values: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(filter(None, (word.strip() for value in values for word in value.split(",")))))


def _check_choice(option: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise GateError(f'{option} cannot be "{value}". {suggest(value, choices)}')
