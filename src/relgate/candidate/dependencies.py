"""Pinning what a candidate wheel needs beyond the env's lock, so that every shard installs the same."""

import tempfile
from pathlib import Path

from relgate import files
from relgate.candidate import wheels
from relgate.candidate.wheels import WheelFile
from relgate.config import Project, VenvRole
from relgate.envs import lockfiles, requirements, uv
from relgate.errors import GateError, Undecidable

Pins = dict[str, str]  # The version of each package.


def resolve(project: Project, env: str, found: list[WheelFile]) -> dict[VenvRole, Pins]:
    """Return the versions that each of the env's venvs needs besides its lock's, or in their place.

    Only the sdk venv can have a version moved. It gets those of the runtime where it can, so that the tests
    import what the jobs do.
    """
    added = _pins_for(project, env, VenvRole.RUNTIME, found, {})
    of_runtime = lockfiles.read(project.lock_path(env, VenvRole.RUNTIME)).pins | added
    return {VenvRole.RUNTIME: added, VenvRole.SDK: _pins_for(project, env, VenvRole.SDK, found, of_runtime)}


def _pins_for(project: Project, env: str, role: VenvRole, found: list[WheelFile], preferred: Pins) -> Pins:
    path, python = project.lock_path(env, role), project.gate.envs[env].python
    found, lock = [file for file in found if file.wheel.is_in(env, role)], lockfiles.read(path)
    candidates = {file.wheel.package for file in found}
    if all(_is_locked(file, python, lock, candidates) for file in found):
        return {}
    names = ", ".join(file.path.name for file in found)
    lines = requirements.read(path.with_suffix(".in")).options
    fixed, constraints = lockfiles.fixed_pins(path, role), []
    for line in lock.requirements:
        locked = requirements.parse(line)
        if locked is None or (
            locked.name not in candidates and locked.name in fixed and role is VenvRole.SDK
        ):
            lines.append(line)  # It holds the packages that may move to what it needs of them.
        elif locked.name not in candidates and (locked.name in fixed or locked.name not in lock.pins):
            constraints.append(line)
    try:
        with uv.copies_of(file.path for file in found) as copies:
            wanted = [
                f"{file.wheel.package}[{','.join(file.wheel.extras)}] @ {copy.as_uri()}"
                for file, copy in zip(found, copies, strict=True)
            ]
            after = _compile(path, python, [*wanted, *lines], constraints, preferred)
    except uv.UvError as error:
        if error.is_conflict:
            remedy = f"Change envs/{env}/{role}.in and run nox -s lock, or change the wheel."
            raise GateError(f"{names} does not fit {env}. {remedy}\n{error}") from None
        raise Undecidable(
            f"What {names} needs beyond {files.shown(path)} could not be resolved. Check the network, "
            f"or add those packages to {role}.in and run: relgate lock. uv said: {error.one_line()}"
        ) from None
    if unlocked := sorted(after.urls.keys() - lock.packages - candidates):
        raise GateError(
            f"{names} needs {unlocked[0]} from an address, which has no version to pin. "
            f"Add it to envs/{env}/{role}.in, and run: relgate lock"
        )
    return {
        name: version
        for name, version in sorted(after.pins.items())
        if name not in lock.packages or lock.pins.get(name, version) != version
    }


def _is_locked(file: WheelFile, python: str, lock: lockfiles.Lock, candidates: set[str]) -> bool:
    """Return whether the metadata alone shows that the lock holds all that the wheel needs."""
    if any(wheels.conflicts(file, python, {name: lock.pins[name] for name in lock.pins.keys() - candidates})):
        return False
    return all(
        needed and not needed.extras and needed.name in lock.packages | candidates
        for needed in file.needs(python)
    )


def _compile(
    lock: Path, python: str, lines: list[str], constraints: list[str], preferred: Pins
) -> lockfiles.Lock:
    """Without a network, resolve from uv's cache, which `relgate install` has filled."""
    with tempfile.NamedTemporaryFile("w", prefix="relgate-", suffix=".txt", encoding="utf-8") as file:
        print("\n".join(["# The lock's pins", *constraints]), file=file, flush=True)

        def attempt(*options: str) -> lockfiles.Lock:
            arguments = f"--constraints={file.name}", *options
            return lockfiles.parse(
                lockfiles.resolve(lock, python, *arguments, lines=lines, preferred=preferred)
            )

        try:
            return attempt()
        except uv.UvError as error:
            if error.is_conflict:
                raise
            try:
                return attempt("--offline")
            except uv.UvError:
                raise error from None
