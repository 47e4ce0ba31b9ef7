"""Finding the envs that would test a published version of a package in place of the candidate."""

import contextlib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from relgate import files
from relgate.candidate import OtherVersion, Wheel, git
from relgate.config import Project, VenvRole
from relgate.envs import lockfiles
from relgate.errors import GateError

_NAME_IN_SETUP = {
    "setup.cfg": r"(?m)^name\s*=\s*([\w.-]+)",
    "setup.py": r"""\bname\s*=\s*["']([\w.-]+)["']""",
}


def find(
    project: Project, envs: list[str], wheels: list[Wheel], *, has_image: set[str]
) -> list[OtherVersion]:
    """Return each such case. The jobs of an env that has a candidate image do not use its runtime."""
    newest: dict[str, Wheel] = {}
    for wheel in sorted(wheels, key=lambda wheel: Version(wheel.version)):
        if wheel.role is VenvRole.RUNTIME:
            newest[wheel.package] = wheel
    own_packages = _packages_built_in(project.root) | _packages_built_in(git.top_folder(project.root))
    own_packages -= {wheel.package for wheel in wheels}
    found: list[OtherVersion] = []
    for env in envs:
        for wheel in newest.values():
            found += _in_place_of(wheel, project, env, wheels)
        pins = lockfiles.read(project.lock_path(env, VenvRole.RUNTIME)).pins
        for name in sorted(own_packages & pins.keys()) if env not in has_image else ():
            remedy = (
                "This repository builds that package, so add "
                f'wheels = ["dist/{name.replace("-", "_")}-*.whl"] under [candidate] in gate.toml.'
            )
            found.append(OtherVersion(env, VenvRole.RUNTIME, f"{name} {pins[name]} from its lock", remedy))
    return [other for other in found if other.role is VenvRole.SDK or other.env not in has_image]


def _in_place_of(wheel: Wheel, project: Project, env: str, wheels: list[Wheel]) -> Iterator[OtherVersion]:
    is_named = bool(project.gate.candidate.wheels)
    remedies = {
        VenvRole.RUNTIME: "Give that env the wheel too."
        if is_named
        else "Name the wheel once for every env, under [candidate] in gate.toml.",
        VenvRole.SDK: f"Set importable = true under [candidate], or remove it from envs/{env}/sdk.in.",
    }
    for role in VenvRole if is_named else [VenvRole.RUNTIME]:
        lock = lockfiles.read(project.lock_path(env, role))
        has = next(
            (other for other in wheels if other.package == wheel.package and other.is_in(env, role)), None
        )
        if has and Version(has.version) != Version(wheel.version):
            yield OtherVersion(env, role, f"{has.file}, not {wheel.file}", "Give all envs the same version.")
        elif not has and wheel.package in lock.packages and wheel.sha256 not in lock.hashes:
            locked = f"{wheel.package} {lock.pins.get(wheel.package, '')}".strip()
            yield OtherVersion(env, role, f"{locked} from its lock, not {wheel.file}", remedies[role])


def _packages_built_in(folder: Path) -> set[str]:
    names = []
    with contextlib.suppress(GateError, tomllib.TOMLDecodeError):
        settings = tomllib.loads(files.read_text(folder / "pyproject.toml"))
        names += [
            table.get("name")
            for table in (settings.get("project", {}), settings.get("tool", {}).get("poetry", {}))
        ]
    for name, pattern in _NAME_IN_SETUP.items():
        with contextlib.suppress(GateError):
            names += re.findall(pattern, files.read_text(folder / name))[:1]
    return {canonicalize_name(name) for name in names if isinstance(name, str)}
