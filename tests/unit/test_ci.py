"""The limits that GitHub sets, and the deadline of a run."""

import pytest

from relgate import ci
from relgate.config import GateConfig, SuiteConfig

HOUR = 3600


@pytest.mark.parametrize(
    ("deadline", "time_limit", "runner", "expected"),
    [
        (None, HOUR, "", 12 * HOUR),
        (None, 10 * HOUR, "", 30 * HOUR),
        (None, HOUR, "self-hosted", 12 * HOUR),
        (None, HOUR, "github-hosted", 5.5 * HOUR),
        (60, HOUR, "github-hosted", 60),
        (0, HOUR, "", 0),
        (0, HOUR, "github-hosted", 5.5 * HOUR),
    ],
)
def test_a_run_has_a_deadline_that_comes_before_githubs(monkeypatch, deadline, time_limit, runner, expected):
    monkeypatch.setenv("RUNNER_ENVIRONMENT", runner)
    gate = GateConfig(suites={"demo": SuiteConfig(time_limit=time_limit)}, deadline=deadline)
    assert ci.within_job_limit(gate.deadline_seconds) == expected
