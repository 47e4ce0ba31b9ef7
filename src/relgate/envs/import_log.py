"""Finding out which copy of a candidate wheel's modules the processes of a venv import.

`pytest_relgate._process.imports` writes the log. This module installs that in a venv, and reads the log.
"""

import ast
import re
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from pytest_relgate._process import imports

FILE = "imports.log"
RECORDER = Path(imports.__file__)

_LINE = re.compile(rf"{imports.IMPORTED} (\w+) (\S+) (candidate|other) ([^\r\n]*)")
_IMPORT = re.compile(
    r"(?m)(?:^|[:;])[ \t]*(?:import|from(?= +[\w.]+ +import\b)) +(\w[\w., ]*?)(?= +import\b|[^\w., ]|$)"
)
_INSTALL_PREFIX = re.compile(r"\A[^/]+\.data/(?:pure|plat)lib/")
_MODULE_FILE = re.compile(r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:\w+/)*\w+)(?:\.pyc?|(?:\.[\w-]+)?\.so)")
# These are the statements that a namespace package's __init__.py may have.
_NAMESPACE = re.compile(r"\b(extend_path|declare_namespace|pkgutil|pkg_resources|__future__)\b|\A__\w+__ =")
# Wheels often ship these by accident, and a suite rightly uses those of its own checkout.
_ACCIDENTAL = {"benchmarks", "conftest", "docs", "examples", "noxfile", "setup", "test", "tests"}


class Import(Struct, frozen=True):
    """A process imported a module that a candidate wheel has."""

    wheel: str  # The wheel's hash.
    module: str
    file: str
    is_candidate: bool  # Whether the file is the wheel's, and not that of another copy.


def modules_of(wheel: Path) -> list[str]:
    """Return the wheel's outermost modules and packages. Those in a namespace package have dotted names."""
    with zipfile.ZipFile(wheel) as archive:
        paths = {found[1]: name for name in archive.namelist() if (found := _MODULE_FILE.fullmatch(name))}
        # Importing a namespace package shows nothing, since other wheels have modules in it too.
        namespaces = [
            path
            for path, name in paths.items()
            if path.endswith("/__init__") and _is_namespace(name, archive.read(name))
        ]
        path_files = b"\n".join(archive.read(name) for name in archive.namelist() if name.endswith(".pth"))
    for path in namespaces:
        if any(other != path and other.startswith(path.removesuffix("__init__")) for other in paths):
            del paths[path]
    packages = {path.removesuffix("/__init__") for path in paths if path.endswith("/__init__")}
    names = set()
    for path in paths:
        parts = path.split("/")
        depth = next(
            (depth for depth in range(1, len(parts)) if "/".join(parts[:depth]) in packages), len(parts)
        )
        names.add(".".join(parts[:depth]))
    names = {name for name in names if name.partition(".")[0] not in _ACCIDENTAL}
    # Every process imports a module that a .pth file names, whatever the tests do.
    hooks = set(re.findall(r"[\w.]*\w", path_files.decode(errors="replace"))) - {wheel.name.partition("-")[0]}
    return sorted(names - hooks or names)


def _is_namespace(name: str, source: bytes) -> bool:
    """Return whether this __init__.py does nothing but declare a namespace package."""
    if b"extend_path" not in source and b"declare_namespace" not in source:
        return False
    if name == "sagemaker/__init__.py":  # Each part of SDK 3 overwrites it, and one of them does more in it.
        return True
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return False
    statements = module.body[1:] if ast.get_docstring(module) else module.body
    return all(_NAMESPACE.search(ast.unparse(statement)) for statement in statements)


def install(site_packages: Path, wheels: dict[str, str], *, preferred: bool) -> None:
    """Have each Python process of the venv watch the modules of these wheels, which map paths to hashes."""
    name = imports.NAME_IN_VENV
    (site_packages / f"{name}.py").write_bytes(RECORDER.read_bytes())
    watched = watched_modules(wheels)
    calls = [f"prefer({[module[0] for module in watched]!a}, {_imported_by(wheels)!a})"] if preferred else []
    statements = "; ".join(f"{name}.{call}" for call in (*calls, f"watch({watched!a})"))
    (site_packages / "relgate-imports.pth").write_text(f"import {name}; {statements}\n")


def _imported_by(wheels: Iterable[str]) -> list[str]:
    """Return the top-level modules that the wheels' import statements name, beyond the standard library."""
    names = set()
    for path in wheels:
        with zipfile.ZipFile(path) as archive:
            for file in (name for name in archive.namelist() if name.endswith(".py")):
                for line in _IMPORT.findall(archive.read(file).decode(errors="replace")):
                    names.update(re.findall(r"(?:\A|,)\s*(\w+)", line))
    return sorted(names - sys.stdlib_module_names - _ACCIDENTAL)


def watched_modules(wheels: dict[str, str]) -> list[imports.Watched]:
    watched = []
    for path, sha256 in wheels.items():
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        checksums = {_INSTALL_PREFIX.sub("", entry.filename): entry.CRC for entry in entries}
        record = next((name for name in checksums if re.fullmatch(r"[^/]+\.dist-info/RECORD", name)), "")
        checksum = imports.checksum_of(
            {name: crc for name, crc in checksums.items() if imports.is_compared(name)}
        )
        watched += [(module, sha256, record, checksum) for module in modules_of(Path(path))]
    return watched


def read(*logs: Path) -> list[Import]:
    """Return what these logs say. A log exists only if there was an import."""
    return parse("\n".join(log.read_text("utf-8", "replace") for log in logs if log.is_file()))


def parse(text: str) -> list[Import]:
    """Return each import once. The text may be that of a job's log, with other lines in it."""
    rows = dict.fromkeys(_LINE.findall(text))
    return [Import(wheel, module, file, copy == "candidate") for wheel, module, copy, file in rows]
