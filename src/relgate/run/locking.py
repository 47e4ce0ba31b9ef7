"""Compiling envs/*/*.in to hashed locks."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from uv import find_uv_bin

from relgate import files, locks, pytest_versions
from relgate.config import Project
from relgate.errors import GateError, suggest
from relgate.run import interpreters
from relgate.run.envs import Say

COMPILE = [find_uv_bin(), "pip", "compile", "--quiet", "--generate-hashes", "--no-header", "--no-annotate"]


def lock(project: Project, envs: list[str], *, upgrade: bool, say: Say) -> None:
    for env in envs:
        if env not in project.gate.envs:
            raise GateError(f'gate.toml has no env "{env}". {suggest(env, project.gate.envs)}')
    for env in envs or project.gate.envs:
        for half in ("sdk", "runtime"):
            target = project.lock_path(env, half)
            before = target.read_bytes() if target.exists() else None
            changed = compile_lock(target, project.gate.envs[env].python, upgrade=upgrade)
            if half == "sdk" and project.runs_pytest(env):
                _refuse_unsupported_pytest(target, before)
            say(f"{files.shown(target)} {'was rewritten' if changed else 'is up to date'}")


def _refuse_unsupported_pytest(lock: Path, before: bytes | None) -> None:
    if problem := pytest_versions.problem(lock):
        if before is None:
            lock.unlink()
        else:
            files.write(lock, before)
        raise GateError(f"The new lock was not kept. {problem}")


def moved_by_sdk(project: Project, env: str, wheel: Path) -> dict[str, str]:
    """The versions that must differ from the lock's for this SDK to fit."""
    from relgate import wheels

    if wheels.fits_lock(project, wheel, env):
        return {}
    before = project.lock_path(env, "sdk")
    held = [
        f"{name}=={version}"
        for name, version in wheels.held_pins(project, env, "sdk").items()
        if name != "sagemaker"
    ]
    with tempfile.TemporaryDirectory() as folder:
        after = Path(shutil.copy(before, folder))
        after.with_suffix(".in").write_text("\n".join([*held, f"sagemaker @ {wheel.as_uri()}"]))
        try:
            compile_lock(after, project.gate.envs[env].python, upgrade=False)
        except GateError as error:
            raise GateError(
                f"{wheel.name} does not fit {env}. Change envs/{env}/sdk.in, "
                f"or the wheel.\n{str(error).partition(chr(10))[2]}"
            ) from None
        return dict(sorted(locks.read(after).pins.items() - locks.read(before).pins.items()))


def compile_lock(target: Path, python: str, *, upgrade: bool) -> bool:
    """Keep the pins that the lock has, unless `upgrade`. Return whether the lock changed."""
    source = target.with_suffix(".in")
    if not source.exists():
        raise GateError(f"{files.shown(source)} is missing. Write it, with one requirement on each line.")
    before = target.read_bytes() if target.exists() else None
    command = [
        *COMPILE,
        "--python",
        interpreters.find_or_fetch(python).path,
        source.name,
        "--output-file",
        target.name,
    ]
    done = subprocess.run(
        command + ["--upgrade"] * upgrade, cwd=target.parent, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise GateError(
            f"{files.shown(source)} cannot be locked for Python {python}. "
            f"Change its pins.\n{done.stderr.strip()}"
        )
    return target.read_bytes() != before
