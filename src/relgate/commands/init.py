"""relgate init: a small working gate, written beside whatever is there."""

import importlib.metadata
import json
from collections.abc import Iterator
from pathlib import Path

from relgate import files
from relgate.errors import GateError

TEMPLATES = Path(__file__).parents[1] / "starter"
WORKFLOW = ".github/workflows/relgate.yml"
_PYTEST_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
_STARTER_SETTINGS = "suites/starter/pytest.ini"


def write(root: Path, source: str | None, *, only_workflow: bool = False) -> Iterator[str]:
    """Write the files that are not there yet, and yield what the user should know."""
    source = source or installed_from()
    if root.exists() and not root.is_dir():
        raise GateError(f"{root} is a file. Name a folder.")
    wanted = _contents(root, source)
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
            'To run the starter, add [envs.py39] with python = "3.9" and [suites.starter] with '
            'envs = ["py39"] to your gate.toml.'
        )
    if "file://" in source:
        places = "the workflow" if only_workflow else "noxfile.py and the workflow"
        yield (
            f"RELGATE in {places} names a folder of this machine ({source}). For CI, "
            "set it to a URL that the runners reach."
        )
    if not only_workflow:
        yield "Next: relgate run"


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


def _contents(root: Path, source: str) -> dict[str, str]:
    templates = sorted(
        path for path in TEMPLATES.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    )
    contents = {str(path.relative_to(TEMPLATES)): render(path, source) for path in templates}
    contents[WORKFLOW] = contents.pop("release.yml")
    if not (root / ".gitignore").exists():
        contents[".gitignore"] = "__pycache__/\n"
    if not (root / "reports").exists():
        contents["reports/.gitignore"] = "*\n"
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
