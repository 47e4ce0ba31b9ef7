"""A run's folder: finding it, recording launches in it, and judging it from its files alone."""

import shutil

import pytest

from pytest_relgate._process.locks import Held
from pytest_relgate._protocol.history import History
from relgate import files
from relgate.commands.verdict import judge_run
from relgate.errors import GateError, Undecidable
from relgate.evidence import run_folder
from relgate.verdict.decide import decide
from unit.builders import TODAY, a_job, a_launch, a_plan, a_try, node_id, outcomes_of
from unit.journals import ENVIRONMENT, FINISHED, a_config, ran, started

PLAN = a_plan("test_a", "test_b")
GREEN = [*ran("test_a"), *ran("test_b"), FINISHED]
RED = [*ran("test_a"), *ran("test_b", "failed", "boom"), FINISHED]


@pytest.fixture
def reports(tmp_path):
    return tmp_path / "reports"


@pytest.fixture
def run_dir(reports):
    return run_folder.open_run(reports, PLAN)


def launch(run_dir, journal_events, *, number=1, killed=False, **config):
    """Leave what a driver leaves of one launch, and return its folder."""
    record = a_launch(PLAN, number)
    path = run_dir / run_folder.SHARDS / record.id
    folder = run_folder.LaunchFolder(path, record, a_config("test_a", "test_b", **config))
    folder.create()
    for event in (ENVIRONMENT, *journal_events):
        folder.journal.write(event)
    if not killed:
        folder.close(History(folder.journal))
    return path


def judge(run_dir, plan=PLAN):
    return decide(plan, run_folder.read_evidence(run_dir, plan), [], TODAY)


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize(("journal_events", "decision"), [(GREEN, "GO"), (RED, "NO-GO")])
def test_a_closed_launch_is_judged_from_its_report_alone(run_dir, journal_events, decision):
    path = launch(run_dir, journal_events)
    (path / run_folder.JOURNAL).unlink()
    (path / run_folder.SETTINGS).unlink()
    assert judge(run_dir).decision == decision


@pytest.mark.parametrize("killed", [False, True])
def test_judging_adds_its_verdict_and_leaves_the_evidence_as_it_was(run_dir, monkeypatch, killed):
    monkeypatch.chdir(run_dir)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    launch(run_dir, RED, killed=killed)
    before = contents(run_dir)
    assert judge_run(run_dir, out=None, waivers_file=None).decision == "NO-GO"
    verdict_files = ("verdict.json", "attestation.json", "index.html", "summary.md", "junit.xml")
    after = contents(run_dir)
    for name in verdict_files:
        del after[run_dir / name]
    assert after == before


def test_a_killed_launch_keeps_its_finished_tests_before_and_after_it_is_closed(run_dir):
    path = launch(run_dir, [*ran("test_a"), started("test_b")], killed=True)
    verdict = judge(run_dir)
    assert outcomes_of(verdict) == ["passed", "missing"]
    assert verdict.reasons == ["test_b has no result (demo, py39, us-west-2): the run was killed."]
    run_folder.close_killed_launches(run_dir, PLAN)
    assert (path / run_folder.REPORT).exists()
    assert judge(run_dir).reasons == verdict.reasons


def test_the_passes_of_a_killed_launch_do_not_count_once_the_source_has_changed(run_dir, tmp_path):
    (tmp_path / "train.py").write_text("print('first')")
    plan = a_plan("test_a", "test_b", files={"train.py": files.sha256(tmp_path / "train.py")[:32]})
    launch(run_dir, GREEN, killed=True, root=str(tmp_path))
    (tmp_path / "train.py").write_text("print('second')")
    [report] = run_folder.read_evidence(run_dir, plan).reports
    assert [tried.outcome for tried in report.tries] == ["missing", "missing"]
    assert report.tries[0].message.endswith("train.py was changed")


