"""inventory.txt: a lock file for a suite's tests."""

import re
from pathlib import Path

from pytest_relgate._protocol import needs
from pytest_relgate._protocol.events import CollectedTest
from relgate import files
from relgate.errors import GateError, suggest

Inventory = dict[str, list[CollectedTest]]  # by env

NO_ENV = ""
_NO_ENV_TITLE = "no env"
_HEADER = "# Inventory, format 1: the tests that a release requires. Rewrite it with: relgate inventory"
_ENTRY = re.compile(r"(.*?)(?:\s+\|\s*labels:(.*?))?(?:\s+\|\s*needs:(.*))?", re.IGNORECASE)


def read(path: Path, envs: list[str]) -> Inventory:
    """The tests of each env that has a section; {} if there is no file."""
    if not path.exists():
        return {}
    known = {env.casefold(): env for env in envs} | {_NO_ENV_TITLE: NO_ENV}
    sections: dict[str, dict[str, CollectedTest]] = {}
    section = None
    for number, line in enumerate(map(str.strip, files.read_text(path).split("\n")), 1):
        place = f"{files.shown(path)}, line {number}"
        if (version := re.match(r"# Inventory, format (\d+)", line)) and version[1] != "1":
            raise GateError(f"{place}: format {version[1]} is from a newer relgate. Upgrade relgate.")
        if not line or line.startswith("#"):
            continue
        if re.match(r"<{7}|={7}|>{7}", line):
            raise GateError(
                f"{place}: a merge conflict is left here. Resolve it, then run: relgate inventory"
            )
        if title := re.fullmatch(r"\[\s*([\w -]+?)\s*\]", line):
            section = sections.setdefault(known.get(title[1].casefold(), title[1]), {})
        elif section is None:
            raise GateError(
                f"{place}: a test comes before any [env] line. Add one, or run: relgate inventory"
            )
        else:
            entry = _parse(line, place)
            section[entry.test] = entry
    return {env: list(section.values()) for env, section in sections.items()}


def write(path: Path, inventory: Inventory) -> None:
    lines = [_HEADER]
    for env, entries in inventory.items():
        lines += ["", f"[{env or _NO_ENV_TITLE}]", *sorted(map(_format, entries))]
    files.write(path, "\n".join(lines) + "\n")


def _parse(line: str, place: str) -> CollectedTest:
    parts = _ENTRY.fullmatch(line)
    assert parts
    entry = CollectedTest(parts[1], (parts[2] or "").split(), (parts[3] or "").split())
    for need in entry.needs:
        if (kind := need.partition("=")[0]) not in needs.KINDS:
            raise GateError(f'{place}: there is no need "{kind}". {suggest(kind, needs.KINDS)}')
    return entry


def _format(entry: CollectedTest) -> str:
    parts = (("labels", entry.labels), ("needs", entry.needs))
    return entry.test + "".join(f"  | {name}: {' '.join(words)}" for name, words in parts if words)
