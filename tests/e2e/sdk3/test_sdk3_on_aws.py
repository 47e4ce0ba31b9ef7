"""Tests SDK 3 with `--backend aws`, against `relgate serve`."""

import shutil

from sdk3_project import create

from harness import ROOT, Repo
from packages import wheel
from server import Server


def test_capacity_trouble_is_retried_and_a_stop_from_outside_is_not_a_pass(repo, serve):
    tests = """
        from sagemaker.train.configs import Compute
        from training import train, tuner

        def test_job():
            train(compute=Compute(instance_type="ml.m5.large"))

        def test_tuning():
            tuner("print('score: 1')").tune()

        def test_never_any_capacity():
            train(compute=Compute(instance_type="ml.p3.2xlarge"))

        def test_stopped():
            train(compute=Compute(instance_type="ml.m5.xlarge"))
        """
    create(repo, tests, more="[aws]\ninfra_retries = 0")
    faults = ["no-capacity,type=ml.p3.2xlarge", "stopped-from-outside,type=ml.m5.xlarge"]
    server = serve(
        *faults, *(f"no-capacity,region=us-west-2,type={name}" for name in ("ml.m5.large", "ml.c5.xlarge"))
    )
    run = repo.relgate("run", "--backend", "aws", "--workers", 1).expect("NO-GO", "stopped from outside")
    assert run.outcomes() == {
        "test_job": "passed",
        "test_tuning": "passed",
        "test_never_any_capacity": "infra",
        "test_stopped": "failed",
    }
    assert [result["region"] for name in ("_job", "_tuning") for result in run.results(name)] == [
        "us-east-1"
    ] * 2
    job = server.client().describe_training_job(TrainingJobName=run.results("_stopped")[0]["jobs"][0]["name"])
    tags = server.client().list_tags(ResourceArn=job["TrainingJobArn"])["Tags"]
    assert {"Key": "relgate:run", "Value": run.verdict["run_id"]} in tags


def test_the_evidence_shows_which_copy_of_the_wheel_a_job_has_imported(repo, serve):
    tests = """
        from sagemaker.train.configs import SourceCode
        from training import folder, train

        def send(wheel, **files):
            files |= {wheel.name: wheel.read_bytes(), "r.txt": f"./{wheel.name}"}
            source = folder("import tool", **files)
            train(source_code=SourceCode(source_dir=source, entry_script="train.py", requirements="r.txt"))

        def test_wheel(candidate_wheel):
            send(candidate_wheel)

        def test_source(candidate_wheel):
            send(candidate_wheel, **{"tool.py": ""})
        """
    wheel(repo.root / "dist", "tool")
    create(repo, tests, more='[candidate]\nwheels = ["dist/*.whl"]')
    serve()
    run = repo.relgate("run", "--backend", "aws", "--workers", 1)
    run.expect("INCOMPLETE", "was shadowed", "imported tool from /opt/ml/input/data/code/tool.py")
    assert [use["jobs"] for use in run.verdict["exercised"]] == [1]


def test_torchrun_trains_on_two_hosts(repo, tmp_path):
    """The server has this repository's PyTorch runtime, since the one for Python 3.12 takes 5 GiB."""
    tests = """
        from pathlib import Path
        import pytest
        from sagemaker.train.configs import SourceCode
        from sagemaker.train.distributed import Torchrun
        from training import folder, train
        from pytest_relgate.artifacts import model_of

        START = "import torch, torch.distributed as group; group.init_process_group('gloo'); "
        START += "x = torch.ones(1); "

        def test_all_reduce():
            [sent] = Path("wheels").iterdir()
            files = {sent.name: sent.read_bytes(), "r.txt": f"./{sent.name}"}
            source = folder(START + "import tool; group.all_reduce(x); save(x.item())", **files)
            code = SourceCode(source_dir=source, entry_script="train.py", requirements="r.txt")
            model = model_of(train(source_code=code, hosts=2, distributed=Torchrun()))
            assert [model.text(host) for host in model.names] == ["2.0", "2.0"]

        def test_one_rank_raises():
            train(START + "assert group.get_rank() == 0, 'Rank 1 has a defect.'; group.all_reduce(x)",
                  hosts=2, distributed=Torchrun())
        """
    account = Repo(tmp_path / "account")
    shutil.copytree(ROOT / "envs/pytorch-py39", account.root / "envs/torch")
    account.write(
        "gate.toml", '[envs.torch]\npython = "3.9"\n[suites.any]\nenvs = ["torch"]\nregions = "none"'
    )
    wheel(repo.root / "wheels", "tool")
    create(repo, tests)
    server = Server(account)
    try:
        repo.variables = account.variables
        run = repo.relgate("run", "--backend", "aws", "--workers", 1)
    finally:
        server.stop()
    run.expect("NO-GO", "The script failed: AssertionError: Rank 1 has a defect.")
    assert run.outcomes() == {"test_all_reduce": "passed", "test_one_rank_raises": "failed"}
