"""Installing a venv: that of a lock with uv, and that of a candidate as a copy with the wheels added."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from packaging.utils import parse_wheel_filename

from pytest_relgate._process import bootstrap
from pytest_relgate._protocol.runtime import WHEELS_FILE, RuntimeSource
from relgate import files
from relgate.envs import contents, import_log, lockfiles, requirements, uv, venvs
from relgate.envs.venvs import Log, Venv
from relgate.errors import GateError, Undecidable
from relgate.text import duration, listed

_WORTH_SHOWING = re.compile(r"Downloading .*\((\d\d+[.\d]*M|[.\d]+G)iB\)|Building|Prepared")
_REMINDER_SECONDS = 10


class WheelConflict(GateError):
    """A candidate wheel cannot be installed beside the env's pins."""


def install(venv: Venv, log: Log) -> None:
    """Install the venv unless it is there. Other processes that want it wait meanwhile."""
    with venvs.building(venv):
        if venv.installed:
            return
        if why := venv.why_changed():  # Rebuilding would discard the change, and hide it from other shards.
            raise Undecidable(why)
        if venv.base:
            install(venv.base, log)
            if why := venv.base.why_changed():
                raise Undecidable(why)
        folder, started = Path(venv.folder), time.monotonic()
        venvs.remove_outdated(venv)
        shutil.rmtree(folder, ignore_errors=True)
        venv.error_log.unlink(missing_ok=True)
        if venv.base:
            _extend(venv, venv.base, log)
        else:
            _create(venv, log)
        with _step(venv, "listing its files", log):
            contents.record_new_files(folder, Path(venv.base.folder) if venv.base else None)
        added = " with the candidate" if venv.wheels else " with those packages"
        what = added if venv.base else f": {_size(folder)}"
        log(f"Installed {venv}{what} in {duration(time.monotonic() - started)}")
        venvs.link_for_editors(venv)


def install_command(venv: Venv, progress_file: Path) -> list[str]:
    """Return a command that installs the venv, logs to that file, and prints the venv as a Runtime."""
    return [sys.executable, "-Pm", __name__, msgspec.json.encode(venv).decode(), str(progress_file)]


def runtime_source(venv: Venv, progress_file: Path) -> RuntimeSource:
    return RuntimeSource(install_command(venv, progress_file), venv.runtime() if venv.installed else None)


def _create(venv: Venv, log: Log) -> None:
    folder, pins = Path(venv.folder), lockfiles.read(Path(venv.lock)).pins
    log(f"Installing {venv}: {len(pins)} packages on Python {venv.interpreter.version}")
    _uv(venv, log, "venv", "--quiet", "--no-project", "--python", venv.interpreter.path, venv.folder)
    sync = (
        "pip",
        "sync",
        "--require-hashes",
        "--allow-empty-requirements",
        "--python",
        str(venv.python),
        venv.lock,
    )
    with _step(venv, "fetching and building its packages", log):
        _uv(venv, log, *sync, lines=_indexes(venv))
    with _step(venv, "checking its files", log):
        edited = sorted(contents.packages_unlike_their_wheels(folder))
    if edited:  # uv links a venv's files to its cache, so an edit in any venv has changed the cache too.
        log(f"  {venv}: uv's cache has an edited copy of {listed(edited)}. Fetching that again.")
        log(f"  To repair the cache, run: uv cache clean {shlex.join(edited)}")
        again = (f"--reinstall-package={name}" for name in edited)
        _uv(venv, log, *sync, "--no-cache", *again, lines=_indexes(venv))
    # uv writes no bytecode by default, and without it each import costs four times as much.
    with _step(venv, "compiling bytecode", log):
        _uv(venv, log, *sync, "--compile-bytecode", lines=_indexes(venv))
    (folder / venvs.LOCK_PATH_FILE).write_text(venv.lock)
    (folder / venvs.LOCK_HASH_FILE).write_text(venv.lock_hash)
    (_site_packages(venv) / "relgate-bootstrap.pth").write_text(bootstrap.PTH)


def _extend(venv: Venv, base: Venv, log: Log) -> None:
    """Copy the base, and add the wheels, or else the versions that they need beyond the lock."""
    pins = [f"{name}=={version}" for name, version in venv.moved.items()]
    names = ", ".join(Path(path).name for path in venv.wheels) or listed(pins)
    log(f"Adding {names} to {venv}")
    contents.copy_with_links(Path(base.folder), Path(venv.folder))
    Path(venv.folder, venvs.LOCK_PATH_FILE).write_text(venv.lock)
    if venv.wheels:
        _add_wheels(venv, names)
    else:  # As they were resolved, whatever the indexes offer by now.
        install = "pip", "install", "--no-deps", "--compile-bytecode", "--python", str(venv.python)
        with _step(venv, "fetching and building its packages", log):
            _uv(venv, log, *install, "--requirements", lines=[*pins, *_indexes(venv)])


