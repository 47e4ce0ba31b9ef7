"""Comparing a run with an earlier GO, through the real command line."""

import hashlib
import json
import shlex
import shutil

import pytest

from harness import Repo
from workflow import Workflow

RULE = '[[metrics]]\nname = "accuracy"\nbetter = "higher"\ntolerance = 0.01\n'
RECORDS = """
import os, pytest

@pytest.fixture(scope="module")
def trained(record_metric):
    record_metric("accuracy", float(os.environ.get("ACCURACY", 0.95)))

def test_a(trained): pass
def test_b(trained, record_metric): record_metric("size", 3)
def test_c(): assert not os.environ.get("BREAK")
"""
TRAINS = """
import os, jobs

SCRIPT = '''
buffer = b"x" * (%s * 400_000_000)
import time
while time.process_time() < %s * 3:
    pass
print("accuracy: 0.5")
print("accuracy:", "%s")
'''

def test_train():
    request = jobs.request(SCRIPT % tuple(os.environ.get("SCRIPT", "1 1 0.95").split()))
    request["AlgorithmSpecification"]["MetricDefinitions"] = [{"Name": "accuracy", "Regex": "accuracy: (.*)"}]
    jobs.boto3.client("sagemaker").create_training_job(**request)
    assert jobs.wait(request["TrainingJobName"])["TrainingJobStatus"] == "Completed"
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("released")).create(RECORDS, more=RULE).commit()
    repo.relgate("run").expect("GO", "Nothing was compared")
    return repo


@pytest.fixture
def project(released, tmp_path):
    return released.copy(tmp_path / "copy")


def regressed(run):
    return sorted(found["name"] for found in run.verdict["metrics"] if found["status"] != "within")


@pytest.mark.parametrize("hosts", ["namespaces", "processes"])
def test_real_jobs_that_pass_but_are_worse_are_no_go(repo, hosts):
    rules = [
        f'[[metrics]]\nname = "{name}"\nbetter = "lower"\ntolerance = "50%"\n'
        for name in ("cpu_seconds", "peak_memory_mb")
    ]
    repo.create(TRAINS, regions="any", more="".join([RULE, *rules])).variables["RELGATE_HOSTS"] = hosts
    [result] = repo.relgate("run").expect("GO").verdict["results"]
    metrics, baseline = result["detail"]["metrics"], repo.latest.resolve()
    assert metrics["accuracy"] == 0.95
    assert 400 < metrics["peak_memory_mb"] < 500
    assert min(metrics["cpu_seconds"], metrics["job_seconds"]) >= 3

    repo.variables["SCRIPT"] = "2 3 0.90"
    run = repo.relgate("run", "--baseline", baseline).expect(
        "NO-GO", "accuracy has regressed to 0.9, from 0.95"
    )
    assert (run.outcomes(), regressed(run)) == (
        {"test_train": "passed"},
        ["accuracy", "cpu_seconds", "peak_memory_mb"],
    )

    repo.variables["SCRIPT"] = "0 0 nan"
    assert regressed(repo.relgate("run", "--baseline", baseline).expect("NO-GO", "not finite")) == [
        "accuracy"
    ]


def test_a_regression_is_in_every_report_and_can_be_repeated_and_waived(project):
    baseline = project.latest.resolve()
    project.variables["ACCURACY"] = "0.9"
    run = project.relgate("run", "--baseline", "reports/latest").expect(
        "NO-GO", "test_a, test_b (demo, py39)"
    )
    folder = project.latest.resolve()
    for name in ("junit.xml", "summary.md", "index.html"):
        assert "accuracy has regressed to 0.9, from 0.95" in (folder / name).read_text()
    assert '<property name="metric.size" value="3.0"' in (folder / "junit.xml").read_text()
    predicate = json.loads((folder / "attestation.json").read_text())["predicate"]
    named = predicate["configuration"][1]
    assert (predicate["result"], named["annotations"]["run"]) == ("FAILED", baseline.name)
    assert named["digest"]["sha256"] == hashlib.sha256((baseline / "verdict.json").read_bytes()).hexdigest()

    project.nox(*shlex.split(run.verdict["next_command"])[1:]).expect("NO-GO", "from 0.95")

    shutil.rmtree(baseline)
    project.write(
        "waivers.toml",
        '[[waivers]]\ntest = "test_*"\nowner = "ml"\nreason = "Smaller."\nexpires = 2099-01-01',
    )
    project.relgate("verdict", folder, folder=folder).expect("GO", "with 2 waived")
    assert "with 2 waived" in project.relgate("verify", folder, "--backend", "local").output


def test_metrics_and_the_baseline_survive_resuming(project, tmp_path):
    baseline = project.latest.resolve()
    project.variables["ACCURACY"] = "0.9"
    project.relgate("run", "--resume", "--baseline", "reports/latest").refused("planned with no baseline")
    project.relgate("run", "--baseline", "reports/latest", "-k", "test_a").expect("NO-GO")
    project.relgate("run", "--resume", "--baseline", "").refused(f"planned with the baseline {baseline.name}")
    del project.variables["ACCURACY"]
    run = project.relgate("run", "--resume", "--baseline", "reports/latest").expect("NO-GO", "test_a (demo")
    assert [found["status"] for found in run.verdict["metrics"]] == ["regressed", "within"]


def test_gate_toml_can_name_a_baseline_that_is_only_two_files(project):
    (project.root / "baselines/local").mkdir(parents=True)
    for name in ("plan.json", "verdict.json"):
        shutil.copy(project.latest / name, project.root / "baselines/local")
    project.write(
        "gate.toml", 'baseline = "baselines/{backend}"\n' + (project.root / "gate.toml").read_text()
    )
    project.relgate("run").expect("GO", "2 metrics are within tolerance")
    project.relgate("run", "--resume", "--baseline", "baselines/{backend}").expect("GO")
    assert "Baseline: run" in project.relgate("plan").output
    assert "Baseline: run" not in project.relgate("plan", "--baseline", "").output
    history = json.loads(project.relgate("history", "--json").output)
    assert [trend["values"] for trend in history["metrics"]] == [[0.95, 0.95], [0.95, 0.95], [3, 3]]


def test_a_baseline_that_cannot_serve_is_refused_before_anything_runs(project):
    go = project.latest.resolve()
    project.relgate("run", "demo", "-k", "test_c").expect("PASS")
    partial = project.latest.resolve()
    project.variables["BREAK"] = "1"
    project.relgate("run").expect("NO-GO")
    runs = set((project.root / "reports").iterdir())

    def run(*options):
        return project.relgate("run", "--baseline", *options)

    run("reports/latest").refused("Its decision is NO-GO and not GO")
    run(partial).refused("Its decision is PASS")
    run(go, "--backend", "aws").refused("Its backend is local, and this run's is aws.")
    run("nowhere").refused("nowhere cannot be the baseline. There is no such folder.")
    run("reports").refused("holds several runs")
    run("suites").refused("holds no plan.json")
    shutil.copy(go / "verdict.json", partial)
    run(partial).refused("its verdict of another")
    (go / "verdict.json").write_text("{")
    run(go).refused("verdict.json cannot be read", "relgate verdict reports/")
    assert set((project.root / "reports").iterdir()) == runs


def test_the_workflow_keeps_the_baseline_of_a_tag_and_the_next_run_fetches_it(project, tmp_path):
    project.relgate("init", "--workflow")
    first = Workflow(project.commit(), tmp_path / "first", github_ref_type="tag").run()
    kept = first.artifacts / "baseline.local"
    assert sorted(path.name for path in kept.iterdir()) == ["plan.json", "verdict.json"]

    project.variables["ACCURACY"] = "0.9"
    second = Workflow(project, tmp_path / "second", github_ref_type="tag").keep(kept, 1)
    other = tmp_path / "other/baseline.local"
    second.keep(other, 2, expired=True).keep(other, 3, from_fork=True).run()
    [path] = second.clones["verdict"].root.glob("reports/*/verdict.json")
    verdict = json.loads(path.read_text())
    assert (verdict["decision"], second.failed) == ("NO-GO", ["demo.py39", "verdict"]), second.output
    assert "accuracy has regressed to 0.9, from 0.95" in verdict["reasons"][0]
    assert not (second.artifacts / "baseline.local").exists()
