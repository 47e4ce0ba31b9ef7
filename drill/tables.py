"""Formats the drill's results for the terminal, and its defects for the docs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from drill.defects import Defect
from drill.findings import Finding, Status
from relgate import files

_LONGEST_REASON = 600


def results(defects: Mapping[str, Defect], findings: Mapping[str, Finding], reports: Path) -> Iterator[str]:
    rows = [("defect", "result", "suite", "test")]
    rows += [(name, findings[name].status, defect.suite, defect.test) for name, defect in defects.items()]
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
    for name, defect in defects.items():
        broken = (
            "trainer" if defect.part == "trainer" else f"{defect.part}: `{defect.path.partition('/')[0]}`"
        )
        yield f"| `{name}` | {defect.what} | {broken} | {defect.suite} | {defect.catcher} |"
