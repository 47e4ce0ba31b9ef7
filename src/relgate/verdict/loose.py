"""Judging any tool's JUnit files, with no plan."""

import glob
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from relgate import files
from relgate.config import Waiver
from relgate.errors import GateError
from relgate.text import (
    counted,
    listed,
    sentence,
)
from relgate.verdict import conclusion, junit
from relgate.verdict.model import NO_DETAIL, Decision, Detail, Outcome, Problem, Result, Verdict

MERGED_START = b'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="relgate">\n'
_COLLECTION_ERROR = "collection failure"  # pytest's word for it


def find(patterns: Sequence[str], *, less: Path | None = None) -> tuple[list[Path], list[Problem]]:
    """The files that these files, folders and globs name, each once, and the patterns that name none."""
    found: dict[Path, Path] = {}
    problems = []
    for pattern in patterns:
        named = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
        paths = {path.resolve(): path for name in named for path in _xml_files(Path(name))}
        paths.pop(less.resolve() if less else Path(), None)
        found |= paths
        if not paths:
            problems.append(Problem(f"No JUnit file was found at {pattern}."))
    return list(found.values()), problems


def read(path: Path, results: list[Result]) -> list[Problem]:
    """Add the file's cases to `results`; none, if it turns out to be unreadable."""
    report = junit.Report(path)
    start = len(results)
    try:
        results.extend(_result(case, path) for case in report)
    except junit.Unreadable as error:
        del results[start:]
        return [Problem(f"{error}. Fetch or write the file again.")]
    problems = [
        Problem(sentence(f"In {files.shown(path)}, {failure}"), failure=True) for failure in report.failures
    ]
    return problems or ([] if len(results) > start else [Problem(f"{files.shown(path)} holds no test.")])


def decide(
    patterns: Sequence[str],
    *,
    out: Path,
    expect: int | None,
    allow_skips: Mapping[str, str],
    waivers: list[Waiver],
    today: date,
) -> Verdict:
    merged = out / "junit.xml"
    if merged.is_file() and not _is_merged_report(merged):
        raise GateError(
            f"{files.shown(merged)} is not relgate's, and would be overwritten. Give another --out."
        )
    paths, problems = find(patterns, less=merged)
    results: list[Result] = []
    for path in paths:
        problems += read(path, results)
    if expect is not None:
        problems += _miscounted(paths, expect)
    used, notices = conclusion.excuse(results, lambda _: allow_skips, waivers, backend="", today=today)
    verdict = conclusion.conclude(results, problems, success=Decision.PASS, today=today)
    return replace(verdict, notices=notices, waivers=used)


def _is_merged_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MERGED_START)) == MERGED_START


def _xml_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found: list[Path] = []
    seen = set()
    # A folder that cannot be listed is returned as if it were a report, and so is named as unreadable.
    for parent, folders, names in os.walk(
        path, followlinks=True, onerror=lambda error: found.append(Path(error.filename))
    ):
        seen.add(Path(parent).resolve())
        folders[:] = [name for name in folders if Path(parent, name).resolve() not in seen]
        found.extend(
            Path(parent, name)
            for name in names
            if name.lower().endswith(".xml") and not name.startswith("._")
        )
    return sorted(found)


def _result(case: junit.Case, path: Path) -> Result:
    suite = sys.intern(case.suite or path.stem)
    detail = NO_DETAIL
    if case.outcome is not Outcome.PASSED:
        detail = Detail(
            message=case.message,
            also=list(case.also),
            text=case.text,
            output=case.output,
            waivable=case.message != _COLLECTION_ERROR,
        )
    if not case.properties:
        return Result(suite=suite, test=case.test, outcome=case.outcome, seconds=case.seconds, detail=detail)
    env, region = (
        sys.intern(case.properties.get(name) or case.properties.get(f"relgate.{name}", ""))
        for name in ("env", "region")
    )
    return Result(
        suite=suite,
        env=env,
        region=region,
        test=case.test,
        outcome=case.outcome,
        seconds=case.seconds,
        detail=detail,
    )


def _miscounted(paths: list[Path], expect: int) -> Iterator[Problem]:
    if len(paths) != expect:
        yield Problem(f"Expected {counted(expect, 'JUnit file')}, but found {len(paths)}.")
    by_content = defaultdict(list)
    for path in paths:
        try:
            if path.is_file() and path.stat().st_size <= junit.MOST_BYTES:
                by_content[files.sha256(path)].append(files.shown(path))
        except OSError:
            continue  # reading it has said so already
    for names in by_content.values():
        if len(names) > 1:
            yield Problem(f"These files are copies of one report, so another is missing: {listed(names)}.")
