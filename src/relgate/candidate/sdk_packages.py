"""The packages of the SageMaker SDK, and the envs that a candidate wheel of one is for.

Version 2 is the one package `sagemaker`. In version 3 that is a metapackage, and the code is in four others.
"""

from pathlib import Path

from packaging.version import Version

from relgate import files
from relgate.config import Project, VenvRole
from relgate.envs import lockfiles
from relgate.errors import GateError
from relgate.text import listed

MAIN = "sagemaker"
PARTS = ("sagemaker-core", "sagemaker-train", "sagemaker-serve", "sagemaker-mlops")
ALL = (MAIN, *PARTS)


def major_version(package: str, version: Version, *, has_code: bool) -> int:
    """Return the version of the SDK that a wheel belongs to. Version 2 depends on sagemaker-core 1."""
    if package == MAIN:
        return 2 if has_code else 3
    return 2 if package == "sagemaker-core" and version.major < 2 else 3


def envs_for(project: Project, envs: list[str], path: Path, major: int) -> list[str]:
    """Return those of the envs that do not lock the other version of the SDK."""
    fitting = [env for env in project.gate.envs if _locked_major_version(project, env) in (None, major)]
    if not fitting:
        raise GateError(
            f"--sdk: {files.shown(path)} belongs to version {major} of the SDK, and no env has that version. "
            "Pin it in an env's sdk.in, and run: relgate lock"
        )
    return [env for env in envs if env in fitting]


def check_parts_are_given(path: Path, needs: list[str], given: list[str]) -> None:
    """Refuse the metapackage unless each part of the SDK that it `needs` is a candidate too."""
    parts = [part for part in PARTS if part in needs] or list(PARTS)
    if missing := [part for part in parts if part not in given]:
        raise GateError(
            f"--sdk: {files.shown(path)} is a metapackage with no code, so the tests would run the published "
            f"{listed(missing, limit=len(PARTS))} in place of yours. Give each of those wheels with its own "
            "--sdk, or leave the metapackage out and give only the wheels that you release."
        )


def _locked_major_version(project: Project, env: str) -> int | None:
    lock = project.lock_path(env, VenvRole.SDK)
    pins = lockfiles.read(lock).pins if lock.exists() else {}
    if MAIN in pins:
        return 3 if Version(pins[MAIN]).major >= 3 else 2
    locked = [major_version(part, Version(pins[part]), has_code=True) for part in PARTS if part in pins]
    return max(locked, default=None)
