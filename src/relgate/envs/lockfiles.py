"""An env's hashed locks: compiling them from the .in files, reading them, and checking them."""

import functools
import graphlib
import hashlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from packaging.utils import canonicalize_name
from packaging.version import Version

from pytest_relgate._protocol.redaction import redact
from relgate import files
from relgate.config import Project, VenvRole
from relgate.envs import interpreters, requirements, uv
from relgate.errors import GateError, check_choice
from relgate.text import listed

COMPILE_ARGUMENTS = ["pip", "compile", "--quiet", "--generate-hashes", "--no-header", "--no-annotate"]
# The oldest version that the plugin works with, and the first major version that has not been tried.
SUPPORTED = {"pytest": ("7.0", "10"), "pytest-xdist": ("1.28", "4")}
_PIN = re.compile(r"^([A-Za-z0-9][\w.-]*)(?:\[[^]]*\])?==([^\s;\\]+)[ \t]*(?:\\|--|#|$)", re.MULTILINE)
# A lock of format 1 has no header, and so does not say what it was compiled from.
_HEADER = "# Lock, format 2, for Python {}. Rewrite it with: relgate lock"
_HEADER_PYTHON = re.compile(r"^# Lock, format \d+, for Python (3\.\d+)", re.MULTILINE)
_INPUT = "# from: "
_OPTIONS = "# hash of its options: "


@dataclass(frozen=True)
class Lock:
    """All who read the same text get the same object, so none of its fields can be changed."""

    sha256: str
    requirements: tuple[str, ...]  # Its lines, without their hashes.
    packages: frozenset[str]
    pins: MappingProxyType[str, str]  # A package with a URL or an environment marker has no single version.
    urls: MappingProxyType[str, str]
    python: str
    inputs: tuple[str, ...]  # The summary of the .in file that it was compiled from.
    options_hash: str
    hashes: frozenset[str]


def read(path: Path) -> Lock:
    if not path.exists():
        raise GateError(f"{files.shown(path)} is missing. Write it from {path.stem}.in with: nox -s lock")
    return parse(files.read_text(path))


@functools.cache
def parse(text: str) -> Lock:
    pins = {str(canonicalize_name(name)): version for name, version in _PIN.findall(text)}
    urls = re.findall(r"^(\w[\w.-]*)\S* @ (\S+)", text, re.MULTILINE)
    entries = re.findall(r"^[^\s#-].*", text.replace("\\\n", ""), re.MULTILINE)
    return Lock(
        sha256=hashlib.sha256(text.encode()).hexdigest(),
        requirements=tuple(re.split(r"\s(?:--|#)", entry)[0].strip() for entry in entries),
        packages=frozenset(map(canonicalize_name, re.findall(r"^\w[\w.-]*", text, re.MULTILINE))),
        pins=MappingProxyType(pins),
        urls=MappingProxyType({canonicalize_name(name): url for name, url in urls}),
        python="".join(_HEADER_PYTHON.findall(text)[:1]),
        inputs=tuple(
            line.removeprefix(_INPUT).strip() for line in text.split("\n") if line.startswith(_INPUT)
        ),
        options_hash="".join(re.findall(rf"^{_OPTIONS}(\w+)", text, re.MULTILINE)),
        hashes=frozenset(re.findall(r"--hash=sha256:(\w+)", text)),
    )


