"""Projects whose tests write to an event log. All processes share it, and it is outside the candidate."""

import shutil

from harness import ROOT, Repo

# The module `events` of every project.
EVENTS = """
import os
from pathlib import Path

FOLDER = Path(os.environ["EVENTS_FOLDER"])

def log(*words):
    with (FOLDER / "log").open("a") as file:
        file.write(" ".join(map(str, words)) + "\\n")

def first_time(name):
    first = not (FOLDER / name).exists()
    (FOLDER / name).touch()
    return first
"""
FLAKE = """
import events
def test_shaky(): assert not events.first_time("shaky"), "bad luck"
"""


class Project(Repo):
    def __init__(self, folder):
        super().__init__(folder / "project")
        self._events = folder / "events"
        self._events.mkdir(parents=True)
        self.variables["EVENTS_FOLDER"] = str(self._events)

    def build(self, tests, files=None, *, env="py39", more="", listed=True, **settings):
        """Create the project as `create` does, but write `files` before the inventory is taken.

        The env `plugins` has the pytest plugins and mocking libraries that suites commonly use.
        """
        files = files or {}
        if env == "plugins":
            shutil.copytree(ROOT / "tests/envs/plugins", self.root / "envs/plugins")
            more += '\n[envs.plugins]\npython = "3.9"'
        for name, text in {"suites/demo/events.py": EVENTS, **files}.items():
            self.write(name, text)
        needs_pytest = "params=" in tests or any("/test_" in name for name in files)
        self.create(tests, env=env, more=more, listed=listed and not needs_pytest, **settings)
        return self.take_inventory() if listed and needs_pytest else self

    def waive(self, test):
        waiver = f'[[waivers]]\ntest = "{test}"\nowner = "us"\nreason = "known"\nexpires = 2999-01-01'
        self.write("waivers.toml", waiver)
        return self

    def signal(self, name):
        """Make the file of that name in `events.FOLDER`, for a test that waits for it."""
        (self._events / name).touch()

    def events(self):
        log = self._events / "log"
        return log.read_text().splitlines() if log.exists() else []

    def take_events(self):
        """Return the log, and start an empty one."""
        events = self.events()
        (self._events / "log").unlink(missing_ok=True)
        return events


def tries(result):
    return [attempt["outcome"] for attempt in result["detail"]["tries"]]


def jobs_of(run):
    """Return every job in the verdict, by name."""
    return {job["name"]: job for result in run.verdict["results"] for job in result["jobs"]}


def expect_outcome(run, test, outcome, cause=""):
    """Assert that the test has exactly one result, with this outcome and cause, and return it."""
    results = run.results(test)
    assert [result["outcome"] for result in results] == [outcome], run.output
    assert cause in results[0]["detail"].get("message", "")
    return results[0]
