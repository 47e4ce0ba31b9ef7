"""Runs a generated suite under plain pytest, and records what pytest did."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from differential import steps
from differential.steps import Step
from differential.suite_generator import FOLDER


@dataclass(frozen=True, kw_only=True)
class PytestResult:
    """The result of one test in one run of plain pytest."""

    id: str  # The node id, with " #2" for the second test that has it.
    label: str  # Its name in the suite's log.
    group: str
    cls: str
    scopes: list[str]  # The scopes of the fixtures that it uses.
    reported: list[str]  # The outcome of each phase and subtest.
    xfail_hid_an_error: bool  # Whether an xfail marker hid an error in its set-up or teardown.
    wider_teardown_errors: int  # How many teardown errors of wider fixtures pytest reported on it.

    @property
    def module(self) -> str:
        return self.id.partition("::")[0]

    @property
    def function(self) -> str:
        return self.id.partition("[")[0]

    @property
    def outcome(self) -> str:
        if "failed" in self.reported or self.xfail_hid_an_error:
            return "failed"
        return "skipped" if "skipped" in self.reported else "passed"


@dataclass(frozen=True, kw_only=True)
class Round:
    """One run of plain pytest."""

    tests: list[PytestResult]
    steps: list[Step]
    status: int

    @property
    def wider_teardown_errors(self) -> int:
        """Count the errors in the suite's log, because pytest 7 reports only the first of a teardown."""
        return len(steps.of_kind(self.steps, "wider teardown error"))

    @property
    def session_failed(self) -> bool:
        """Return whether the session failed for a reason other than a failed test."""
        explained = 1 if any("failed" in test.reported for test in self.tests) else 0
        return self.status != explained or bool(steps.of_kind(self.steps, "session failure"))


class Oracle:
    """Runs plain pytest on a project repeatedly. A flaky test fails only the first time that it runs."""

    def __init__(self, python: Path, project: Path, folder: Path) -> None:
        self._python = python
        self._project = project
        self._folder = folder
        self._runs = 0
        (folder / "0").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("oracle_plugin.py"), folder)

    def run(self, selected: list[str] | None = None) -> Round:
        self._runs += 1
        return self._run(str(self._runs), selected, {})

    def repeat_without_wider_teardown_errors(self, last: Round) -> Round:
        """Repeat the last run with no wider fixture's teardown failing, to get each test's outcome."""
        selected = [test.id for test in last.tests]
        return self._run(f"{self._runs}-muted", selected, {"DIFFERENTIAL_MUTE_WIDER_TEARDOWN_ERRORS": "1"})

    def _run(self, name: str, selected: list[str] | None, variables: dict[str, str]) -> Round:
        state = self._folder / name
        shutil.copytree(self._folder / str(self._runs - 1), state, ignore=shutil.ignore_patterns("log"))
        record, output = self._folder / f"{name}.json", self._folder / f"{name}.txt"
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(self._folder),
            steps.STATE_VARIABLE: str(state),
            "DIFFERENTIAL_RECORD": str(record),
            "DIFFERENTIAL_SELECTED": json.dumps(selected),
        }
        plugins = ["-p", "oracle_plugin", "-p", "no:xdist", "-p", "no:cacheprovider"]
        with output.open("wb") as file:
            status = subprocess.call(
                [self._python, "-m", "pytest", *plugins, "-v", "--tb=short", FOLDER],
                cwd=self._project,
                env=environment | variables,
                stdout=file,
                stderr=subprocess.STDOUT,
                timeout=300,
            )
        tests = (
            [PytestResult(**fields) for fields in json.loads(record.read_text())] if record.exists() else []
        )
        if not tests or not all(test.reported for test in tests):
            raise RuntimeError(f"Plain pytest did not run the whole suite. See {output}.")
        return Round(tests=tests, steps=steps.read(state), status=status)
