"""Finding the envs that would test a published version of a package in place of the candidate."""

from collections.abc import Iterator

from packaging.version import Version

from relgate.candidate import OtherVersion, Wheel, own_packages, sdk_packages
from relgate.config import Project, VenvRole
from relgate.envs import lockfiles


def find(
    project: Project, envs: list[str], wheels: list[Wheel], *, has_image: set[str]
) -> list[OtherVersion]:
    """Return each such case. The jobs of an env that has a candidate image do not use its runtime."""
    newest: dict[str, Wheel] = {}
    for wheel in sorted(wheels, key=lambda wheel: Version(wheel.version)):
        if wheel.role is VenvRole.RUNTIME:
            newest[wheel.package] = wheel
    without_wheel = own_packages.find(project.root) - {wheel.package for wheel in wheels}
    found: list[OtherVersion] = []
    for env in envs:
        for wheel in newest.values():
            found += _in_place_of(wheel, project, env, wheels)
        for role in VenvRole:
            pins = lockfiles.read(project.lock_path(env, role)).pins
            for name in sorted(without_wheel & pins.keys()):
                remedy = f"This repository builds that package, so {_how_to_give(name, role)}"
                has = f"{name} {pins[name]} from its lock"
                found.append(OtherVersion(env, role, has, remedy, blocks=role is VenvRole.RUNTIME))
    return [other for other in found if other.role is VenvRole.SDK or other.env not in has_image]


def _how_to_give(package: str, role: VenvRole) -> str:
    if role is VenvRole.SDK and package in sdk_packages.ALL:
        return "give its wheel with --sdk."
    importable = " and importable = true" if role is VenvRole.SDK else ""
    return (
        f'add wheels = ["dist/{package.replace("-", "_")}-*.whl"]{importable} under [candidate] in gate.toml.'
    )


def _in_place_of(wheel: Wheel, project: Project, env: str, wheels: list[Wheel]) -> Iterator[OtherVersion]:
    is_named = bool(project.gate.candidate.wheels)
    remedies = {
        VenvRole.RUNTIME: "Give that env the wheel too."
        if is_named
        else "Name the wheel once for every env, under [candidate] in gate.toml.",
        VenvRole.SDK: "Name the wheel under [candidate] with importable = true, "
        f"or remove the package from envs/{env}/sdk.in.",
    }
    for role in VenvRole:
        lock = lockfiles.read(project.lock_path(env, role))
        has = next(
            (other for other in wheels if other.package == wheel.package and other.is_in(env, role)), None
        )
        if has and Version(has.version) != Version(wheel.version):
            yield OtherVersion(env, role, f"{has.file}, not {wheel.file}", "Give all envs the same version.")
        elif not has and wheel.package in lock.packages and wheel.sha256 not in lock.hashes:
            locked = f"{wheel.package} {lock.pins.get(wheel.package, '')}".strip()
            blocks = is_named or role is VenvRole.RUNTIME
            yield OtherVersion(env, role, f"{locked} from its lock, not {wheel.file}", remedies[role], blocks)
