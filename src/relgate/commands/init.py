"""relgate init: a small working gate, written beside whatever is there."""

import importlib.metadata
import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from relgate import config, files
from relgate.ci import WORKFLOW
from relgate.errors import GateError
from relgate.iam import reading

TEMPLATES = Path(__file__).parents[1] / "starter"
AWS_TEMPLATE = "aws/relgate.yaml"
_PYTEST_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
_STARTER_SETTINGS = "suites/starter/pytest.ini"
_STARTER_TEST = "suites/starter/test_starter.py"
_IGNORED_FOR_SDK_3 = (
    "# The SDK's local mode leaves this file here, with your AWS keys.\n/docker-compose.yaml\n"
)
_OUR_REPORTS = "/[0-9]*-[0-9]*-*/\n/latest\n/estimates.json\n"
# The name and the Python of the starter's env, for each version of the SDK.
_ENVS = {2: ("py39", "3.9"), 3: ("py312", "3.12")}


def write(root: Path, source: str | None, *, only_workflow: bool = False, sdk: int = 2) -> Iterator[str]:
    """Write the files that are not there yet, and yield what the user should know."""
    source = source or installed_from()
    if root.exists() and not root.is_dir():
        raise GateError(f"{root} is a file. Name a folder.")
    wanted, (env, python) = _contents(root, source, sdk), _ENVS[sdk]
    if only_workflow:
        wanted = {WORKFLOW: wanted[WORKFLOW]}
    kept = [name for name in wanted if (root / name).exists() or (root / name).is_symlink()]
    for name, text in wanted.items():
        if name not in kept:
            files.write(root / name, text)
        yield f"{'Kept' if name in kept else 'Wrote'} {name}"
    if "noxfile.py" in kept and "relgate" not in (root / "noxfile.py").read_text(errors="replace"):
        yield (
            "For nox -s release, add to your noxfile.py: from relgate import sessions; "
            "sessions.register(__file__)"
        )
    if "gate.toml" in kept and "starter" not in (root / "gate.toml").read_text(errors="replace"):
        yield (
            f'To run the starter, add [envs.{env}] with python = "{python}" and [suites.starter] with '
            f'envs = ["{env}"] to your gate.toml.'
        )
    elif _STARTER_TEST in kept and f"envs/{env}/sdk.in" not in kept:
        yield f"The starter that was there is unchanged. For one with SDK {sdk}, name an empty folder."
    if "file://" in source:
        places = "the workflow" if only_workflow else "noxfile.py and the workflow"
        yield (
            f"RELGATE in {places} names a folder of this machine ({source}). For CI, "
            "set it to a URL that the runners reach."
        )
    if not only_workflow:
        enter = "" if root.resolve() == Path.cwd() else f"cd {shlex.quote(str(root))} && "
        yield f"Next: {enter}relgate run"


def write_aws_template(root: Path) -> Iterator[str]:
    """Write the CloudFormation template unless there is one, and yield what the user should know."""
    path = root / AWS_TEMPLATE
    is_kept = path.exists() or path.is_symlink()
    if not is_kept:
        files.write(path, files.read_text(reading.TEMPLATE))
    yield f"{'Kept' if is_kept else 'Wrote'} {AWS_TEMPLATE}"
    options = f"--template-file {shlex.quote(files.shown(path))} --capabilities CAPABILITY_NAMED_IAM"
    allow = config.load(root).gate.aws.allow if (root / "gate.toml").exists() else []
    if parameters := reading.parameters_for(allow):
        options += " --parameter-overrides " + " ".join(
            f"{name}={value}" for name, value in parameters.items()
        )
    yield f"Next: aws cloudformation deploy --stack-name relgate {options}"


def render(template: Path, source: str) -> str:
    return template.read_text(encoding="utf-8").replace('"@SOURCE@"', json.dumps(source))


def installed_from() -> str:
    """Return a URL that pip installs relgate from. On a package index, its name could be anyone's."""
    recorded = importlib.metadata.distribution("relgate").read_text("direct_url.json")
    if recorded is None:
        raise GateError("It is not recorded where relgate was installed from. Say so with: --from URL")
    origin = json.loads(recorded)
    vcs = origin.get("vcs_info")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    return str(url) + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")


def _contents(root: Path, source: str, sdk: int) -> dict[str, str]:
    env, python = _ENVS[sdk]
    contents = {}
    for path in sorted(TEMPLATES.rglob("*")):
        name = path.relative_to(TEMPLATES)
        is_for_other_sdk = name.parts[0] == "envs" and env not in name.parts
        if path.is_file() and "__pycache__" not in name.parts and not is_for_other_sdk:
            contents[str(name)] = render(path, source)
    for file in ("gate.toml", "suites/starter/inventory.txt"):  # These are written for SDK 2.
        contents[file] = contents[file].replace(_ENVS[2][0], env).replace(f'"{_ENVS[2][1]}"', f'"{python}"')
    tests = {version: contents.pop(f"suites/starter/test_sdk{version}.py") for version in _ENVS}
    contents[_STARTER_TEST] = tests[sdk]
    contents[WORKFLOW] = contents.pop("release.yml")
    if not (root / ".gitignore").exists():
        contents[".gitignore"] = "__pycache__/\n" + (_IGNORED_FOR_SDK_3 if sdk == 3 else "")
    # A folder that is there already may hold the project's own files.
    contents["reports/.gitignore"] = _OUR_REPORTS if any(root.glob("reports/*")) else "*\n"
    if not (root / "gate.toml").exists() and _uses_pytest(root):
        # The repository's conftest.py and addopts may need packages that the starter's env lacks.
        contents[_STARTER_SETTINGS] = "[pytest]\n"
        contents["gate.toml"] += (
            f'pytest_args = ["-c", "{_STARTER_SETTINGS}", "--confcutdir=suites/starter"]\n'
        )
    return contents


def _uses_pytest(root: Path) -> bool:
    settings = [root / name for name in _PYTEST_SETTINGS if (root / name).is_file()]
    return (root / "conftest.py").exists() or any(b"pytest" in path.read_bytes() for path in settings)
