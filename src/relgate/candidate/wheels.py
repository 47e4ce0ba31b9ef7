"""Candidate wheels: reading them, and checking that they fit the envs that they are given for."""

import email.parser
import zipfile
from collections.abc import Iterator, Sequence
from email.message import Message
from pathlib import Path
from typing import NamedTuple

from packaging import tags
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from relgate import files
from relgate.candidate import Wheel
from relgate.config import Project, VenvRole
from relgate.envs import import_log, lockfiles, requirements, uv
from relgate.errors import GateError, check_choice


class WheelFile(NamedTuple):
    path: Path
    wheel: Wheel  # What the plan records of it.
    metadata: Message

    def is_for(self, env: str, role: VenvRole) -> bool:
        return self.wheel.role is role and env in self.wheel.envs


def examine(
    project: Project, envs: list[str], *, sdk: str, runtime: Sequence[tuple[str, str]]
) -> list[WheelFile]:
    """Return the wheels of --sdk and --wheel, once each is known to fit its envs."""
    envs_of = {(Path(sdk).resolve(), VenvRole.SDK): envs} if sdk else {}
    for env, path in runtime:
        check_choice(env, envs, f'--wheel: this run has no env "{env}".')
        envs_of.setdefault((Path(path).resolve(), VenvRole.RUNTIME), []).append(env)
    found = [_read(path, role, names) for (path, role), names in envs_of.items()]
    for env in envs:
        for role in VenvRole:
            if in_venv := [file for file in found if file.is_for(env, role)]:
                _check_fit(project, in_venv, env, role)
    return found


def pins_moved_by_sdk(project: Project, env: str, sdk: WheelFile) -> dict[str, str]:
    """Return the versions that must differ from the lock's for this candidate SDK to fit."""
    lock, python = project.lock_path(env, VenvRole.SDK), project.gate.envs[env].python
    before = lockfiles.read(lock).pins
    if not any(_conflicts(sdk, python, before)):
        return {}
    fixed = _fixed_pins(project, env, VenvRole.SDK)
    lines = [f"{name}=={version}" for name, version in fixed.items() if name != "sagemaker"]
    lines += [f"sagemaker @ {sdk.path.as_uri()}", *requirements.read(lock.with_suffix(".in")).options]
    try:
        after = lockfiles.parse(lockfiles.resolve(lock, python, lines=lines)).pins
    except uv.UvError as error:
        raise GateError(
            f"{sdk.path.name} does not fit {env}. Change envs/{env}/sdk.in, or the wheel.\n{error}"
        ) from None
    return dict(sorted(after.items() - before.items()))


def _read(path: Path, role: VenvRole, envs: list[str]) -> WheelFile:
    try:
        package, version, _, _ = parse_wheel_filename(path.name)
    except InvalidWheelFilename as error:
        raise GateError(
            f"{files.shown(path)} is not named like a wheel: {error}. Give the .whl file as it was built."
        ) from error
    metadata = _metadata(path)
    if role is VenvRole.SDK and package != "sagemaker":
        raise GateError(
            f"--sdk takes a wheel of sagemaker, but {path.name} is one of {package}. "
            f"Use --wheel ENV={files.shown(path)}"
        )
    if not (modules := import_log.modules_of(path)):
        raise GateError(
            f"{files.shown(path)} holds no Python module, so no test can use it. "
            "Check which packages its build includes."
        )
    wheel = Wheel(
        file=path.name,
        sha256=files.sha256(path),
        package=package,
        version=str(version),
        role=role,
        envs=envs,
        modules=modules,
    )
    return WheelFile(path, wheel, metadata)


def _check_fit(project: Project, found: list[WheelFile], env: str, role: VenvRole) -> None:
    """Refuse what the metadata alone shows not to fit. Installing finds the rest."""
    python = project.gate.envs[env].python
    packages = [file.wheel.package for file in found]
    if twice := next((package for package in packages if packages.count(package) > 1), None):
        raise GateError(f"Two wheels of {twice} are given for {env}. Leave one out.")
    pins = _fixed_pins(project, env, role) | {file.wheel.package: file.wheel.version for file in found}
    for file in found:
        if conflicts := list(_conflicts(file, python, pins)):
            raise GateError(
                f"{file.path.name} does not fit {env}: {'; '.join(conflicts)}. "
                f"Change envs/{env}/{role}.in and run nox -s lock, or give another wheel."
            )


def _fixed_pins(project: Project, env: str, role: VenvRole) -> dict[str, str]:
    """Return the pins that no candidate may move.

    A package that sdk.in does not name is locked only for the pinned SDK, so another SDK may move it.
    """
    lock = project.lock_path(env, role)
    pins = lockfiles.read(lock).pins
    if role is not VenvRole.SDK or not lock.with_suffix(".in").exists():
        return pins
    named = requirements.read(lock.with_suffix(".in")).packages()
    return {name: version for name, version in pins.items() if name in named}


def _conflicts(file: WheelFile, python: str, pins: dict[str, str]) -> Iterator[str]:
    path, _, metadata = file
    major, minor = map(int, python.split(".")[:2])
    supported = {
        *tags.cpython_tags((major, minor), [f"cp{major}{minor}"]),
        *tags.compatible_tags((major, minor), f"cp{major}{minor}"),
    }
    if supported.isdisjoint(built_for := parse_wheel_filename(path.name)[3]):
        yield f"it is built for {min(map(str, built_for))}, but the env is Python {python} on this platform"
    if not SpecifierSet(metadata.get("Requires-Python", "")).contains(requirements.newest_patch(python)):
        yield f"it needs Python {metadata['Requires-Python']}, but the env has {python}"
    # A line that cannot be parsed is left to the installer, which is more lenient.
    for needed in filter(None, map(requirements.parse, metadata.get_all("Requires-Dist", []))):
        pinned = pins.get(needed.name)
        if (
            pinned
            and requirements.applies(needed, python)
            and not needed.specifier.contains(pinned, prereleases=True)
        ):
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
        raise GateError(f"{files.shown(path)} is damaged, or is not a wheel. Build it again.") from error
