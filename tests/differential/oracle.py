"""Runs a generated suite under plain pytest, and says what pytest did."""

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
class Observed:
    """One test in one run of plain pytest."""

    id: str  # the node id, with " #2" for the second test that has it
    label: str  # its name in the suite's log
    group: str
    cls: str
    scopes: list[str]  # of the fixtures that it uses
    reported: list[str]  # the outcome of each phase and subtest
    xfail_hid_an_error: bool  # in its set-up or teardown
    wide_errors: int  # the teardown errors of wider fixtures that pytest reported on it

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

    tests: list[Observed]
    steps: list[Step]
    status: int

    @property
    def wide_errors(self) -> int:
        """Count those that were raised. pytest 7 reports only the first error of a teardown."""
        return len(steps.of_kind(self.steps, "wide error"))

    @property
    def session_failed(self) -> bool:
        """Tell whether the session failed for a reason that is no test's failure."""
        explained = 1 if any("failed" in test.reported for test in self.tests) else 0
        return self.status != explained or bool(steps.of_kind(self.steps, "session failure"))


class Oracle:
    """Runs one project again and again. A flaky test fails only in the first run that reaches it."""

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

    def repeat_without_wide_errors(self, last: Round) -> Round:
        """Repeat the last run as if no wide teardown failed, which shows each test's own outcome."""
        selected = [test.id for test in last.tests]
        return self._run(f"{self._runs}-muted", selected, {"DIFFERENTIAL_MUTE_WIDE_ERRORS": "1"})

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
        tests = [Observed(**each) for each in json.loads(record.read_text())] if record.exists() else []
        if not tests or not all(test.reported for test in tests):
            raise RuntimeError(f"Plain pytest did not run the whole suite. See {output}.")
        return Round(tests=tests, steps=steps.read(state), status=status)
