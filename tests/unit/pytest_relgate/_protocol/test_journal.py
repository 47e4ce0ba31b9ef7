"""Reading and writing journal.jsonl and settings.json."""

import dataclasses
import json

import pytest

from pytest_relgate._protocol import events
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import DamagedJournal, Journal
from pytest_relgate._protocol.shard_config import ImageUris, ShardConfig, WorkerSpec


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.jsonl"


def test_every_event_has_a_tag_of_its_own():
    assert set(events.EVENTS_BY_TAG.values()) == set(events.Event.__subclasses__())


def test_a_line_states_its_format_and_a_newer_one_is_refused(path):
    Journal(path).write(events.Note("attempt", "text"))
    assert json.loads(path.read_text()) == {
        "event": "note",
        "format": 2,
        "attempt": "attempt",
        "text": "text",
    }
    path.write_text(path.read_text().replace("2", "3"))
    with pytest.raises(DamagedJournal, match="Upgrade relgate"):
        Journal(path).read()


def test_a_line_that_a_killed_writer_left_unfinished_costs_no_other_event(path):
    path.write_text('{"event": "sess')
    history = History(Journal(path))
    assert history.refresh().finished is None
    history.journal.write(events.SessionFinished(0))
    assert history.refresh().finished == events.SessionFinished(0)


@pytest.mark.parametrize(
    ("outcome", "status", "unexplained"),
    [("failed", 1, 0), ("passed", 1, 1), ("failed", 3, 3), ("passed", 0, 0)],
)
def test_an_exit_status_of_format_1_loses_the_tests_own_failures(path, outcome, status, unexplained):
    lines = [
        {"record": "Phase", "attempt": "a", "when": "call", "outcome": outcome},
        {"record": "Finished", "exit_status": status, "cut_short": ""},
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert Journal(path).read()[-1].exit_status == unexplained


def test_a_stale_state_neither_revives_a_job_nor_forgets_who_stopped_it(path):
    journal, job = Journal(path), events.Job("a", "training", "job", "us-west-2", "InProgress")
    for changes in ({"stopped_by": "test"}, {"status": "Stopped"}, {}):
        journal.write(dataclasses.replace(job, **changes))
    [merged] = History(journal).refresh().jobs()
    assert (merged.status, merged.stopped_by) == ("Stopped", "test")


def test_settings_state_their_format_and_a_newer_one_is_refused(path):
    specs = [WorkerSpec("us-west-2", ImageUris("repo:tag", "repo@sha256:0")), WorkerSpec("us-east-1")]
    config = ShardConfig("run", "shard", "suite", "local", "journal", {}, worker_specs=specs)
    config.save(path)
    assert ShardConfig.load(path) == config
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    with pytest.raises(ValueError, match="Upgrade relgate"):
        ShardConfig.load(path)