def why_stale(path: Path, python: str) -> str:
    """Return how the lock differs from what its .in file and its env's Python ask for, or ""."""
    lock, source = read(path), path.with_suffix(".in")
    inputs = requirements.read(source)
    if inputs.error:
        return inputs.error
    differences = list(_unmet(lock, inputs, python))
    for line in inputs.requirements:
        archive = requirements.local_archive(line, path.parent)
        if archive and archive.name in files.read_text(path) and files.sha256(archive) not in lock.hashes:
            differences.append(f"it has the hash of another {archive.name}")
    if not differences and lock.python and source.exists():
        differences += [
            f"it was not locked with {line}" for line in inputs.summary() if line not in lock.inputs
        ]
        differences += [f"it was locked with {line}" for line in lock.inputs if line not in inputs.summary()]
        if lock.options_hash != inputs.options_hash():
            differences.append("it was locked with other indexes or options")
    if lock.python and not f"{python}.".startswith(f"{lock.python}."):
        differences.append(f"it is for Python {lock.python}, but the env has {python}")
    if not differences:
        return ""
    return (
        f"{files.shown(path)} is not the lock of {source.name} as that is now: "
        f"{listed(differences, separator='; ')}. Rewrite it with: relgate lock"
    )


def _unmet(lock: Lock, inputs: requirements.Inputs, python: str) -> Iterator[str]:
    for line in (*inputs.requirements, *inputs.constraints):
        required = requirements.parse(line)
        if required is None or not requirements.applies(required, python):
            continue
        pinned, url = lock.pins.get(required.name), required.url or ""
        if required.name not in lock.packages:
            if line in inputs.requirements:  # A constraint does not ask for its package.
                yield f"it has no {required.name}"
        elif pinned and not required.specifier.contains(pinned, prereleases=True):
            yield f"it has {required.name} {pinned}, not {required.name}{required.specifier}"
        elif (
            url.startswith("http")
            and lock.urls.get(required.name, "").partition("#")[0] != url.partition("#")[0]
        ):
            yield f"it has {required.name} from another address"


def compile_all(project: Project, envs: list[str], *, upgrade: bool) -> Iterator[str]:
    """Compile the locks of these envs, or of all, and yield a line about each."""
    for env in envs:
        check_choice(env, project.gate.envs, f'gate.toml has no env "{env}".')
    places = {
        project.lock_path(env, role): (env, role) for env in envs or project.gate.envs for role in VenvRole
    }
    for lock in _included_first(list(places)):
        env, role = places[lock]
        before = lock.read_bytes() if lock.exists() else None
        compile_lock(lock, project.gate.envs[env].python, upgrade=upgrade)
        if role is VenvRole.SDK and project.runs_pytest(env) and (why := why_pytest_unsupported(lock)):
            if before is None:
                lock.unlink()
            else:
                files.write(lock, before)
            raise GateError(f"The new lock was not kept. {why}")
        yield f"{files.shown(lock)} {'is up to date' if lock.read_bytes() == before else 'was rewritten'}"


def _included_first(locks: list[Path]) -> list[Path]:
    """Order the locks such that each comes after those that its .in file includes with -r or -c."""
    graph = {}
    for lock in locks:
        included = requirements.read(lock.with_suffix(".in")).included
        graph[lock] = [other for other in locks if other.resolve() in included]
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        sources = listed([files.shown(lock.with_suffix(".in")) for lock in error.args[1][1:]])
        raise GateError(
            f"A lock cannot be compiled from itself. Remove the -r or -c from {sources}."
        ) from None