def test_a_launch_whose_driver_is_alive_is_not_taken_for_killed(run_dir, tmp_path):
    lock, held = str(tmp_path / "driver.lock"), Held()
    path = launch(run_dir, GREEN, killed=True, driver_lock=lock)
    held.take(lock)
    try:
        run_folder.close_killed_launches(run_dir, PLAN)
        assert not (path / run_folder.REPORT).exists()
        assert judge(run_dir).decision == "INCOMPLETE"
    finally:
        held.release()


def test_a_killed_launch_with_a_damaged_journal_counts_as_lost(run_dir):
    journal = launch(run_dir, GREEN, killed=True) / run_folder.JOURNAL
    journal.write_text(journal.read_text() + "not JSON\n")
    verdict = judge(run_dir)
    assert verdict.decision == "INCOMPLETE"
    assert "demo.py39.1 is lost" in verdict.reasons[-1]


def change_outcome(path):
    report = path / run_folder.REPORT
    report.write_text(report.read_text().replace('value="failed"', 'value="passed"'))


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (change_outcome, "was altered after it was written"),
        (lambda path: (path / run_folder.REPORT).unlink(), "junit.xml is missing"),
        (
            lambda path: shutil.copy(path.with_suffix(".2") / run_folder.REPORT, path),
            "is a copy of the report",
        ),
        (shutil.rmtree, "its folder is gone"),
    ],
    ids=["altered", "deleted", "overwritten", "whole folder deleted"],
)
def test_damage_to_a_report_with_a_failure_is_noticed_even_after_a_green_launch(run_dir, damage, why):
    red = launch(run_dir, RED)
    launch(run_dir, GREEN, number=2)
    damage(red)
    verdict = judge(run_dir)
    assert verdict.decision == "INCOMPLETE"
    assert why in verdict.reasons[0]


def test_a_later_launch_replaces_a_lost_one_that_held_no_failure(run_dir):
    shutil.rmtree(launch(run_dir, ran("test_a")))
    launch(run_dir, GREEN, number=2)
    assert judge(run_dir).decision == "GO"


@pytest.mark.parametrize(
    ("tried", "replaceable"),
    [
        (a_try("test_a", jobs=[a_job()]), True),
        (a_try("test_a", "missing"), True),
        (a_try("test_unplanned", "missing"), False),
        (a_try("test_a", "failed"), False),
        (a_try("test_a", "skipped"), False),
        (a_try("test_a", jobs=[a_job(status="InProgress")]), False),
    ],
)
def test_a_report_is_replaceable_if_losing_it_can_hide_nothing(tried, replaceable):
    assert run_folder.is_replaceable([tried], [node_id("test_a")]) is replaceable


def test_the_artifacts_of_ci_jobs_are_judged_together_where_they_lie(reports):
    launch(run_folder.open_run(reports / "first", PLAN), ran("test_a"))
    launch(run_folder.open_run(reports / "second", PLAN), [*ran("test_b"), FINISHED], number=2)
    assert run_folder.find_run(reports, reports) == (reports, PLAN)
    assert judge(reports).decision == "GO"


def test_the_run_that_was_opened_last_is_found_by_default(reports, run_dir):
    later = a_plan(run_id="run-2")
    run_folder.make_latest(run_folder.open_run(reports, later))
    assert run_folder.find_run(None, reports) == (reports / "run-2", later)
    assert run_folder.find_run(run_dir, reports) == (run_dir, PLAN)
    with pytest.raises(GateError, match=r"holds several runs \(run-1, run-2\)"):
        run_folder.find_run(reports, reports)


def test_before_the_first_run_the_message_says_how_to_start_one(reports):
    with pytest.raises(GateError, match="Start one with: nox -s release"):
        run_folder.find_run(None, reports)


def test_reports_without_their_plan_cannot_be_judged(reports, run_dir):
    launch(run_dir, GREEN)
    (run_dir / run_folder.PLAN).unlink()
    with pytest.raises(Undecidable, match="nothing says what was required"):
        run_folder.find_run(run_dir, reports)
