"""Runs a suite that is a command, and enters the JUnit that it writes into the shard's journal."""

import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

from pytest_relgate._process import locks
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._protocol import events
from pytest_relgate._protocol.journal import Journal
from pytest_relgate._protocol.shard_config import ShardConfig
from relgate.verdict import loose
from relgate.verdict.junit import WORST_LAST
from relgate.verdict.model import Outcome, Result

_AS_PHASES = {Outcome.PASSED: ["passed"], Outcome.FLAKY: ["failed", "passed"], Outcome.MISSING: []}


def command_line(settings: Path, command: list[str]) -> list[str]:
    return [sys.executable, "-P", "-m", "relgate.run.command", str(settings), *command]


def _main(path: Path, command: list[str]) -> None:
    settings = ShardConfig.load(path)
    locks.exit_with_driver(settings.driver_lock)
    region = next(iter(settings.regions))
    context = WorkerContext(settings, "command", settings.spec_of("", region))
    context.export(str(path))  # The jobs that the command starts from Python are then tracked.
    journal, report = context.journal, path.parent / "command.xml"
    journal.write(events.EnvironmentInfo("", {}, [], os.environ.get("AWS_ENDPOINT_URL", "")))
    words = [word.replace("{junit}", str(report)).replace("{region}", region) for word in command]
    # On Ctrl-C the command has its time to clean up, as pytest does.
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.run(words, timeout=settings.time_limit, check=False).returncode
    except subprocess.TimeoutExpired:
        message = f"Past its time limit of {settings.time_limit:g} s."
        journal.write(events.CollectionProblem(command[0], False, message))
        return
    except OSError as error:
        sys.exit(
            f'error: "{command[0]}" cannot be run: {error.strerror}. Check the suite\'s command in gate.toml.'
        )
    results = _enter(journal, report, settings, region)
    if status and not any(result.outcome is Outcome.FAILED for result in results):
        journal.write(events.SessionFailed(f"the command ended with status {status}"))
    journal.write(events.SessionFinished(0))


def _enter(journal: Journal, report: Path, settings: ShardConfig, region: str) -> list[Result]:
    results: list[Result] = []
    paths, problems = loose.find([str(report)])
    problems += [problem for each in paths for problem in loose.read(each, results)]
    for problem in problems:
        if not problem.failure:
            sys.exit(f"error: {problem.reason}")
        journal.write(events.CollectionProblem(settings.suite, False, problem.reason))
    # Of the cases that share a name the worst counts, so that no pass can look like its retry.
    worst = {
        result.test: result for result in sorted(results, key=lambda each: WORST_LAST.index(each.outcome))
    }
    for result in worst.values():
        journal.write(events.CollectedTest(result.test, [], []))
        if settings.planned.get(result.test, [region]) or result.outcome is Outcome.FAILED:
            for outcome in _AS_PHASES.get(result.outcome, [result.outcome.value]):
                _enter_try(journal, result, region, outcome)
    return results


def _enter_try(journal: Journal, result: Result, region: str, outcome: str) -> None:
    attempt, now, detail = uuid.uuid4().hex[:12], time.time(), result.detail
    journal.write(events.AttemptStarted(attempt, result.test, region, at=now - result.seconds))
    journal.write(
        events.PhaseFinished(
            attempt,
            events.Phase.CALL,
            events.PhaseResult(outcome),
            detail.message,
            detail.text,
            detail.output,
        )
    )
    journal.write(events.AttemptEnded(attempt, now))


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2:])
