"""Reading any tool's JUnit files as results: for `relgate verdict --junit`, and for a command's suite."""

import glob
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from relgate import files
from relgate.evidence import junit
from relgate.text import counted, listed, sentence, visible
from relgate.verdict.model import NO_DETAIL, Detail, Problem, Result, SuiteText

# A file with one of these endings is a test report. If it is not JUnit, it must not be passed over.
_REPORT_SUFFIXES = (".xml", ".junit", ".trx", ".tap", ".nunit", ".xunit", ".xml.gz", ".xml.zip")
_NO_TEXT = Detail(message=junit.NOT_KEPT)


def read(
    patterns: Sequence[str],
    *,
    exclude: Path | None = None,
    expect: int | None = None,
    suite_texts: list[SuiteText] | None = None,
) -> tuple[list[Result], list[Problem]]:
    """Read each file that these files, folders and globs name, once.

    `expect` is how many there must be. `suite_texts` gets the texts that belong to no case.
    """
    found: dict[Path, Path] = {}
    results: list[Result] = []
    problems = []
    for pattern in patterns:
        named = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
        paths = {path.resolve(): path for name in named for path in _report_files(Path(name))}
        paths.pop(exclude.resolve() if exclude else Path(), None)
        found |= paths
        if not paths:
            problems.append(Problem(f"No JUnit file was found at {pattern}."))
    budget = junit.TextBudget()
    for path in found.values():
        report = junit.Reader(path, budget)
        problems += _read_file(report, results)
        if suite_texts is not None:
            suite_texts += report.suite_texts
    if expect is not None:
        problems += _miscounted(list(found.values()), expect)
    return results, problems


def _read_file(report: junit.Reader, results: list[Result]) -> list[Problem]:
    """Add the file's cases to `results`, unless it turns out to be unreadable, and return its problems."""
    path, start = report.path, len(results)
    file, name = visible(files.shown(path)), path.stem
    try:
        results.extend(_result(case, file, name) for case in report)
    except junit.Unreadable as error:
        del results[start:]
        return [Problem(f"{error}. {error.remedy}")]
    problems = [
        Problem(sentence(f"In {files.shown(path)}, {failure}"), failure=True) for failure in report.failures
    ]
    return problems or ([] if len(results) > start else [Problem(f"{files.shown(path)} holds no test.")])


def _report_files(path: Path) -> list[Path]:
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
            if name.lower().endswith(_REPORT_SUFFIXES) and not name.startswith("._")
        )
    return sorted(found)


def _result(case: junit.Case, file: str, default_suite: str) -> Result:
    suite = sys.intern(case.suite or default_suite)
    detail = NO_DETAIL
    if case.message is junit.NOT_KEPT and not case.also:
        detail = _NO_TEXT
    elif case.message or case.text or case.output or case.also:
        detail = Detail(
            message=case.message,
            also=list(case.also),
            text=case.text,
            output=case.output,
            waivable=case.message != junit.COLLECTION_ERROR,
        )
    env, region, test = "", "", case.test
    if properties := case.properties:
        test = properties.get("relgate.test", test)
        env = sys.intern(properties.get("env") or properties.get("relgate.env", ""))
        region = sys.intern(properties.get("region") or properties.get("relgate.region", ""))
    return Result(
        suite=suite,
        env=env,
        region=region,
        file=file,
        test=test,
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
            if path.is_file() and path.stat().st_size <= junit.MAX_BYTES:
                by_content[files.sha256(path)].append(files.shown(path))
        except OSError:
            continue  # Reading it has reported that already.
    for names in by_content.values():
        if len(names) > 1:
            yield Problem(f"These files are copies of one report, so another is missing: {listed(names)}.")
