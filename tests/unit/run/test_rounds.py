"""Which tests each round of a shard runs, for given outcomes."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from pytest_relgate._protocol.shard_config import starts
from relgate.run.rounds import RetryPolicy, next_round
from relgate.run.sharding import Shard
from relgate.verdict.model import NOT_COLLECTED, Launch, Outcome, ShardReport, Try
from unit.builders import a_job

REGIONS = ["west", "east"]
TESTS = {"a": REGIONS, "b": REGIONS}
IN_ALL = Shard("s.e", "s", "e", REGIONS, required=TESTS, planned=TESTS, failover=False)
IN_ANY = replace(IN_ALL, failover=True)
IN_ONE = replace(
    IN_ALL, regions=["west"], required={"a": ["west"], "b": ["west"]}, planned={"a": ["west"], "b": ["west"]}
)
TRIES = {
    "pass": {"outcome": Outcome.PASSED},
    "fail": {"outcome": Outcome.FAILED},
    "fail, 2 retries": {"outcome": Outcome.FAILED, "retries": 2},
    "fail, no retry": {"outcome": Outcome.FAILED, "retries": 0},
    "teardown": {"outcome": Outcome.FAILED, "fixture_teardown": True},
    "busy": {"outcome": Outcome.INFRA, "transient": True},
    "denied": {"outcome": Outcome.INFRA},
    "quota in use": {"outcome": Outcome.INFRA, "left_busy_region": True},
    "unrun": {"outcome": Outcome.MISSING},
    "not collected": {"outcome": Outcome.MISSING, "message": NOT_COLLECTED},
    "over budget": {"outcome": Outcome.MISSING, "jobs": [a_job(status="Refused", stopped_by="budget")]},
}


def play(shard, outcomes, policy, session_failures=()):
    """Return the rounds, given each test's outcomes in turn and the rounds in which pytest itself fails."""
    left, done = {test: list(words) for test, words in outcomes.items()}, []
    while upcoming := next_round(shard, done, policy):
        assert len(done) < 100, "the rounds never end"
        tries = [
            Try(
                test=test,
                region=region,
                started=len(done),
                **TRIES[left[test].pop(0) if left.get(test) else "pass"],
            )
            for test, region in starts(upcoming.planned, failover=shard.failover)
        ]
        # A test waits in the last of its regions, and so cannot have left it.
        tries = [
            tried if upcoming.planned[tried.test][1:] else structs.replace(tried, left_busy_region=False)
            for tried in tries
        ]
        ended, failed = {tried.outcome for tried in tries}, len(done) in session_failures
        launch = Launch(
            id=str(len(done)),
            plan_hash="",
            plan={},
            suite="s",
            env="e",
            regions=upcoming.regions,
            whole_suite=upcoming.whole_suite and "missing" not in ended,
            failure_is_final=failed and upcoming.whole_suite and ended <= {"passed", "failed"},
            session_failure="status 1" if failed else "",
        )
        done.append((upcoming, ShardReport(launch, tries)))
    return [upcoming for upcoming, _ in done]


def names(shard, rounds):
    return [
        " ".join(map("@".join, starts(this_round.planned, failover=shard.failover))) for this_round in rounds
    ]


@pytest.mark.parametrize(
    ("shard", "outcomes", "later_rounds"),
    [
        (IN_ALL, ["pass", "pass"], []),
        (IN_ALL, ["pass", "fail"], ["a@east"]),
        (IN_ALL, ["pass", "fail", "fail"], ["a@east"]),
        (IN_ALL, ["teardown", "pass"], []),
        (IN_ALL, ["busy", "pass", "busy"], ["a@west"]),
        (IN_ALL, ["denied", "pass"], []),
        (IN_ALL, ["fail", "pass", "denied"], ["a@west"] * 2),
        (IN_ALL, ["busy", "pass", "fail", "busy"], ["a@west"] * 3),
        (IN_ANY, ["fail", "denied", "denied"], ["a@west", "a@east", "a@west"]),
        (IN_ANY, ["fail"], ["a@west"]),
        (IN_ANY, ["denied", "denied"], ["a@east"]),
        (IN_ANY, ["busy", "fail", "pass"], ["a@east", "a@east"]),
        (IN_ANY, ["busy", "denied", "busy", "denied"], ["a@east", "a@west"]),
        (IN_ANY, ["busy", "busy", "busy", "busy"], ["a@east", "a@west", "a@east"]),
        (IN_ANY, ["quota in use", "denied", "denied"], ["a@east", "a@west"]),
        (replace(IN_ANY, one_region=True), ["denied"], ["a@east"]),
    ],
)
def test_a_failure_is_retried_where_it_was_and_an_infrastructure_error_fails_over(
    shard, outcomes, later_rounds
):
    assert names(shard, play(shard, {"a": outcomes}, RetryPolicy(1, 1)))[1:] == later_rounds


