"""Copies the project and its venvs, and applies defects to the copies without changing the originals."""

import ast
import importlib.metadata
import json
import shutil
import tomllib
import warnings
import zipfile
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from drill import defects
from drill.defects import Defect
from relgate import files, patterns
from relgate.candidate import source
from relgate.config import Project
from relgate.envs import contents
from relgate.envs.venvs import Venv
from relgate.errors import GateError


def copy_project(project: Project, root: Path) -> None:
    """Copy the project's source files and its waivers into `root`.

    A waiver that would let a defect through a release must also make the drill fail.
    """
    for name in (*source.snapshot(project.root), "waivers.toml"):
        if (project.root / name).is_file():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(project.root / name, root / name)


def narrow_release(project: Project, defect: Defect, root: Path) -> None:
    """Make the defect's test the whole release of the copy in `root`, since only a GO can be a baseline."""
    gate, test = tomllib.loads(files.read_text(root / "gate.toml")), defects.node_id(project, defect)
    suite = gate["suites"][defect.suite] | {"envs": [defect.env], "select": ""}
    suite["pytest_args"] = [*suite.get("pytest_args", []), "-k", defects.keyword(project, defect)]
    rules = [rule for rule in gate.get("metrics", []) if patterns.matches(rule.get("test", "*"), test)]
    rules += [
        {"name": rule.name, "better": rule.better, "tolerance": rule.tolerance} for rule in defect.rules
    ]
    gate |= {"regions": [project.home_region], "suites": {defect.suite: suite}, "metrics": rules}
    gate |= {"exclusions": [], "baseline": ""}
    (root / "gate.toml").write_text(toml_of(gate))
    inventory = root / project.inventory_path(defect.suite).relative_to(project.root)
    inventory.write_text(f"[{defect.env}]\n{test}\n")


def toml_of(table: dict[str, Any]) -> str:
    """Return the table in TOML's inline form, which is nearly JSON."""

    def inline(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{inline(key)} = {inline(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(inline, value)) + "]"
        return json.dumps(value, ensure_ascii=False)

    return "".join(f"{key} = {inline(value)}\n" for key, value in table.items())


def break_venv(venv: Venv, home: Path, defect: Defect) -> None:
    """Copy an installed venv into `home` with hard links, and apply the defect to the copy."""
    folder = home / Path(venv.folder).name
    contents.copy_with_links(Path(venv.folder), folder)
    apply(defect, next(folder.glob("lib/*/site-packages")))
    contents.record(folder)  # The gate would otherwise notice the edit, and run no test.


def broken_wheel(venv: Venv, folder: Path, defect: Defect) -> Path:
    """Pack the installed package that has the defect's file into a wheel in `folder`, with the edit."""
    for package in importlib.metadata.distributions(path=[str(site_packages(venv))]):
        names = [
            str(file) for file in package.files or () if ".." not in file.parts and file.suffix != ".pyc"
        ]
        if defect.path in names:
            wheel = (
                folder
                / f"{canonicalize_name(package.name).replace('-', '_')}-{package.version}-py3-none-any.whl"
            )
            with zipfile.ZipFile(wheel, "w") as archive:
                for name in names:
                    content = b"" if name.endswith("/RECORD") else (site_packages(venv) / name).read_bytes()
                    archive.writestr(name, _edited(defect, content) if name == defect.path else content)
            return wheel
    raise _does_not_apply(f"no package of the {defect.part} has {defect.path}")


def site_packages(venv: Venv) -> Path:
    return next(Path(venv.folder).glob("lib/*/site-packages"))


def apply(defect: Defect, folder: Path) -> None:
    """Apply the defect to the copy in `folder`. Raise GateError if its edit does not apply."""
    path = folder / defect.path
    if not (path.exists() if defect.remove else path.is_file()):
        raise _does_not_apply(f"the {defect.part} has no {'' if defect.remove else 'file '}{defect.path}")
    if not path.parent.resolve().is_relative_to(folder.resolve()):
        raise _does_not_apply(f"{defect.path} is behind a symlink that leads out of the copy")
    if not defect.remove:
        _rewrite(path, _edited(defect, path.read_bytes()))
    elif path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
    for bytecode in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
        bytecode.unlink()


def _edited(defect: Defect, content: bytes) -> bytes:
    if (count := content.count(defect.old.encode())) != 1:
        raise _does_not_apply(f"{defect.path} has {defect.old!r} {count} times, not once")
    content = content.replace(defect.old.encode(), defect.new.encode())
    if defect.path.endswith(".py"):
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse(content)
        except SyntaxError as error:
            raise _does_not_apply(f"it leaves a syntax error in {defect.path}, line {error.lineno}") from None
    return content


def _does_not_apply(why: str) -> GateError:
    return GateError(f"The edit does not apply: {why}. Update it in defects.toml.")


def _rewrite(path: Path, content: bytes) -> None:
    """Replace a file with a new one. Writing through the hard link would change the env and uv's cache."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode)