def compile_lock(lock: Path, python: str, *, upgrade: bool) -> None:
    """Compile the .in file beside the lock. The pins that the lock has are kept, unless `upgrade` is set."""
    source = lock.with_suffix(".in")
    if not source.exists():
        raise GateError(f"{files.shown(source)} is missing. Write it, with one requirement on each line.")
    inputs, refusal = requirements.read(source), f"{files.shown(source)} cannot be locked"
    if inputs.error:
        raise GateError(inputs.error)
    if url := next((line for line in inputs.requirements if re.search(r"\b(git|hg|svn|bzr)\+", line)), ""):
        raise _without_hash(refusal, url)
    try:
        text = resolve(lock, python, source.name, *(["--upgrade"] if upgrade else []))
    except uv.UvError as error:
        raise GateError(f"{refusal} for Python {python}. Change its pins.\n{error}") from None
    for entry in re.findall(r"^[^\s#].*", text.replace("\\\n", ""), re.MULTILINE):
        if "--hash=" not in entry:
            raise _without_hash(refusal, entry)
        if "://" in entry and redact(entry) != entry:
            shown = redact(entry.partition(" --")[0].strip())
            raise GateError(
                f"{refusal}, because the lock would hold the credentials of {shown}. "
                "Put them into an environment variable, as in https://USER:${TOKEN}@HOST/, or into ~/.netrc."
            )
    if unmet := list(_unmet(parse(text), inputs, python)):
        raise GateError(
            f"{refusal}, because uv's result is not what it asks for: {listed(unmet, separator='; ')}. "
            "Remove the overrides from uv's own uv.toml."
        )
    header = [_HEADER.format(".".join(python.split(".")[:2])), *(_INPUT + line for line in inputs.summary())]
    if inputs.options:
        header.append(_OPTIONS + inputs.options_hash())
    files.write(lock, "\n".join([*header, text]))


def resolve(
    lock: Path,
    python: str,
    *arguments: str,
    lines: Sequence[str] = (),
    preferred: dict[str, str] | None = None,
) -> str:
    """Return a new lock for these arguments or lines, as near to this one as they allow, or raise UvError.

    A package that this lock lacks gets its `preferred` version, if that fits.
    """
    text = files.read_text(lock) if lock.exists() else ""
    more = [
        f"{name}=={version}"
        for name, version in (preferred or {}).items()
        if name not in parse(text).packages
    ]
    with tempfile.TemporaryDirectory(prefix="relgate-") as folder:
        output = Path(folder, lock.name)
        output.write_text("\n".join([text, *more]), encoding="utf-8")
        options = "--python", interpreters.find_or_fetch(python).path, "--output-file", output
        uv.run(*COMPILE_ARGUMENTS, *options, *arguments, cwd=lock.parent, requirements=lines)
        return output.read_text(encoding="utf-8")


def _without_hash(refusal: str, requirement: str) -> GateError:
    return GateError(
        f"{refusal}, because {redact(requirement.strip())} has no hash, as no repository or folder has. "
        "Build a wheel of it, and name that wheel's path or address instead."
    )


def why_pytest_unsupported(path: Path) -> str:
    """Return why the plugin cannot work in an env with this sdk lock, and the remedy, or ""."""
    lock, shown, source = read(path), files.shown(path), files.shown(path.with_suffix(".in"))
    for name, (oldest, untried) in SUPPORTED.items():
        remedy = f'Put "{name}>={oldest},<{untried}" into {source}, then run: relgate lock'
        if name not in lock.packages:
            return f"{shown} has no {name}, which the gate needs to run tests. {remedy}"
        version = Version(Version(lock.pins.get(name, oldest)).base_version)
        if not Version(oldest) <= version < Version(untried):
            return f"{shown} has {name} {lock.pins[name]}, which relgate does not support. {remedy}"
    xdist, pytest = (Version(lock.pins.get(name, "0")) for name in ("pytest-xdist", "pytest"))
    if 0 < xdist.major < 3 and pytest >= Version("7.2") and "py" not in lock.pins:
        return (
            f"{shown} has pytest-xdist {xdist}, which needs the package py beside pytest {pytest}. "
            f'Put "pytest-xdist>=3" or "py" into {source}, then run: relgate lock'
        )
    return ""


def fixed_pins(lock: Path, role: VenvRole) -> dict[str, str]:
    """Return the pins that no candidate may move.

    A package that sdk.in does not name is locked only for the pinned SDK, so a candidate may move it,
    or have no use for it.
    """
    pins = read(lock).pins
    if role is not VenvRole.SDK or not lock.with_suffix(".in").exists():
        return dict(pins)
    named = requirements.read(lock.with_suffix(".in")).packages()
    return {name: version for name, version in pins.items() if name in named}
