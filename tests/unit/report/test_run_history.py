"""relgate history, on verdicts that are made by hand."""

import json
import shutil

import pytest
from msgspec.structs import replace

from relgate import cli
from relgate.candidate import Candidate
from relgate.report import exports
from unit.report.sample_verdicts import MARKUP, result, verdict


@pytest.fixture
def store(tmp_path):
    """Return a function that stores the next run."""

    def add(*results, source="same", **fields):
        run_id = f"20270101-0000{len(list(tmp_path.iterdir())):02}-abc123"
        judged = verdict(*results, run_id=run_id, candidate=Candidate(source=source), **fields)
        exports.write_json(judged, tmp_path / run_id / "verdict.json")
        (tmp_path / run_id / "plan.json").touch()
        return tmp_path / run_id

    return add


@pytest.fixture
def history(tmp_path, capsys):
    def show(*options):
        assert cli.call(["history", str(tmp_path), *options]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in options else printed

    return show


def test_each_run_is_listed_once_and_a_damaged_one_is_named(store, history, tmp_path):
    first, _, damaged, killed = (store(result("test_a", outcome)) for outcome in ["passed", "failed"] * 2)
    (damaged / "verdict.json").write_text('{"new": ' + "[" * 100_000)
    (killed / "verdict.json").unlink()
    (tmp_path / "latest").symlink_to(killed.name)
    shutil.copytree(first, tmp_path / "last release")
    (tmp_path / "drill-1").mkdir()
    found = history("--json")
    assert [run["decision"] for run in found["runs"]] == ["GO", "NO-GO"]
    assert [
        folder.name in why for folder, why in zip((damaged, killed), found["unreadable"], strict=True)
    ] == [True] * 2
    assert history().startswith("2 runs: 1 GO, 1 NO-GO.")
    assert [run["decision"] for run in history("--json", "--last", "3")["runs"]] == ["NO-GO"]


def test_a_test_is_flaky_if_it_needs_a_retry_or_differs_on_one_candidate(store, history):
    store(result("test_retried", "flaky"), result("test_differs", "failed"), result("test_fixed"))
    store(result("test_retried", "flaky"), result("test_differs"), result("test_fixed"))
    store(result("test_fixed", "failed"), source="broken")
    flakiest = [
        (test["test"].split("::")[1], test["flaky"], test["results"])
        for test in history("--json")["flakiest"]
    ]
    assert flakiest == [("test_retried", 2, 2), ("test_differs", 1, 2)]


def test_the_slowest_tests_do_not_count_their_waiting(store, history):
    waits = result("test_waits")
    waits.detail.tries[0] = replace(waits.detail.tries[0], seconds=100, waited=99)
    store(waits, result("test_slow"))
    assert [test["median_seconds"] for test in history("--json")["slowest"]] == [10, 1]


def test_a_metric_has_its_spread_and_its_change(store, history):
    for value in (1.0, 1.0, None, 3.0, 3.0):
        store(result("test_a", metrics={"loss": value}))
    [trend] = history("--json")["metrics"]
    assert [trend[name] for name in ("median", "minimum", "maximum", "change")] == [2, 1, 3, 2]
    assert trend["deviation"] == pytest.approx((4 / 3) ** 0.5)
    assert "loss 5 3 2 1 to 3 57.7% +100.0% ▁▁?██ test_a" in " ".join(history().split())


def test_backends_are_kept_apart_and_so_are_the_times_of_different_machines(store, history):
    for machine, backend in (("EPYC", "local"), ("Xeon", "local"), ("EPYC", "aws")):
        store(result("test_a", metrics={"loss": 1.0, "cpu_seconds": 1.0}, machine=machine), backend=backend)
    assert [
        (trend["backend"], trend["machine"], len(trend["values"])) for trend in history("--json")["metrics"]
    ] == [
        ("aws stand-in", "EPYC", 1),
        ("aws stand-in", "", 1),
        ("local", "EPYC", 1),
        ("local", "Xeon", 1),
        ("local", "", 2),
    ]


def test_names_stay_text_and_extreme_values_do_no_harm(store, history):
    for value in (1e308, -1e308, 0.0):
        store(result(f"test_a[{MARKUP}]", metrics={MARKUP: value}))
    assert "\x1b" not in history() and "##[" not in history()
    assert history("--json")["metrics"][0]["name"] == MARKUP


def test_a_project_without_runs_is_told_how_to_start_one(history):
    assert "nox -s release" in history()
    assert history("--json")["runs"] == []
