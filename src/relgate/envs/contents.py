"""The list of an installed venv's files, by which a run notices that the venv was damaged or changed."""

import base64
import contextlib
import importlib.metadata
import os
import shutil
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgspec

from relgate import files
from relgate.errors import GateError

FILE = "relgate-contents.json"
ORIGINALS = "relgate-originals"  # The folder with the data files as they were installed.
REWRITTEN = "relgate-rewritten-data"  # It has a line for each file that a library has rewritten.
_IMPORTABLE = (".py", ".pyc", ".pth", ".so", ".egg-link")

# The size, modification time and checksum of each file, or None for one that may have any content.
_Listing = dict[str, tuple[int, int, int] | None]


@dataclass(frozen=True)
class Differences:
    lost: list[str]  # These are gone or empty, as after a crash or a clean-up.
    changed: list[str]  # Someone has edited or added these, so they may be meant to stay.

    @property
    def changed_data(self) -> list[str]:
        """The changed files that are not code, and that a library may therefore have rewritten itself."""
        return [name for name in self.changed if not _is_code(name)]


def record(venv: Path) -> None:
    files.write(venv / FILE, msgspec.json.encode(_entries(venv, files_of(venv))))


def record_new_files(venv: Path, base: Path | None) -> None:
    """List a venv that was just installed. Only the files that it does not share with its base are read.

    Each new data file is replaced by a copy, so that rewriting it leaves uv's cache and the original alone.
    """
    known = msgspec.json.decode((base / FILE).read_bytes(), type=_Listing) if base else {}
    shared, new = {}, {}
    for name, status in files_of(venv).items():
        entry = known.get(name)
        is_same = entry and entry[:2] == (status.st_size, status.st_mtime_ns)
        if is_same or (base and name in known and not entry and (base / name).samefile(venv / name)):
            shared[name] = entry
        else:
            new[name] = status
    data = [name for name in new if not _is_code(name)]
    for name in data:
        (venv / ORIGINALS / name).parent.mkdir(parents=True, exist_ok=True)
        (venv / name).replace(venv / ORIGINALS / name)
    restore_data(venv, data, [venv])
    if (venv / REWRITTEN).exists():  # Restoring the file of a replaced package would add it to the candidate.
        rewritten = files.read_text(venv / REWRITTEN).splitlines()
        files.write(venv / REWRITTEN, "".join(f"{name}\n" for name in rewritten if name in shared))
    files.write(venv / FILE, msgspec.json.encode(shared | _entries(venv, new)))


def _entries(venv: Path, found: dict[str, os.stat_result]) -> _Listing:
    return {
        name: (status.st_size, status.st_mtime_ns, _checksum(venv / name)) for name, status in found.items()
    }


def restore_data(venv: Path, names: list[str], sources: list[Path]) -> None:
    """Copy each file from the first of the venvs in `sources` that has its original."""
    for name in names:
        originals = (source / ORIGINALS / name for source in sources)
        if original := next(filter(Path.exists, originals), None):
            shutil.copy2(original, venv / name)


def copy_with_links(base: Path, venv: Path) -> None:
    """Make a venv that shares the files of another, which takes a small part of the time of installing it."""
    folders = [""]
    for folder in folders:
        Path(venv, folder).mkdir()
        with os.scandir(f"{base}/{folder}") as entries:
            for entry in entries:
                target = f"{venv}/{folder}{entry.name}"
                if entry.is_symlink():
                    Path(target).symlink_to(Path(entry.path).readlink())
                elif entry.is_dir():
                    folders += [] if entry.name == ORIGINALS else [f"{folder}{entry.name}/"]
                elif folder == "bin/":
                    _copy_script(Path(entry.path), Path(target))
                elif folder:
                    _link(entry.path, target)
                elif entry.name != FILE:
                    shutil.copy2(entry.path, target)


