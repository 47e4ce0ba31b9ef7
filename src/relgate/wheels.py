"""Candidate wheels, and whether one fits an env."""

import email.parser
import re
import zipfile
from collections.abc import Iterator
from email.message import Message
from pathlib import Path

from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from relgate import files, locks
from relgate.candidate import Wheel
from relgate.config import Project
from relgate.errors import GateError


def examine(path: Path, half: str, envs: list[str]) -> Wheel:
    try:
        package, version, _, _ = parse_wheel_filename(path.name)
    except InvalidWheelFilename as error:
        raise GateError(
            f"{files.shown(path)} is not named like a wheel: {error}. Give the .whl file as it was built."
        ) from error
    _metadata(path)
    if half == "sdk" and package != "sagemaker":
        raise GateError(
            f"--sdk takes a wheel of sagemaker, but {path.name} is one of {package}. "
            f"Use --wheel ENV={files.shown(path)}"
        )
    return Wheel(
        file=path.name, sha256=files.sha256(path), package=package, version=str(version), half=half, envs=envs
    )


def check_fit(project: Project, wheels: dict[Path, Wheel], env: str, half: str) -> None:
    """Refuse what the metadata alone shows not to fit. Installing finds the rest."""
    python = project.gate.envs[env].python
    packages = [wheel.package for wheel in wheels.values()]
    if twice := next((package for package in packages if packages.count(package) > 1), None):
        raise GateError(f"Two wheels of {twice} are given for {env}. Leave one out.")
    pins = held_pins(project, env, half) | {wheel.package: wheel.version for wheel in wheels.values()}
    for path in wheels:
        if conflicts := list(_conflicts(path, python, pins)):
            raise GateError(
                f"{path.name} does not fit {env}: {'; '.join(conflicts)}. "
                f"Change envs/{env}/{half}.in and run nox -s lock, or give another wheel."
            )


def held_pins(project: Project, env: str, half: str) -> dict[str, str]:
    """What sdk.in does not name is locked only for the pinned SDK's sake, so another may move it."""
    lock = project.lock_path(env, half)
    pins = locks.read(lock).pins
    if half != "sdk" or not lock.with_suffix(".in").exists():
        return pins
    named = map(
        locks.canonical, re.findall(r"^\w[\w.-]*", files.read_text(lock.with_suffix(".in")), re.MULTILINE)
    )
    return {name: pins[name] for name in named if name in pins}


def fits_lock(project: Project, path: Path, env: str) -> bool:
    return not any(
        _conflicts(path, project.gate.envs[env].python, locks.read(project.lock_path(env, "sdk")).pins)
    )


def _conflicts(path: Path, python: str, pins: dict[str, str]) -> Iterator[str]:
    major, minor = map(int, python.split(".")[:2])
    supported = {
        *tags.cpython_tags((major, minor), [f"cp{major}{minor}"]),
        *tags.compatible_tags((major, minor), f"cp{major}{minor}"),
    }
    if supported.isdisjoint(built_for := parse_wheel_filename(path.name)[3]):
        yield f"it is built for {min(map(str, built_for))}, but the env is Python {python} on this platform"
    metadata = _metadata(path)
    latest = python if python.count(".") == 2 else f"{python}.99"
    if not SpecifierSet(metadata.get("Requires-Python", "")).contains(latest):
        yield f"it needs Python {metadata['Requires-Python']}, but the env has {python}"
    for line in metadata.get_all("Requires-Dist", []):
        try:
            needed = Requirement(line)
        except InvalidRequirement:
            continue  # the installer is more lenient, and has the last word
        applies = not needed.marker or needed.marker.evaluate(
            {"python_version": f"{major}.{minor}", "python_full_version": latest, "extra": ""}
        )
        pinned = pins.get(locks.canonical(needed.name))
        if applies and pinned and not needed.specifier.contains(pinned, prereleases=True):
            yield f"it needs {needed.name}{needed.specifier}, but the env pins {pinned}"


def _metadata(path: Path) -> Message:
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(
                name
                for name in archive.namelist()
                if name.endswith(".dist-info/METADATA") and name.count("/") == 1
            )
            return email.parser.Parser().parsestr(archive.read(name).decode(errors="replace"))
    except OSError as error:
        raise GateError(f"{files.shown(path)} cannot be read: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, StopIteration) as error:
        raise GateError(f"{files.shown(path)} is damaged, or is no wheel. Build it again.") from error
