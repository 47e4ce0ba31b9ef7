"""Finding the candidate's wheels on this machine, from [candidate] in gate.toml, --wheel and --sdk."""

import fnmatch
import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging import tags
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from relgate import files
from relgate.candidate import own_packages
from relgate.config import Project, VenvRole
from relgate.errors import GateError, check_choice
from relgate.text import listed


class WheelPath(NamedTuple):
    path: Path
    role: VenvRole = VenvRole.RUNTIME
    extras: tuple[str, ...] = ()
    is_named: bool = False  # Whether [candidate] names its package.


class WheelName(NamedTuple):
    package: str
    version: Version
    tags: frozenset[tags.Tag]


def find(
    project: Project, envs: list[str], *, sdk: Sequence[str], runtime: Sequence[tuple[str, str]]
) -> dict[WheelPath, list[str]]:
    """Return each wheel with its envs. A --wheel replaces the one of the same package in gate.toml."""
    for env, _ in runtime:
        check_choice(env, envs, f'--wheel: this run has no env "{env}".')
    envs_of = {WheelPath(_absolute(Path(path)), VenvRole.SDK): envs for path in sdk}
    patterns = project.gate.candidate.wheels
    for env in envs:
        given = [split_extras(text) for name, text in runtime if name == env]
        for wheel in _wheels_of(project, env, {_absolute(Path(path)): extras for path, extras in given}):
            envs_of.setdefault(wheel, []).append(env)
    # They are in the order of gate.toml's patterns.
    return dict(
        sorted(
            envs_of.items(),
            key=lambda item: [not _is_for_package(pattern, item[0].path) for pattern in patterns],
        )
    )


def matching(root: Path, patterns: Sequence[str]) -> list[Path]:
    """Return the wheels that these patterns of gate.toml match."""
    names = (
        name
        for pattern in patterns
        for name in glob.glob(split_extras(pattern)[0], root_dir=root, recursive=True)  # noqa: PTH207
    )
    return sorted({_absolute(root / name) for name in names if name.endswith(".whl")})


def untested_builds(project: Project, tested: Sequence[Path]) -> list[str]:
    """Return the other builds of the tested versions that gate.toml matches, such as another platform's."""
    versions, names = {parse_name(path)[:2] for path in tested}, {path.name for path in tested}
    found = matching(project.root, project.gate.candidate.wheels if tested else ())
    return [path.name for path in found if path.name not in names and parse_name(path)[:2] in versions]


def split_extras(text: str) -> tuple[str, tuple[str, ...]]:
    """Return the path and the extras of text such as churn.whl[gpu,plots]."""
    parts = re.fullmatch(r"(.*)\[([\w\s,.-]*)\]", text.strip())
    extras = re.findall(r"[\w.-]+", parts[2]) if parts else []
    return parts[1] if parts else text.strip(), tuple(sorted(set(map(canonicalize_name, extras))))


def parse_name(path: Path) -> WheelName:
    try:
        package, version, _, built_for = parse_wheel_filename(path.name)
    except InvalidWheelFilename as error:
        raise GateError(
            f"{files.shown(path)} is not named like a wheel: {error}. Give the .whl file as it was built."
        ) from error
    return WheelName(package, version, built_for)


def rank(path: Path, python: str) -> int | None:
    """Return how well the wheel suits that Python on this platform, where 0 is best, or else None."""
    major, minor = map(int, python.split(".")[:2])
    abi, built_for = f"cp{major}{minor}", parse_name(path).tags
    supported = [*tags.cpython_tags((major, minor), [abi]), *tags.compatible_tags((major, minor), abi)]
    return next((position for position, tag in enumerate(supported) if tag in built_for), None)


def _wheels_of(project: Project, env: str, given: dict[Path, tuple[str, ...]]) -> Iterator[WheelPath]:
    candidate = project.gate.candidate
    overridden = {parse_name(path).package for path in given}
    paths_of: defaultdict[str, set[Path]] = defaultdict(set)
    extras_of: defaultdict[str, set[str]] = defaultdict(set)
    for pattern in candidate.wheels if candidate.is_for(env) else ():
        found = matching(project.root, [pattern])
        overrides = [path for path in given if _stands_for(pattern, path, project.root)]
        if not found and not overrides:
            raise GateError(
                f'gate.toml: no wheel matches "{pattern}" of [candidate], in {project.root}. '
                "Build the wheel first, for example with: python -m build --wheel"
            )
        for path in (*found, *overrides):
            package = parse_name(path).package
            extras_of[package].update(split_extras(pattern)[1])
            if package not in overridden:
                paths_of[package].add(path)
    for package, paths in paths_of.items():
        best = _best(sorted(paths), project.gate.envs[env].python)
        yield WheelPath(best, extras=tuple(sorted(extras_of[package])), is_named=True)
    for path, extras in given.items():
        extras = extras or tuple(sorted(extras_of[parse_name(path).package]))
        is_named = any(_stands_for(pattern, path, project.root) for pattern in candidate.wheels)
        yield WheelPath(path, extras=extras, is_named=is_named)


def _absolute(path: Path) -> Path:
    """Keep the name of a link to a wheel, since some build tools store the file under a hash."""
    target = path.resolve()
    return target if target.suffix == ".whl" else path.parent.resolve() / path.name


def _stands_for(pattern: str, wheel: Path, root: Path) -> bool:
    """Return whether the wheel is of a package that the pattern is for. dist/*.whl is not for just any."""
    if not _is_for_package(pattern, wheel):
        return False
    if not glob.has_magic(_package_in(pattern)):
        return True
    known = {parse_name(path).package for path in matching(root, [pattern])} | own_packages.find(root)
    return not known or parse_name(wheel).package in known


def _package_in(pattern: str) -> str:
    return Path(split_extras(pattern)[0]).name.removesuffix(".whl").partition("-")[0].lower()


def _is_for_package(pattern: str, wheel: Path) -> bool:
    """Return whether the pattern would match a wheel of that package, whatever its folder and version."""
    return fnmatch.fnmatch(wheel.name.partition("-")[0].lower(), _package_in(pattern))


def _best(paths: list[Path], python: str) -> Path:
    """Return the one of a package's wheels that pip would choose. If none suits the Python, return any."""
    ranks = {path: position for path in paths if (position := rank(path, python)) is not None}
    best = [path for path in ranks if ranks[path] == min(ranks.values())]
    has_versions = len({parse_name(path).version for path in paths}) > 1
    if has_versions or len(best) > 1:
        raise GateError(
            f"gate.toml: [candidate] matches several {'versions' if has_versions else 'builds'} of "
            f"{parse_name(paths[0]).package}: {listed(list(map(files.shown, paths)), limit=10)}. "
            "Remove those that are not to be released."
        )
    return (best or paths)[0]
