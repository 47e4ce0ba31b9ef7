"""Applies the gate's rules for retries, waivers and skips to what plain pytest did."""

import random
from collections import defaultdict
from dataclasses import dataclass

from differential.oracle import Observed, Oracle, Round
from differential.suite_generator import Suite


@dataclass(frozen=True, kw_only=True)
class Expectation:
    """What the gate must say of each region, and the excuses that it is given."""

    first_round: Round
    outcomes: dict[str, str]  # by test id
    possible_carriers: set[str]  # tests that may be failed instead, for a wide teardown's error
    decisions: set[str]  # more than one only where pytest itself lost a wide teardown's error
    waived: list[str]  # test functions
    allowed_skips: list[str]


def expect(suite: Suite, oracle: Oracle) -> Expectation:
    """Run plain pytest once, and again for each retry, and then excuse some of what did not pass."""
    rounds, outcomes, unforgivable, possible_carriers = [], {}, set(), set()
    selected = None
    for retry in range(suite.retries + 1):
        real = own = oracle.run(selected)
        rounds.append(real)
        if real.wide_errors and (retry or suite.workers > 1):
            # Which test carries such an error depends on which tests share a process.
            own = oracle.repeat_without_wide_errors(real)
            possible_carriers.update(test.id for test in real.tests)
        elif real.wide_errors:
            unforgivable.update(test.id for test in real.tests if test.wide_errors)
            if real.wide_errors > sum(test.wide_errors for test in real.tests):
                # pytest lost one behind another error of the same test, but the gate may have seen it.
                possible_carriers.update(test.id for test in real.tests if test.outcome == "failed")
        for test in own.tests:
            if not retry:
                outcomes[test.id] = test.outcome
            elif outcomes[test.id] == "failed" and test.outcome == "passed" and test.id not in unforgivable:
                outcomes[test.id] = "flaky"
        failed = {test for test, outcome in outcomes.items() if outcome == "failed"} - unforgivable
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
            if test.function in waived and test.id not in unforgivable:
                outcomes[test.id] = "waived"
            else:
                blocking.add(outcomes[test.id])
    return Expectation(
        first_round=rounds[0],
        outcomes=outcomes,
        possible_carriers=possible_carriers,
        decisions=_decisions(rounds, set(outcomes.values()), blocking),
        waived=waived,
        allowed_skips=allowed_skips,
    )


def inseparable(tests: list[Observed]) -> dict[tuple[str, str], list[Observed]]:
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
        (kind, name): own
        for (kind, name), own in members.items()
        if kind in ("class", "group") or any(kind in test.scopes for test in own)
    }


def _with_earlier_members(failed: set[str], tests: list[Observed]) -> list[str]:
    units = [[test.id for test in own] for (kind, _), own in inseparable(tests).items() if kind != "package"]
    selected = set(failed)
    for test in reversed(tests):
        for unit in units:
            if test.id in selected and test.id in unit:
                selected.update(unit[: unit.index(test.id)])
    return sorted(selected)


def _choose_excuses(suite: Suite, tests: list[Observed]) -> tuple[list[str], list[str]]:
    """Choose among the functions that really fail or skip, so that many suites end close to a GO."""
    chance = random.Random(suite.seed)
    failing = sorted({test.function for test in tests if test.outcome == "failed"})
    skipping = sorted({test.function for test in tests if test.outcome == "skipped"})
    waived = [each for each in failing if chance.random() < suite.waived_share]
    waived += [each for each in skipping if each not in waived and chance.random() < suite.waived_share / 4]
    return waived, [each for each in skipping if chance.random() < suite.allowed_share]


def _decisions(rounds: list[Round], outcomes: set[str], blocking: set[str]) -> set[str]:
    if "failed" in blocking or any(test.wide_errors for each in rounds for test in each.tests):
        return {"NO-GO"}
    complete = not blocking and outcomes & {"passed", "flaky"}
    decision = "GO" if complete and not any(each.session_failed for each in rounds) else "INCOMPLETE"
    return {decision, "NO-GO"} if any(each.wide_errors for each in rounds) else {decision}
