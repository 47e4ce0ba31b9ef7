"""Reading and writing journal.jsonl and settings.json."""

import json

import pytest

from pytest_relgate._protocol import events
from pytest_relgate._protocol.history import History
from pytest_relgate._protocol.journal import DamagedJournal, Journal
from pytest_relgate._protocol.shard_config import ImageUris, ShardConfig, WorkerSpec
from unit.builders import a_job
from unit.journals import phase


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


def test_settings_state_their_format_and_a_newer_one_is_refused(path):
    specs = [WorkerSpec("us-west-2", ImageUris("repo:tag", "repo@sha256:0")), WorkerSpec("us-east-1")]
    config = ShardConfig("run", "shard", "suite", "local", "journal", {}, worker_specs=specs)
    config.save(path)
    assert ShardConfig.load(path) == config
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    with pytest.raises(ValueError, match="Upgrade relgate"):
        ShardConfig.load(path)


def test_events_read_back_as_they_were_written_and_each_only_once(path):
    writer, reader = Journal(path), Journal(path)
    assert reader.read() == []
    for event in (a_job(stopped_by=events.StopCause.TEST), phase("call", "failed", "two\nlines, café")):
        writer.write(event)
        assert reader.read() == [event]


def test_a_line_that_is_still_being_written_waits_for_the_next_read(path):
    journal = Journal(path)
    journal.write(events.Note("attempt", "text"))
    line = path.read_bytes()
    path.write_bytes(line[:20])
    assert journal.read() == []
    path.write_bytes(line)
    assert journal.read() == [events.Note("attempt", "text")]


@pytest.mark.parametrize(
    "line", ["not JSON", "[]", '{"event": "unknown", "format": 2}', '{"event": "note", "format": 2}']
)
def test_a_damaged_line_is_an_error_and_is_never_passed_over(path, line):
    path.write_text(line + "\n")
    with pytest.raises(DamagedJournal, match="has a damaged line"):
        Journal(path).read()


def test_credentials_never_reach_the_file(path, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a-made-up-token")
    Journal(path).write(
        phase("call", "failed", "a-made-up-token", text="a-made-up-token", output="a-made-up-token")
    )
    assert "a-made-up-token" not in path.read_text()
    assert path.read_text().count("[redacted]") == 3


def test_text_that_cannot_be_encoded_is_spelled_out(path):
    Journal(path).write(events.Note("attempt", "file \udcff"))
    assert Journal(path).read() == [events.Note("attempt", "file \\udcff")]


def test_what_a_test_patches_does_not_reach_the_journal(path, monkeypatch):
    with monkeypatch.context() as patches:
        for name in ("builtins.open", "os.open", "os.write", "json.dumps", "json.loads", "time.time"):
            patches.setattr(name, None)
        Journal(path).write(event := events.AttemptEnded("attempt"))
        read = Journal(path).read()
    assert read == [event]


def test_a_reader_can_ignore_a_kind_of_event_or_only_skim_for_one(path):
    note = events.Note("attempt", '{"event": "job"')
    ignoring, skimming = Journal(path, ignored=[events.Job]), Journal(path)
    Journal(path).write(note, events.JobCheckFinished("check"))
    assert not skimming.skim_for(events.Job)
    Journal(path).write(a_job(), note)
    assert [skimming.skim_for(events.Definition, events.Job) for _ in range(2)] == [True, False]
    assert [event.tag for event in ignoring.read()] == ["note", events.JobCheckFinished.tag, "note"]
