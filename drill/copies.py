"""Copies that can be broken without harm to their originals."""

import ast
import os
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

from drill.defects import Defect
from relgate.candidate import source
from relgate.config import Project
from relgate.envs.venvs import Venv
from relgate.errors import GateError


def copy_project(project: Project, root: Path) -> None:
    """The waivers come too: one that would let a defect through a release must fail the drill."""
    for name in (*source.snapshot(project.root), "waivers.toml"):
        if (project.root / name).is_file():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(project.root / name, root / name)


def break_half(half: Venv, home: Path, defect: Defect) -> None:
    """Put a copy of an installed half into `home`, made of hard links, and apply the defect to it."""
    folder = home / Path(half.folder).name
    shutil.copytree(half.folder, folder, symlinks=True, copy_function=_link)
    for script in (folder / "bin").iterdir():  # each names the original's Python
        if script.is_file() and not script.is_symlink() and (text := script.read_bytes()).startswith(b"#!"):
            _rewrite(script, text.replace(os.fsencode(half.folder), os.fsencode(folder)))
    apply(defect, next(folder.glob("lib/*/site-packages")))
    if not replace(half, folder=str(folder)).installed:
        raise GateError(
            f"Without {defect.path} the gate would install the {half.role} again and undo the defect. "
            "Remove the package's own folder instead."
        )


def apply(defect: Defect, folder: Path) -> None:
    """Edit a copy in place. An edit that does not fit is an error."""
    path = folder / defect.path
    if not (path.exists() if defect.remove else path.is_file()):
        raise _stale(f"the {defect.part} has no {'' if defect.remove else 'file '}{defect.path}")
    if not path.parent.resolve().is_relative_to(folder.resolve()):
        raise _stale(f"a link leads {defect.path} out of the copy")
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
        raise _stale(f"{defect.path} has {defect.old!r} {count} times, not once")
    content = content.replace(defect.old.encode(), defect.new.encode())
    if defect.path.endswith(".py"):
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse(content)
        except SyntaxError as error:
            raise _stale(f"it leaves a syntax error in {defect.path}, line {error.lineno}") from None
    return content


def _stale(why: str) -> GateError:
    return GateError(f"The edit does not apply: {why}. Update it in defects.toml.")


def _rewrite(path: Path, content: bytes) -> None:
    """Make a new file. Writing to the old one would change the installed env and uv's cache."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links, or another user's file
        shutil.copy2(source, target)