def _add_wheels(venv: Venv, names: str) -> None:
    """Install the candidate's wheels in place of any locked versions. That needs no network."""
    site, modules = _site_packages(venv), []
    for path in venv.wheels:
        with zipfile.ZipFile(path) as archive:
            modules += [site / name for name in archive.namelist() if name.endswith(".py")]
    replaced = {parse_wheel_filename(Path(path).name)[0] for path in venv.wheels}
    pins = lockfiles.fixed_pins(Path(venv.lock), venv.role)
    # As requirements, the pins also hold the wheels to what those packages and their dependencies need.
    kept = [
        "# The lock's pins",
        *(f"{name}=={version}" for name, version in pins.items() if name not in replaced),
    ]
    install = "pip", "install", "--python", str(venv.python), "--no-cache"
    try:
        with uv.copies_of(venv.wheels) as copies:
            # Links replace a file that the base shares, where copying would write into it.
            reinstall = "--link-mode=hardlink", *(f"--reinstall-package={name}" for name in replaced)
            uv.run(*install, "--no-index", *copies, *reinstall, "--requirements", requirements=kept)
    except uv.UvError as error:
        kind = WheelConflict if error.is_conflict else Undecidable
        raise kind(
            f"{names} cannot be installed in {venv}: {error.one_line()} Change the env's pins, or the wheel."
        ) from None
    for path, sha256 in venv.wheels.items():
        if files.sha256(Path(path)) != sha256:
            raise GateError(f"{path} changed during the run. Start a new run.")
    # A module that does not compile is left for the tests to find.
    compile_all = [str(venv.python), "-ISm", "compileall", "-qq", "-f", "-i", "-"]
    subprocess.run(
        compile_all, input="\n".join(map(str, modules)), text=True, capture_output=True, check=False
    )
    Path(venv.folder, WHEELS_FILE).write_text(json.dumps(sorted(venv.wheels.values())))
    import_log.install(site, venv.wheels, preferred=venv.importable)


def _indexes(venv: Venv) -> list[str]:
    """The indexes are in the .in file alone, so that their credentials stay out of the lock."""
    return requirements.read(Path(venv.lock).with_suffix(".in")).options


def _site_packages(venv: Venv) -> Path:
    return next(Path(venv.folder).glob("lib/*/site-packages"))


@contextlib.contextmanager
def _step(venv: Venv, doing: str, log: Log) -> Iterator[None]:
    """Say now and then what is taking so long."""
    ended, started = threading.Event(), time.monotonic()

    def remind() -> None:
        while not ended.wait(_REMINDER_SECONDS):
            log(f"  {venv}: {doing}, for {duration(time.monotonic() - started)} now")

    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _uv(venv: Venv, log: Log, *arguments: str, lines: Sequence[str] = ()) -> None:
    printed = []

    def show(line: str) -> None:
        printed.append(line)
        if _WORTH_SHOWING.match(line):
            log(f"  {venv}: {line}")

    try:
        uv.run(*arguments, cwd=Path(venv.lock).parent, requirements=lines, on_line=show)
    except uv.UvError as error:
        files.write(venv.error_log, "\n".join(printed) + "\n")
        raise Undecidable(
            f"{venv} could not be installed. {_explain(venv, printed, error)} "
            f"uv's whole output is in {files.shown(venv.error_log)}."
        ) from None


def _explain(venv: Venv, printed: list[str], error: uv.UvError) -> str:
    """Return the cause and the remedy. Of a build's long output, only its last error says anything."""
    output = "\n".join(printed)
    if built := re.search(
        r"Failed to (?:download and )?build `([^` ]+).*?The build backend returned", output, re.DOTALL
    ):
        errors = re.findall(
            r"(?m)^(?:[\w.]*(?:Error|Exception)|(?:\S+ )?(?:fatal )?error|ERROR): .*", output[built.end() :]
        )
        return (
            f"Building {built[1]} failed{f' with {errors[-1][:120]}' if errors else ''}. "
            f"Pin a version that has a wheel for Python {venv.interpreter.version} in {venv.role}.in and "
            "run relgate lock, or install what its build needs."
        )
    if "Hash mismatch" in output:
        remedy = (
            "A file is not the one that was locked. If that is intended, run: "
            f"relgate lock {venv.env} --upgrade, which also moves the versions that the .in files leave open."
        )
    else:
        remedy = (
            f"Check the network and the disk space, and that {venv.role}.in names each index that is needed."
        )
    return f"{remedy} uv said: {error.one_line()}"


def _size(folder: Path) -> str:
    size = sum(status.st_size for status in contents.files_of(folder).values())
    return f"{size / 2**30:.1f} GiB" if size > 2**30 else f"{size / 2**20:.0f} MiB"


def _main(encoded: str, progress_file: str) -> None:
    venv = msgspec.json.decode(encoded, type=Venv)
    try:
        install(venv, lambda line: files.append_line(Path(progress_file), line))
    except (GateError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(GateError.exit_code if isinstance(error, WheelConflict) else Undecidable.exit_code)
    print(msgspec.json.encode(venv.runtime()).decode())


if __name__ == "__main__":
    _main(*sys.argv[1:])
