"""Runs a suite under plain pytest and under the gate, and lists the ways in which they disagree."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from differential import gate_project, steps
from differential.expectation import Expectation, expect, inseparable
from differential.gate_project import Env, GateResult
from differential.oracle import Oracle
from differential.steps import Step
from differential.suite_generator import FIXTURE_PARAMETERS, Suite, generate

SESSION_TEARDOWN = "(session teardown)"
_EXIT_CODES = {"GO": 0, "NO-GO": 1, "INCOMPLETE": 3}
_ORDERED = ("setup", "call", "teardown")


class Disagreement(NamedTuple):
    category: str
    text: str

    def __str__(self):
        return f"{self.category}: {self.text}"


def compare_seed(seed: int, env: Env, folder: Path) -> list[Disagreement]:
    """Generate a suite and compare the two runs of it. The project and all logs are written to `folder`."""
    suite = generate(seed, subtests_fixture=env.has_subtests_fixture)
    repo = gate_project.create(folder / "project", suite, env)
    expected = expect(suite, Oracle(gate_project.installed_python(env), repo.root, folder / "pytest"))
    return disagreements(suite, expected, gate_project.run_gate(repo, suite, env, expected, folder / "gate"))


def disagreements(suite: Suite, expected: Expectation, gate: GateResult) -> list[Disagreement]:
    if not gate.run.verdict:
        last_line = gate.run.output.strip().rpartition("\n")[2]
        return [Disagreement("no verdict", f"the gate exited with {gate.run.code}: {last_line}")]
    check_steps = _order_on_one_worker if suite.workers == 1 else _order_on_several_workers
    return [
        *_decision(expected, gate),
        *_outcomes(suite, expected, gate),
        *check_steps(suite, expected, gate.steps),
    ]


def _decision(expected: Expectation, gate: GateResult) -> Iterator[Disagreement]:
    run = gate.run
    if run.decision not in expected.decisions:
        wanted = " or ".join(sorted(expected.decisions))
        category = f"false {run.decision}"
        yield Disagreement(category, f"it should be {wanted}. The gate says: {run.reasons[:300]}")
    if run.code != _EXIT_CODES.get(run.decision):
        yield Disagreement("exit code", f"the gate said {run.decision} and exited with {run.code}")


def _outcomes(suite: Suite, expected: Expectation, gate: GateResult) -> Iterator[Disagreement]:
    unseen = {(test, region) for test in expected.outcomes for region in suite.regions or [""]}
    blamed = []
    for result in gate.run.verdict["results"]:
        test, region, outcome = result["test"], result["region"], result["outcome"]
        name = f"{test} {region}".strip()
        if test == SESSION_TEARDOWN and outcome == "failed" and suite.workers > 1:
            blamed.append(name)
        elif (test, region) not in unseen:
            yield Disagreement("extra result", f"{name} is {outcome}, but pytest has no such test")
        elif outcome != expected.outcomes[test]:
            if outcome == "failed" and test in expected.may_be_blamed:
                blamed.append(name)
            else:
                yield Disagreement("outcome", f"{name} is {outcome}, and should be {expected.outcomes[test]}")
        unseen.discard((test, region))
    for test, region in sorted(unseen):
        yield Disagreement("absent result", f"{test} {region}".strip())
    raised = len(steps.of_kind(gate.steps, "wider teardown error"))
    if len(blamed) > raised:
        yield Disagreement(
            "outcome", f"{raised} teardown errors of wider fixtures cannot have failed all of {blamed}"
        )


def _may_retry(suite: Suite, expected: Expectation) -> bool:
    return suite.retries > 0 and any(test.outcome == "failed" for test in expected.first_round.tests)


def _order_on_one_worker(suite: Suite, expected: Expectation, log: list[Step]) -> Iterator[Disagreement]:
    """Check that each region takes pytest's steps once, followed only by retries in new processes."""
    once = [str(step) for step in steps.of_kind(expected.first_round.steps, *_ORDERED)]
    wanted = once * max(len(suite.regions), 1)
    taken = steps.of_kind(log, *_ORDERED)
    first_round = taken[: len(wanted)] if _may_retry(suite, expected) else taken
    for number, (pytest_step, step) in enumerate(zip_longest(wanted, first_round, fillvalue="nothing"), 1):
        if str(step) != pytest_step:
            yield Disagreement("order", f"step {number} is '{step}', and under pytest '{pytest_step}'")
            return
    regions = [step.region for step in first_round]
    in_turn = ([region for region in order for _ in once] for order in (suite.regions, suite.regions[::-1]))
    if suite.regions and regions not in in_turn:
        yield Disagreement("regions", "they did not run one after the other, each in its own process")
    if {step.process for step in first_round} & {step.process for step in taken[len(wanted) :]}:
        yield Disagreement("retry", "a retry ran in a process of the first round")


def _order_on_several_workers(suite: Suite, expected: Expectation, log: list[Step]) -> Iterator[Disagreement]:
    for region in suite.regions or [""]:
        region_steps = [step for step in log if not region or step.region == region]
        yield from _calls(expected, region_steps, may_retry=_may_retry(suite, expected))
        if not _may_retry(suite, expected):
            yield from _shared_set_ups(expected, region_steps)
    # pytest sets up a session fixture again whenever a parameter that it depends on changes.
    under_pytest = Counter(_set_ups(expected.first_round.steps, "session"))
    for process in {step.process for step in log}:
        process_steps = [step for step in log if step.process == process]
        for fixture, count in Counter(_set_ups(process_steps, "session")).items():
            if count > 1 and under_pytest[fixture] == 1 and not fixture.endswith(FIXTURE_PARAMETERS):
                yield Disagreement("set-ups", f"one worker set up {fixture} {count} times")


def _calls(expected: Expectation, log: list[Step], *, may_retry: bool) -> Iterator[Disagreement]:
    """Check that the gate makes pytest's calls, and keeps inseparable tests in one process and in order."""
    wanted = Counter(step.subject for step in steps.of_kind(expected.first_round.steps, "call"))
    calls = steps.of_kind(log, "call")
    made = Counter(step.subject for step in calls)
    if wanted - made:
        yield Disagreement("calls", f"the gate never called {sorted(wanted - made)}")
        return
    if made - wanted and not may_retry:
        yield Disagreement("calls", f"the gate also called {sorted(made - wanted)}")
    first_calls = {}
    for step in calls:
        first_calls.setdefault(step.subject, step)
    for (kind, name), members in inseparable(expected.first_round.tests).items():
        labels = [test.label for test in members if test.label in wanted]
        member_calls = [step for step in first_calls.values() if step.subject in labels]
        processes = {step.process for step in member_calls}
        if [step.subject for step in member_calls] != labels or len(processes) > 1:
            yield Disagreement("split", f"the {kind} {name} did not stay together and in order")


def _shared_set_ups(expected: Expectation, log: list[Step]) -> Iterator[Disagreement]:
    """Check that no class, module or package fixture is set up more often than under plain pytest."""
    scopes = ("class", "module", "package")
    under_pytest = Counter(_set_ups(expected.first_round.steps, *scopes))
    for fixture, count in Counter(_set_ups(log, *scopes)).items():
        if count > under_pytest[fixture]:
            text = f"{fixture} was set up {count} times, and under pytest {under_pytest[fixture]}"
            yield Disagreement("set-ups", text)


def _set_ups(log: list[Step], *scopes: str) -> list[str]:
    return [step.subject for step in steps.of_kind(log, "setup") if step.subject.startswith(scopes)]
