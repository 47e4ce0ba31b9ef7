"""inventory.txt, which lists a suite's tests as a lock file lists packages."""

import json
import re
from pathlib import Path

from pytest_relgate._protocol import needs
from pytest_relgate._protocol.events import CollectedTest
from relgate import files
from relgate.errors import GateError, check_choice

Inventory = dict[str, list[CollectedTest]]  # The keys are envs.

NO_ENV = ""
_NO_ENV_TITLE = "no env"
_HEADER = "# Inventory, format {}: the tests that a release requires. Rewrite it with: relgate inventory"
_DETAILS = r"(?:\s+\|\s*labels:(.*?))?(?:\s+\|\s*needs:(.*))?"
_ENTRY = re.compile(f"(.*?){_DETAILS}", re.IGNORECASE)
# Format 2 adds ids in JSON's quotes. It is written only if an id would otherwise be misread.
_QUOTED_ENTRY = re.compile(rf'("(?:[^"\\]|\\.)*"){_DETAILS}', re.IGNORECASE)
_MISREAD = re.compile(
    r"\A(?:\Z|[\s#\[\ufeff]|[<=>]{7})|[\s\x1a]\Z|[\r\n]|\s\|\s*(?:labels|needs):", re.IGNORECASE
)


def read(path: Path, envs: list[str]) -> Inventory:
    """Return the tests of each env that has a section. With no file, there are none."""
    if not path.exists():
        return {}
    known = {env.casefold(): env for env in envs} | {_NO_ENV_TITLE: NO_ENV}
    sections: dict[str, dict[str, CollectedTest]] = {}
    section, version = None, "1"
    for number, line in enumerate(map(str.strip, files.read_text(path).split("\n")), 1):
        place = f"{files.shown(path)}, line {number}"
        if header := re.match(r"# Inventory, format (\d+)", line):
            version = header[1]
        if version not in ("1", "2"):
            raise GateError(f"{place}: format {version} is from a newer relgate. Upgrade relgate.")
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
            entry = _parse(line, place, quoted=version == "2" and line.startswith('"'))
            section[entry.test] = entry
    return {env: list(section.values()) for env, section in sections.items()}


def write(path: Path, inventory: Inventory) -> None:
    quoting = any(_MISREAD.search(entry.test) for entries in inventory.values() for entry in entries)
    lines = [_HEADER.format(2 if quoting else 1)]
    for env, entries in inventory.items():
        lines += [
            "",
            f"[{env or _NO_ENV_TITLE}]",
            *sorted(_format(entry, quoting=quoting) for entry in entries),
        ]
    files.write(path, "\n".join(lines) + "\n")


def differences(before: Inventory, after: Inventory) -> dict[str, list[str]]:
    """Return the tests that were added, removed, or changed in their labels or needs, each with its env."""
    old, new = (
        {
            f"{entry.test} [{env or _NO_ENV_TITLE}]": ({*entry.labels}, {*entry.needs})
            for env, entries in inventory.items()
            for entry in entries
        }
        for inventory in (before, after)
    )
    return {
        "added": [test for test in new if test not in old],
        "removed": [test for test in old if test not in new],
        "changed": [test for test in new if old.get(test, new[test]) != new[test]],
    }


def _parse(line: str, place: str, *, quoted: bool) -> CollectedTest:
    parts = (_QUOTED_ENTRY if quoted else _ENTRY).fullmatch(line)
    try:
        if parts is None:
            raise ValueError("its quotes are not closed")
        test = json.loads(parts[1]) if quoted else parts[1]
    except ValueError as error:
        raise GateError(f"{place}: the test's id cannot be read ({error}). Run: relgate inventory") from None
    entry = CollectedTest(test, (parts[2] or "").split(), (parts[3] or "").split())
    for kind in (need.partition("=")[0] for need in entry.needs):
        check_choice(kind, needs.NAMES, f'{place}: there is no need "{kind}".')
    return entry


def _format(entry: CollectedTest, *, quoting: bool) -> str:
    needs_quotes = quoting and (_MISREAD.search(entry.test) or entry.test.startswith('"'))
    test = json.dumps(entry.test, ensure_ascii=False) if needs_quotes else entry.test
    parts = (("labels", entry.labels), ("needs", entry.needs))
    return test + "".join(f"  | {name}: {' '.join(words)}" for name, words in parts if words)