@pytest.mark.parametrize("error", ["busy", "denied"])
@pytest.mark.parametrize(
    ("retries", "infra_retries", "failures", "rounds"),
    [(0, 2, 1, 1), (1, 0, 1, 2), (1, 2, 1, 4), (5, 0, 1, 6), (5, 2, 1, 8), (5, 2, 3, 8)],
)
def test_no_infrastructure_error_leaves_a_failed_test_with_unused_retries(
    error, retries, infra_retries, failures, rounds
):
    outcomes = {"a": ["fail"] * failures + [error] * 20}
    assert len(play(IN_ONE, outcomes, RetryPolicy(retries, infra_retries))) == rounds


@pytest.mark.parametrize(
    ("outcomes", "later_rounds"),
    [
        ({"a": ["fail"] * 3, "b": ["fail", "unrun", "unrun"]}, ["a@west b@west"] * 3),
        ({"a": ["busy", "denied"], "b": ["fail", "unrun"]}, ["a@west b@west", "b@west"]),
        ({"a": ["busy"] * 3, "b": ["fail", "unrun", "unrun"]}, ["a@west b@west", "b@west", "b@west"]),
        ({"b": ["fail"] + ["unrun"] * 9}, ["b@west"] * 4),
        ({"b": ["fail, 2 retries"] + ["unrun"] * 9}, ["b@west"] * 3),
        ({"b": ["fail", "not collected"]}, ["b@west"]),
        ({"b": ["fail", "over budget"]}, ["b@west"]),
    ],
)
def test_a_retry_that_its_round_did_not_reach_is_made_later(outcomes, later_rounds):
    assert names(IN_ONE, play(IN_ONE, outcomes, RetryPolicy(3, 1)))[1:] == later_rounds


def test_a_retry_that_was_not_reached_stays_in_the_region_of_its_failure():
    rounds = play(IN_ANY, {"a": ["fail"] + ["unrun"] * 9}, RetryPolicy(1, 2))
    assert names(IN_ANY, rounds)[1:] == ["a@west"] * 3


@pytest.mark.parametrize("never_reached", [["not collected"], ["fail", "not collected"]])
def test_a_test_that_is_never_reached_does_not_hold_up_a_failover(never_reached):
    shard = replace(IN_ANY, one_region=True)
    outcomes = {"a": never_reached + ["not collected"] * 200, "b": ["denied"]}
    assert names(shard, play(shard, outcomes, RetryPolicy(1, 1)))[-1] == "b@east"


def test_the_back_off_doubles_and_comes_only_after_every_region_was_tried():
    rounds = play(IN_ANY, {"a": ["busy"] * 9}, RetryPolicy(infra_retries=2, backoff=30))
    assert [this_round.backoff for this_round in rounds] == [0, 0, 30, 0, 60, 0]


def test_tests_that_a_failure_kept_from_running_join_its_retry():
    outcomes = {"a": ["fail"], "b": ["unrun"]}
    assert names(IN_ONE, play(IN_ONE, outcomes, RetryPolicy(retries=1)))[1:] == ["a@west b@west"]
    assert len(play(IN_ONE, outcomes, RetryPolicy())) == 1


@pytest.mark.parametrize(
    ("failing", "whole_suite"), [([], [True, False]), ([0, 1], [True, False]), ([1], [True, False, True])]
)
def test_only_a_failure_of_pytest_in_a_part_makes_the_whole_suite_run_again(failing, whole_suite):
    rounds = play(IN_ONE, {"a": ["fail"]}, RetryPolicy(retries=1), failing)
    assert [this_round.whole_suite for this_round in rounds] == whole_suite
    assert [this_round.check_coverage for this_round in rounds] == whole_suite


def test_a_resume_checks_coverage_if_no_round_has_measured_the_whole_suite():
    resumed = replace(IN_ONE, planned={"a": [], "b": ["west"]})
    rounds = play(resumed, {}, RetryPolicy(), [0])
    assert names(resumed, rounds) == ["b@west", "a@west b@west"]
    assert rounds[0].check_coverage


def test_the_whole_suite_runs_again_in_the_region_that_it_failed_over_to():
    rounds = play(IN_ANY, {"a": ["denied"]}, RetryPolicy(), [0, 1])
    assert names(IN_ANY, rounds) == ["a@west b@west", "a@east", "a@east b@east"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.sampled_from([IN_ALL, IN_ANY, replace(IN_ANY, one_region=True)]),
    st.fixed_dictionaries({test: st.lists(st.sampled_from(list(TRIES)), max_size=40) for test in TESTS}),
    st.sets(st.integers(0, 20)),
)
def test_the_rounds_come_to_an_end_and_repeat_the_suite_at_most_once_for_each_region(
    shard, outcomes, failing
):
    for_ever = {test: words + words[-1:] * 100 for test, words in outcomes.items()}
    rounds = play(shard, for_ever, RetryPolicy(2, 2), failing)
    assert sum(this_round.repeats_suite for this_round in rounds) <= len(REGIONS)


def test_a_tests_own_count_of_retries_replaces_the_suites():
    rounds = play(IN_ONE, {"a": ["fail, 2 retries"] * 9, "b": ["fail, no retry"] * 9}, RetryPolicy(retries=1))
    assert names(IN_ONE, rounds) == ["a@west b@west", "a@west", "a@west"]
