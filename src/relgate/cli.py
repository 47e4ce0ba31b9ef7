"""The command line. This module only declares the commands and reads their options.

Each command imports what it needs when it is called, so that `relgate --help` is instant.
"""

import gc
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from relgate.errors import GateError, Undecidable, check_choice, remedy_for
from relgate.text import terminal_safe

if TYPE_CHECKING:
    from relgate.plan.builder import RunOptions

F = TypeVar("F", bound=Callable[..., Any])

_FILE = click.Path(dir_okay=False, path_type=Path)
# AWS's own suites are run with these options. Each sets the value of the same name.
_VALUE_OPTIONS = {
    "instance_type": ["--instance-type"],
    "processor": ["--processor"],
    "framework_version": ["--framework-version"],
    "py_version": ["--py-version"],
    "account": ["--aws-id", "--account-id"],
    "docker_base_name": ["--docker-base-name"],
    "tag": ["--tag"],
    "image_uri": ["--image-uri"],
    "train_script": ["--train-script"],
}
_RUN_OPTIONS = [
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
        "--sdk",
        multiple=True,
        metavar="WHEEL",
        help="A candidate wheel of the SageMaker SDK. Repeat it for each package of SDK 3.",
    ),
    click.option(
        "--wheel",
        "wheels",
        multiple=True,
        metavar="ENV=WHEEL",
        help="A candidate for an env's runtime, in place of gate.toml's.",
    ),
    click.option(
        "--image", "images", multiple=True, metavar="ENV=IMAGE", help="A candidate image for an env's jobs."
    ),
    click.option(
        "--baseline", metavar="RUN_DIR", help="Compare with this earlier GO, in place of gate.toml's."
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
    *(click.option(*flags, name, help=f"As --set {name}=TEXT.") for name, flags in _VALUE_OPTIONS.items()),
]
_fault_option = click.option(
    "--fault", "faults", multiple=True, metavar="FAULT", help="Have the local backend simulate this fault."
)
_faults_option = click.option("--faults", "faults_file", type=_FILE, help="As --fault, from a file.")
_waivers_option = click.option("--waivers", "waivers_file", type=_FILE, help="Use these waivers.")


