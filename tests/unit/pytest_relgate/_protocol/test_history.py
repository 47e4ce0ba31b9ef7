"""The state of a shard, as its events add up."""

import dataclasses

import pytest

from pytest_relgate._protocol import events
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import Journal
from unit.builders import EAST, a_job
from unit.journals import ended, history_of, phase, started


def test_the_events_of_two_workers_go_each_to_its_attempt():
    history = history_of(
        started("test_a"),
        started("test_b", "2", worker="gw1"),
        events.Note("2", "second"),
        events.Note("1", "first"),
    )
    assert {name: attempt.notes for name, attempt in history.attempts.items()} == {
        "1": ["first"],
        "2": ["second"],
    }


@pytest.mark.parametrize("end", [ended(), events.AttemptCrashed("1", "it died")])
def test_after_an_attempt_events_are_recorded_under_the_name_of_the_worker(end):
    history = history_of(started("test_a"))
    assert history.worker("gw0").attempt_id == "1"
    history.add(end)
    assert history.worker("gw0").attempt_id == "gw0"


def test_after_an_abort_jobs_still_count_and_what_the_tests_say_does_not():
    history = history_of(
        started("test_a"), events.ShardAborted("Ctrl-C"), phase("call", "failed"), a_job(), ended()
    )
    attempt = history.attempts["1"]
    assert (attempt.phases, attempt.ended, history.jobs()) == ([], None, [a_job()])


@pytest.mark.parametrize(
    ("event", "field"),
    [
        (events.SessionCutShort, "cut_short"),
        (events.SessionFailed, "session_failure"),
        (events.ResultsInvalidated, "invalidated"),
    ],
)
def test_the_first_reason_is_kept(event, field):
    assert getattr(history_of(event("the cause"), event("its effect")), field) == "the cause"


def test_a_stale_state_neither_revives_a_job_nor_forgets_who_stopped_it(tmp_path):
    journal = Journal(tmp_path / "journal.jsonl")
    job = events.Job("a", "training", "job", "us-west-2", "InProgress")
    for changes in ({"stopped_by": "test"}, {"status": "Stopped"}, {}):
        journal.write(dataclasses.replace(job, **changes))
    [merged] = History(journal).refresh().jobs()
    assert (merged.status, merged.stopped_by) == ("Stopped", "test")


def test_a_request_that_is_sent_again_replaces_the_refused_one():
    again = a_job(status="Requested", created=200)
    assert history_of(a_job(status="Refused"), again).jobs() == [again]


def test_jobs_of_one_name_in_two_regions_are_two_jobs():
    assert history_of(a_job(), a_job(region=EAST)).jobs() == [a_job(), a_job(region=EAST)]


def test_a_wider_fixtures_job_counts_for_the_tests_that_use_it_in_its_latest_state():
    running, done = (a_job(fixture="model-1", status=status) for status in ("InProgress", "Completed"))
    history = history_of(
        *(started("test_a"), running, ended()),
        *(started("test_b", "2"), events.FixturesUsed("2", ["model-1"]), ended("2")),
        *(started("test_c", "3"), done),
    )
    assert [attempt.used_jobs() for attempt in history.attempts.values()] == [[done], [done], []]


def test_the_time_spent_waiting_includes_queued_jobs_and_a_wait_that_goes_on():
    waits = [events.Waiting("1", reason, at) for reason, at in (("quota", 100), ("", 103), ("quota", 110))]
    assert history_of(started("test_a"), *waits, a_job(queued=20)).attempts["1"].waited(115) == 3 + 5 + 20


def test_a_failure_while_a_wider_fixture_is_torn_down_is_that_fixtures():
    entered, left = (
        events.FixtureRunning("gw0", "model-1", True, 100),
        events.FixtureRunning("gw0", "", False, 104),
    )
    failure = phase("time limit", "failed")
    inside = history_of(started("test_a"), entered, failure, left).attempts["1"]
    after = history_of(started("test_a"), entered, left, failure).attempts["1"]
    assert (inside.fixture_teardown_failed, inside.fixture_teardown_seconds) == (True, 4)
    assert not after.fixture_teardown_failed


def test_a_request_to_check_jobs_stays_open_until_the_driver_answers():
    requests = [events.JobCheckRequested(check, "gw0") for check in ("first", "second")]
    assert list(history_of(*requests, events.JobCheckFinished("first")).open_checks) == ["second"]