def _copy_script(source: Path, target: Path) -> None:
    """A script names its venv's Python, and an activation script names the venv."""
    content = source.read_bytes()
    if b"\0" in content:
        _link(source, target)
    else:
        target.write_bytes(content.replace(bytes(source.parents[1]), bytes(target.parents[1])))
        shutil.copymode(source, target)


def _link(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except OSError:  # The file system has no hard links, or the file belongs to another user.
        shutil.copy2(source, target)


def stop_comparing(venv: Path, names: list[str]) -> None:
    """Let these files have any content from now on."""
    listing = msgspec.json.decode((venv / FILE).read_bytes(), type=_Listing)
    files.write(venv / FILE, msgspec.json.encode(listing | dict.fromkeys(names)))


def compare(venv: Path) -> Differences:
    """Return how the venv differs from its list. A file is read only if its modification time is new."""
    try:
        listing = msgspec.json.decode((venv / FILE).read_bytes(), type=_Listing)
    except (OSError, msgspec.MsgspecError):
        return Differences([FILE], [])
    found = files_of(venv)
    lost, changed, touched = [], [], {}
    for name, entry in listing.items():
        if entry is None:
            continue
        (size, modified, checksum), status = entry, found.get(name)
        if status is None or (size and not status.st_size):
            lost.append(name)
        elif (status.st_size, status.st_mtime_ns) != (size, modified):
            if _checksum(venv / name) != checksum:
                changed.append(name)
            touched[name] = size, status.st_mtime_ns, checksum
    # Some libraries write caches into their own folders, so only a new module or package counts.
    if new := found.keys() - listing.keys():
        changed += sorted(set(map(_top_entry, new)) - set(map(_top_entry, listing)) - {""})
    if touched and not changed:  # A copy, or a CI cache, has given the files new times.
        with contextlib.suppress(GateError):
            files.write(venv / FILE, msgspec.json.encode(listing | touched))
    return Differences(lost, changed)


def packages_unlike_their_wheels(venv: Path) -> set[str]:
    """Return the packages that have a file which differs from the hash in their RECORD."""
    sites = [str(site) for site in venv.glob("lib/*/site-packages")]
    hashed = [
        (package, file)
        for package in importlib.metadata.distributions(path=sites)
        for file in package.files or ()
        # Some publishers, such as PyTorch, edit a wheel's metadata and leave its RECORD as it was.
        if file.suffix != ".pyc" and not file.parts[0].endswith(".dist-info")
        if file.hash and file.hash.mode == "sha256"
    ]
    owners = Counter(file for _, file in hashed)  # Two packages may both ship a file, and then one wins.
    unlike = set()
    for package, file in hashed:
        if owners[file] == 1 and file.hash and (path := Path(file.locate())).is_file():
            actual = base64.urlsafe_b64encode(bytes.fromhex(files.sha256(path))).decode()
            if actual.rstrip("=") != file.hash.value.rstrip("="):
                unlike.add(package.name)
    return unlike


def files_of(venv: Path) -> dict[str, os.stat_result]:
    """Return the status of each file that was installed or added, by its relative path."""
    found, folders = {}, [""]
    for folder in folders:
        with os.scandir(f"{venv}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in ("__pycache__", ORIGINALS):
                        folders.append(f"{folder}{entry.name}/")
                elif entry.name not in (FILE, REWRITTEN) and not entry.is_symlink():
                    with contextlib.suppress(FileNotFoundError):
                        found[folder + entry.name] = entry.stat()
    return found


def _top_entry(name: str) -> str:
    """Return the path of the module, or of the folder in site-packages that holds the file, or ""."""
    prefix, site, rest = name.partition("/site-packages/")
    entry, slash, _ = rest.partition("/")
    return prefix + site + entry + slash if slash or entry.endswith(_IMPORTABLE) else ""


def _is_code(name: str) -> bool:
    return "/site-packages/" not in name or name.endswith((*_IMPORTABLE, "/")) or ".so." in name


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