def _run_options(command: F) -> F:
    """Add the options that say what to run, and on what."""
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="relgate")
@click.option("-v", "--verbose", is_flag=True, help="Log what relgate does, on standard error.")
def relgate(verbose: bool) -> None:
    """Decide whether this exact candidate may be released.

    Exit codes: 0 GO or PASS, 1 NO-GO, 2 bad usage or configuration, 3 INCOMPLETE.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter("%(asctime)s %(name)s: %(message)s"))
    logger = logging.getLogger("relgate")
    logger.handlers, logger.propagate = [handler], False  # nox has its own handler on the root logger.
    logger.setLevel(logging.INFO if verbose else logging.WARNING)


@relgate.command()
@click.argument("suite", default="release")
@_run_options
@click.option("--resume", is_flag=True, help="Run what the latest run has not passed, under the same plan.")
@click.option("--plan", "plan_file", type=_FILE, help="Run under this frozen plan, as a CI job does.")
@click.option("--allow-unexercised", is_flag=True, help="Let SUITE pass though no test uses the candidate.")
@_fault_option
@_faults_option
def run(suite: str, **given: Any) -> int:
    """Run the whole release, or one SUITE, and judge it."""
    from relgate import config
    from relgate.run import orchestrator

    return orchestrator.run(config.load(), _read_options(suite, given)).decision.exit_code


@relgate.command()
@click.argument("suite", default="release")
@_run_options
@click.option("--plan", "plan_file", type=_FILE, help="Install the wheels that this frozen plan names.")
@click.option("--resume", is_flag=True, hidden=True)  # nox --install-only passes on all options of a run.
@click.option("--allow-unexercised", is_flag=True, hidden=True)
@click.option("--fault", "--faults", "ignored_faults", multiple=True, hidden=True)
def install(suite: str, **given: Any) -> None:
    """Install the envs of the whole release, or of one SUITE, and run nothing.

    A venv that is damaged or was changed is rebuilt. Of a run's options, those that choose envs, wheels
    and the backend matter here.
    """
    from relgate import config
    from relgate.commands.install import install

    install(config.load(), _read_options(suite, given))


@relgate.command()
@click.argument("suite")
@click.argument("pytest_args", nargs=-1, metavar="[-- PYTEST_ARGS]")
@_run_options
@_fault_option
def debug(suite: str, pytest_args: tuple[str, ...], **given: Any) -> int:
    """Run SUITE's pytest in the foreground, where --pdb, -x, -s and node ids work.

    It uses the suite's first env and region unless you name another, and leaves no evidence.
    The exit code is pytest's.
    """
    from relgate import config
    from relgate.commands.debug import debug

    return debug(config.load(), _read_options(suite, given), pytest_args)


@relgate.command()
@_run_options
@click.option("--out", type=_FILE, help="Freeze the plan in this file.")
@click.option("--matrix", "as_matrix", is_flag=True, help="Print the plan's CI jobs as JSON.")
@click.option("--plan", "plan_file", type=_FILE, help="Show this frozen plan, and make no new one.")
@click.option("--wheel-folder", is_flag=True, help="Print only the folder for the wheels of [candidate].")
def plan(out: Path | None, as_matrix: bool, wheel_folder: bool, **given: Any) -> None:
    """Show what a release would run. This needs no env."""
    from relgate.commands.plan import show_plan, show_wheel_folder

    if wheel_folder:
        show_wheel_folder()
    else:
        show_plan(_read_options("release", given), out=out, as_matrix=as_matrix)


@relgate.command()
@_run_options
def doctor(**given: Any) -> int:
    """Say what a release lacks on this machine and, with --backend aws, in the account."""
    from relgate.commands.plan import doctor

    return doctor(_read_options("release", given))


@relgate.command()
@click.argument("paths", nargs=-1, metavar="[RUN_DIR | PATH...]")
@click.option(
    "--junit", is_flag=True, help="Judge any tool's JUnit: each PATH is a file, a folder or a glob."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the reports here; needed with --junit.",
)
@_waivers_option
@click.option(
    "--allow-skip", "skips", multiple=True, metavar="PATTERN=REASON", help="With --junit: allow these skips."
)
@click.option(
    "--expect", type=click.IntRange(min=1), metavar="N", help="With --junit: how many files there must be."
)
def verdict(
    paths: tuple[str, ...],
    junit: bool,
    out: Path | None,
    waivers_file: Path | None,
    skips: tuple[str, ...],
    expect: int | None,
) -> int:
    """Judge a run, by default the latest, from its files alone."""
    from relgate.commands.verdict import judge_junit, judge_run

    if not junit:
        if len(paths) > 1 or skips or expect:
            raise GateError(
                "Several paths, --allow-skip and --expect are for --junit. A run's plan holds its own policy."
            )
        run_dir = Path(paths[0]) if paths else None
        return judge_run(run_dir, out=out, waivers_file=waivers_file).decision.exit_code
    if not paths or not out:
        raise GateError(
            "--junit needs the files and a folder for the reports: relgate verdict --junit PATH... --out DIR"
        )
    allowed = dict(_pair("--allow-skip", "PATTERN=REASON", text) for text in skips)
    for pattern, reason in allowed.items():
        if not reason.strip():
            raise GateError(f'--allow-skip: "{pattern}" has no reason. Give one after the "=".')
    judged = judge_junit(paths, out=out, expect=expect, allow_skips=allowed, waivers_file=waivers_file)
    return judged.decision.exit_code


@relgate.command()
@click.argument("run_dir", type=click.Path(path_type=Path))
@click.option(
    "--wheel", "--sdk", "wheels", multiple=True, metavar="WHEEL", help="A wheel that is to be published."
)
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="IMAGE",
    help="An image that is to be published, by digest or tag.",
)
@click.option("--commit", metavar="REV", help="The commit that is to be published, as any git revision.")
@click.option(
    "--backend",
    type=click.Choice(["aws", "local"]),
    default="aws",
    help="With local, accept a run that was not on AWS.",
)
@_waivers_option
def verify(run_dir: Path, backend: str, **given: Any) -> int:
    """Exit 0 only if the run, judged again today, is a GO on AWS for exactly these things."""
    from relgate.commands.verify import verify

    return verify(run_dir, accept_local=backend == "local", **given)


@relgate.command()
@click.argument("folder", required=False, metavar="[DIR]", type=click.Path(path_type=Path))
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the newest N runs.")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
def history(folder: Path | None, last: int | None, as_json: bool) -> None:
    """Show the runs in reports/ or DIR: their decisions, flaky and slow tests, and metrics."""
    from relgate.commands.history import show

    show(folder, last=last, as_json=as_json)


@relgate.command()
@click.argument("run_id", required=False)
@click.option("--shard", metavar="NAME", help="Only the jobs of this CI job, by its name in the matrix.")
@click.option(
    "--region",
    "regions",
    multiple=True,
    metavar="R[,R]",
    help="Search these regions; by default the run's or gate.toml's regions.",
)
def sweep(run_id: str | None, shard: str | None, regions: tuple[str, ...]) -> int:
    """Stop what a killed run, by default the latest, left running. Nothing else is touched."""
    from relgate.commands.sweep import sweep

    problems = sweep(run_id, shard=shard, regions=_split(regions))
    click.echo(terminal_safe("\n".join(problems)) or "None of the run's jobs is running.")
    return Undecidable.exit_code if problems else 0


@relgate.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default a free one.")
@click.option(
    "--env", default="", metavar="E", help="Run every job in this env, not in the one that fits it."
)
@_fault_option
@_faults_option
@click.option(
    "--policies", "template", type=_FILE, help="Enforce the IAM policies of this CloudFormation template."
)
@click.option("--caller-policy", multiple=True, type=_FILE, help="Enforce this IAM policy on the caller.")
@click.option("--role-policy", multiple=True, type=_FILE, help="Enforce this IAM policy on the jobs.")
def serve(
    port: int,
    env: str,
    faults: tuple[str, ...],
    faults_file: Path | None,
    template: Path | None,
    caller_policy: tuple[Path, ...],
    role_policy: tuple[Path, ...],
) -> None:
    """Run the local backend alone, and print the variables that lead to it."""
    from relgate import config
    from relgate.backends.local.faults import read as read_faults
    from relgate.backends.local.settings import ACCOUNT
    from relgate.commands.serve import serve
    from relgate.iam import reading
    from relgate.plan.builder import RunOptions

    project = config.load()
    parameters = reading.parameters_for(project.gate.aws.allow)
    policies = reading.from_files(template, caller_policy, role_policy, ACCOUNT, parameters)
    options = RunOptions(port=port, faults=read_faults(faults, faults_file), policies=policies)
    serve(project, options, env)


@relgate.command()
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(path_type=Path))
@click.option(
    "--from",
    "source",
    metavar="URL",
    help="Where CI gets relgate; by default where this one came from.",
)
@click.option("--workflow", is_flag=True, help="Write only the GitHub workflow.")
@click.option(
    "--aws", is_flag=True, help="Write only the CloudFormation template for the roles and the bucket."
)
@click.option(
    "--sdk", type=click.Choice(["2", "3"]), default="2", help="The SageMaker SDK's version; 2 by default."
)
def init(folder: Path, source: str | None, workflow: bool, aws: bool, sdk: str) -> None:
    """Write a small working gate. Nothing is overwritten."""
    from relgate.commands.init import write, write_aws_template

    lines = list(write_aws_template(folder)) if aws else []
    if workflow or not aws:
        lines[:0] = write(folder, source, only_workflow=workflow, sdk=int(sdk))
    click.echo("\n".join(lines))


@relgate.command()
@click.argument("envs", nargs=-1, metavar="[ENV]...")
@click.option("--upgrade", is_flag=True, help="Move what the .in files do not pin to its newest version.")
def lock(envs: tuple[str, ...], upgrade: bool) -> None:
    """Compile envs/*/*.in to hashed locks."""
    from relgate import config
    from relgate.envs import lockfiles

    for line in lockfiles.compile_all(config.load(), list(envs), upgrade=upgrade):
        click.echo(line)


@relgate.command()
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@click.option("--allow-removed", is_flag=True, help="Let tests leave the inventory.")
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if an inventory is out of date.")
@click.option(
    "--backend",
    type=click.Choice(["local", "aws"]),
    default="local",
    help="What answers the calls that a suite makes on import; local by default.",
)
def inventory(suites: tuple[str, ...], allow_removed: bool, check: bool, backend: str) -> int:
    """Rewrite suites/*/inventory.txt from what pytest collects."""
    from relgate import config
    from relgate.commands import inventory

    if check:
        return inventory.check(config.load(), list(suites), config.BackendName(backend))
    inventory.rewrite(config.load(), list(suites), config.BackendName(backend), allow_removed=allow_removed)
    return 0


def main() -> NoReturn:
    sys.exit(call(sys.argv[1:]))


def call(arguments: Sequence[str]) -> int:
    """Run a command and return its exit code. A user's error is printed, without a traceback."""
    gc.set_threshold(100_000)  # Results are many small objects without cycles, which it would keep scanning.
    try:
        return int(relgate.main(list(arguments), "relgate", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return GateError.exit_code
    except GateError as error:
        return _report(error)
    except click.Abort:
        return _report(Undecidable("Interrupted."))
    except OSError as error:
        return _report(Undecidable(f"{error}. {remedy_for(error)}"))
    except Exception:
        sys.excepthook(*sys.exc_info())
        return _report(Undecidable("This is a bug in relgate. Please report it with the traceback above."))


def _report(error: GateError) -> int:
    prefix = "INCOMPLETE" if isinstance(error, Undecidable) else "relgate"
    print(terminal_safe(f"{prefix}: {error}"), file=sys.stderr)
    return error.exit_code


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from pytest_relgate._protocol.redaction import redact

        return terminal_safe(redact(super().format(record)))


def _read_options(scope: str, given: dict[str, Any]) -> "RunOptions":
    from relgate.backends.local import faults
    from relgate.config import BackendName
    from relgate.plan.builder import RunOptions
    from relgate.plan.model import Options, Selection

    values = dict(_pair("--set", "NAME=VALUE", text) for text in given["settings"])
    values |= {name: given[name] for name in _VALUE_OPTIONS if given[name]}
    backend = BackendName.LOCAL if given["backend"] is None else given["backend"]
    check_choice(backend, list(BackendName), f'--backend cannot be "{backend}".')
    processor = values.get("processor", "cpu")
    check_choice(processor, ["cpu", "gpu"], f'--processor cannot be "{processor}".')
    sdk = list(dict.fromkeys(filter(None, given["sdk"])))
    return RunOptions(
        scope=scope,
        planned=Options(
            backend=BackendName(backend),
            values=values,
            sdk=sdk[0] if len(sdk) == 1 else sdk or "",
            wheels=list(dict.fromkeys(_pair("--wheel", "ENV=WHEEL", text) for text in given["wheels"])),
            images=dict(_pair("--image", "ENV=IMAGE", text) for text in given["images"]),
            baseline=given["baseline"],
            allow_unexercised=given.get("allow_unexercised", False),
        ),
        backend_given=bool(given["backend"]),
        selection=Selection(
            regions=_split(given["regions"]),
            envs=_split(given["envs"]),
            keyword=given["keyword"],
            markexpr=given["markexpr"],
        ),
        workers=given["workers"],
        resume=given.get("resume", False),
        plan_file=given.get("plan_file"),
        faults=faults.read(given.get("faults", ()), given.get("faults_file")),
    )


def _pair(option: str, form: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals or (not value and option != "--set"):
        raise GateError(f'{option} takes {form}, not "{text}".')
    return name, value


def _split(values: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(filter(None, (word.strip() for value in values for word in value.split(",")))))
