"""The drill's results on the terminal, and its defects for the docs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from drill.defects import Defect
from drill.findings import Finding, Status
from relgate import files

_LONGEST_REASON = 600


def results(defects: Mapping[str, Defect], findings: Mapping[str, Finding], reports: Path) -> Iterator[str]:
    rows = [("defect", "result", "suite", "test")]
    rows += [(name, findings[name].status, each.suite, each.test) for name, each in defects.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    uncaught = [name for name in defects if findings[name].status is not Status.CAUGHT]
    for name in uncaught:
        yield f"\n{name}: {findings[name].reason[:_LONGEST_REASON]}"
    yield f"\nCaught {len(defects) - len(uncaught)} of {len(defects)}. Reports: {files.shown(reports)}"
    if uncaught:
        yield f"Try those again with: nox -s drill -- {' '.join(uncaught)}"


def markdown(defects: Mapping[str, Defect]) -> Iterator[str]:
    yield "| Defect | What is wrong | Broken in | Suite | Caught by |"
    yield "|---|---|---|---|---|"
    for name, each in defects.items():
        broken = "trainer" if each.part == "trainer" else f"{each.part}: `{each.path.partition('/')[0]}`"
        yield f"| `{name}` | {each.what} | {broken} | {each.suite} | `{each.test}` |"
