"""Applies the gate's rules for retries, waivers and skips to what plain pytest did."""

import random
from collections import defaultdict
from dataclasses import dataclass

from differential.oracle import Oracle, PytestResult, Round
from differential.suite_generator import Suite


@dataclass(frozen=True, kw_only=True)
class Expectation:
    """The results that the gate must report in every region, and the waivers and allowed skips it gets."""

    first_round: Round
    outcomes: dict[str, str]  # By test id.
    may_be_blamed: set[str]  # Tests that may be reported as failed because a wider fixture's teardown failed.
    decisions: set[str]  # There are several only if pytest itself lost a wider fixture's teardown error.
    waived: list[str]  # Node ids of test functions, without parameters.
    allowed_skips: list[str]


def expect(suite: Suite, oracle: Oracle) -> Expectation:
    """Run plain pytest once and again for each retry. Then waive or allow some failures and skips."""
    rounds, outcomes, inexcusable, may_be_blamed = [], {}, set(), set()
    selected = None
    for retry in range(suite.retries + 1):
        real = isolated = oracle.run(selected)
        rounds.append(real)
        if real.wider_teardown_errors and (retry or suite.workers > 1):
            # Which test is blamed for such an error depends on which tests share a process.
            isolated = oracle.repeat_without_wider_teardown_errors(real)
            may_be_blamed.update(test.id for test in real.tests)
        elif real.wider_teardown_errors:
            inexcusable.update(test.id for test in real.tests if test.wider_teardown_errors)
            if real.wider_teardown_errors > sum(test.wider_teardown_errors for test in real.tests):
                # pytest reported only another error of the same test, but the gate may have seen both.
                may_be_blamed.update(test.id for test in real.tests if test.outcome == "failed")
        for test in isolated.tests:
            if not retry:
                outcomes[test.id] = test.outcome
            elif outcomes[test.id] == "failed" and test.outcome == "passed" and test.id not in inexcusable:
                outcomes[test.id] = "flaky"
        failed = {test for test, outcome in outcomes.items() if outcome == "failed"} - inexcusable
        if not failed:
            break
        selected = _with_earlier_members(failed, rounds[0].tests)

    tests = rounds[0].tests
    waived, allowed_skips = _choose_excuses(suite, tests)
    blocking = set()
    for test in tests:
        if outcomes[test.id] == "skipped" and test.function in allowed_skips:
            continue
        if outcomes[test.id] in ("failed", "skipped"):
            if test.function in waived and test.id not in inexcusable:
                outcomes[test.id] = "waived"
            else:
                blocking.add(outcomes[test.id])
    return Expectation(
        first_round=rounds[0],
        outcomes=outcomes,
        may_be_blamed=may_be_blamed,
        decisions=_decisions(rounds, set(outcomes.values()), blocking),
        waived=waived,
        allowed_skips=allowed_skips,
    )


def inseparable(tests: list[PytestResult]) -> dict[tuple[str, str], list[PytestResult]]:
    """Return the tests that must stay together and in order, by the kind and name of what they share."""
    members = defaultdict(list)
    for test in tests:
        members["module", test.module].append(test)
        members["package", test.module.rpartition("/")[0]].append(test)
        if test.cls:
            members["class", test.cls].append(test)
        if test.group:
            members["group", test.group].append(test)
    return {
        (kind, name): sharing
        for (kind, name), sharing in members.items()
        if kind in ("class", "group") or any(kind in test.scopes for test in sharing)
    }


def _with_earlier_members(failed: set[str], tests: list[PytestResult]) -> list[str]:
    units = [
        [test.id for test in sharing]
        for (kind, _), sharing in inseparable(tests).items()
        if kind != "package"
    ]
    selected = set(failed)
    for test in reversed(tests):
        for unit in units:
            if test.id in selected and test.id in unit:
                selected.update(unit[: unit.index(test.id)])
    return sorted(selected)


def _choose_excuses(suite: Suite, tests: list[PytestResult]) -> tuple[list[str], list[str]]:
    """Choose which failing or skipping functions to waive or allow, so that many suites get near a GO."""
    rng = random.Random(suite.seed)
    failing = sorted({test.function for test in tests if test.outcome == "failed"})
    skipping = sorted({test.function for test in tests if test.outcome == "skipped"})
    waived = [function for function in failing if rng.random() < suite.waived_share]
    waived += [
        function for function in skipping if function not in waived and rng.random() < suite.waived_share / 4
    ]
    return waived, [function for function in skipping if rng.random() < suite.allowed_share]


def _decisions(rounds: list[Round], outcomes: set[str], blocking: set[str]) -> set[str]:
    if "failed" in blocking or any(test.wider_teardown_errors for round_ in rounds for test in round_.tests):
        return {"NO-GO"}
    complete = not blocking and outcomes & {"passed", "flaky"}
    decision = "GO" if complete and not any(round_.session_failed for round_ in rounds) else "INCOMPLETE"
    return {decision, "NO-GO"} if any(round_.wider_teardown_errors for round_ in rounds) else {decision}
