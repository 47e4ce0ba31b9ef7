"""Candidate wheels: reading them, and checking that they fit the envs that they are given for."""

import email.parser
import zipfile
from collections.abc import Iterator, Sequence
from email.message import Message
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from relgate import files
from relgate.candidate import Wheel, sdk_packages, wheel_paths
from relgate.candidate.wheel_paths import WheelPath
from relgate.config import Project, VenvRole
from relgate.envs import import_log, lockfiles, requirements
from relgate.errors import GateError, check_choice


class WheelFile(NamedTuple):
    path: Path
    wheel: Wheel  # What the plan records of it.
    metadata: Message

    def needs(self, python: str) -> list[Requirement | None]:
        """Return what it and its extras require on that Python. None stands for a line that is not valid."""
        return [
            needed
            for needed in map(requirements.parse, self.metadata.get_all("Requires-Dist", []))
            if not needed
            or any(requirements.applies(needed, python, extra) for extra in ("", *self.wheel.extras))
        ]


def examine(
    project: Project, envs: list[str], *, sdk: Sequence[str], runtime: Sequence[tuple[str, str]]
) -> list[WheelFile]:
    """Return the wheels of gate.toml, --sdk and --wheel, once each is known to fit its envs."""
    envs_of = wheel_paths.find(project, envs, sdk=sdk, runtime=runtime)
    found = [_read(project, given, names) for given, names in envs_of.items()]
    of_sdk = [file.wheel.package for file in found if file.wheel.role is VenvRole.SDK]
    for file in (file for file in found if file.wheel.is_metapackage):
        needs = filter(None, map(requirements.parse, file.metadata.get_all("Requires-Dist", [])))
        sdk_packages.check_parts_are_given(file.path, [needed.name for needed in needs], of_sdk)
    for env in envs:
        for role in reversed(VenvRole):
            if in_venv := [file for file in found if file.wheel.is_in(env, role)]:
                _check_fit(project, in_venv, env, role)
    for file in found:
        _check_suites_are_outside(project, file.wheel)
    return found


def _read(project: Project, given: WheelPath, envs: list[str]) -> WheelFile:
    path, role, extras, is_named = given
    package, version, _ = wheel_paths.parse_name(path)
    metadata = _metadata(path)
    provided = [canonicalize_name(extra) for extra in metadata.get_all("Provides-Extra", [])]
    for extra in extras:
        check_choice(extra, provided, f'{files.shown(path)} has no extra "{extra}".')
    if role is VenvRole.SDK and package not in sdk_packages.ALL:
        raise GateError(
            f"--sdk takes a wheel of sagemaker or of a part of SDK 3, but {path.name} is one of {package}. "
            f"Use --wheel ENV={files.shown(path)}"
        )
    modules = import_log.modules_of(path)
    is_metapackage = (
        role is VenvRole.SDK and package == sdk_packages.MAIN and version.major >= 3 and not modules
    )
    if not modules and not is_metapackage:
        raise GateError(
            f"{files.shown(path)} holds no Python module, so no test can use it. "
            "Check which packages its build includes."
        )
    if role is VenvRole.SDK:
        major = sdk_packages.major_version(package, version, has_code=bool(modules))
        envs = sdk_packages.envs_for(project, envs, path, major)
    wheel = Wheel(
        file=path.name,
        sha256=files.sha256(path),
        package=package,
        version=str(version),
        role=role,
        envs=envs,
        modules=modules,
        is_metapackage=is_metapackage,
        extras=list(extras),
        importable=is_named and project.gate.candidate.importable,
    )
    return WheelFile(path, wheel, metadata)


def _check_fit(project: Project, found: list[WheelFile], env: str, role: VenvRole) -> None:
    """Refuse what the metadata alone shows not to fit. Installing finds the rest."""
    python = project.gate.envs[env].python
    packages = [file.wheel.package for file in found]
    if twice := next((package for package in packages if packages.count(package) > 1), None):
        raise GateError(f"Two wheels of {twice} are given for {env}. Leave one out.")
    pins = lockfiles.fixed_pins(project.lock_path(env, role), role)
    pins |= {file.wheel.package: file.wheel.version for file in found}
    for file in found:
        if reasons := list(conflicts(file, python, pins)):
            raise GateError(
                f"{file.path.name} does not fit {env}: {'; '.join(reasons)}. "
                f"Change envs/{env}/{role}.in and run nox -s lock, or give another wheel."
            )


def _check_suites_are_outside(project: Project, wheel: Wheel) -> None:
    """pytest would look for such a suite's modules in the installed wheel, and refuse that copy of them."""
    for name, suite in project.gate.suites.items() if wheel.importable else ():
        path = project.suite_path(name)
        folder, package = path.parent if path.is_file() else path, ""
        while (folder / "__init__.py").exists() and folder != folder.parent:
            folder, package = folder.parent, folder.name
        if package in wheel.modules and not suite.command and not set(suite.envs).isdisjoint(wheel.envs):
            raise GateError(
                f"The suite {name} is inside the package {package}, so its tests cannot import {wheel.file} "
                "in place of the source. Move the tests to a folder beside the package."
            )


def conflicts(file: WheelFile, python: str, pins: dict[str, str]) -> Iterator[str]:
    path, _, metadata = file
    if wheel_paths.rank(path, python) is None:
        built_for = wheel_paths.parse_name(path).tags
        yield f"it is built for {min(map(str, built_for))}, but the env is Python {python} on this platform"
    if not SpecifierSet(metadata.get("Requires-Python", "")).contains(requirements.newest_patch(python)):
        yield f"it needs Python {metadata['Requires-Python']}, but the env has {python}"
    # A line that cannot be parsed is left to the installer, which is more lenient.
    for needed in filter(None, file.needs(python)):
        pinned = pins.get(needed.name)
        if pinned and not needed.specifier.contains(pinned, prereleases=True):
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
