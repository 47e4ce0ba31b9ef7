"""The process that runs a suite's own command in place of pytest.

It copies the JUnit that the command writes into the launch's journal. Retries, inventories, the progress
display and the report then treat the suite like any other.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

from pytest_relgate._process import locks
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._process.unpatched import now, random_id
from pytest_relgate._protocol import events
from pytest_relgate._protocol.events import Phase, PhaseResult
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.shard_config import ShardConfig
from relgate.evidence import external_junit
from relgate.evidence.junit import WORST_LAST
from relgate.verdict.model import Outcome, Result

_ATTEMPTS = {
    Outcome.PASSED: [PhaseResult.PASSED],
    Outcome.FLAKY: [PhaseResult.FAILED, PhaseResult.PASSED],
    Outcome.FAILED: [PhaseResult.FAILED],
    Outcome.SKIPPED: [PhaseResult.SKIPPED],
    Outcome.MISSING: [],
}


def _main(settings: Path, command: list[str]) -> None:
    config = ShardConfig.load(settings)
    locks.exit_with_driver(config.driver_lock)
    context = WorkerContext(config, "command", config.spec_of("", config.first_region))
    context.export(str(settings))  # The jobs that the command starts from Python are then tracked.
    journal, report = context.journal, settings.with_name("command.xml")
    journal.write(events.EnvironmentInfo("", {}, [], os.environ.get("AWS_ENDPOINT_URL", "")))
    words = [
        word.replace("{junit}", str(report)).replace("{region}", config.first_region) for word in command
    ]
    # On Ctrl-C the command has time to clean up, as pytest has.
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.call(words)
    except OSError as error:
        sys.exit(
            f'error: "{command[0]}" cannot be run: {error.strerror}. Check the suite\'s command in gate.toml.'
        )
    results, problems = external_junit.read([str(report)])
    for problem in problems:
        if not problem.failure:
            sys.exit(f"error: {problem.reason}")
        journal.write(events.CollectionProblem(config.suite, False, problem.reason))
    # Of the cases that share a name the worst counts, so that no pass can look like a retry.
    results.sort(key=lambda result: WORST_LAST.index(result.outcome))
    for result in {result.test: result for result in results}.values():
        journal.write(events.CollectedTest(result.test, [], []))
        if config.planned.get(result.test, True) or result.outcome is Outcome.FAILED:
            _record_attempts(journal, result, config.first_region)
    if status and not any(result.outcome is Outcome.FAILED for result in results):
        journal.write(events.SessionFailed(f"the command ended with status {status}"))
    journal.write(events.SessionFinished(0))


def _record_attempts(journal: Journal, result: Result, region: str) -> None:
    texts = result.detail.message, result.detail.text, result.detail.output
    for phase_result in _ATTEMPTS[result.outcome]:
        attempt, ended = random_id(), now()
        journal.write(events.AttemptStarted(attempt, result.test, region, at=ended - result.seconds))
        journal.write(events.PhaseFinished(attempt, Phase.CALL, phase_result, *texts))
        journal.write(events.AttemptEnded(attempt, ended))


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2:])
