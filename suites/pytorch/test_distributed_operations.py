"""Test that torch.distributed works between the hosts of a job, and that the job fails when it does not."""

import re

import numpy as np
import pytest

from pytest_relgate.artifacts import model_of, output_of

pytestmark = [pytest.mark.integration("torch.distributed"), pytest.mark.model("N/A")]

SCRIPT = "distributed_operations.py"


def expected_results(rank, size):
    """Return what each operation should leave on `rank`, when the last of `size` ranks is the root."""
    numbers = np.array([[peer + 1, 10**peer, -(peer + 2)] for peer in range(size)], dtype=float)
    at_root = rank == size - 1
    reductions = {"SUM": np.sum, "PRODUCT": np.prod, "MIN": np.min, "MAX": np.max}
    return {
        "broadcast": numbers[-1].tolist(),
        "all_reduce": {
            name: pytest.approx(reduction(numbers, axis=0).tolist()) for name, reduction in reductions.items()
        },
        "reduce": numbers.sum(axis=0).tolist() if at_root else None,
        "all_gather": numbers.tolist(),
        "gather": numbers.tolist() if at_root else None,
        "scatter": (numbers[-1] * (rank + 2)).tolist(),
        "send_recv": numbers[rank - 1].tolist() if size > 1 else None,
    }


def assert_operations_worked(reports):
    for rank, report in enumerate(reports):
        assert report["results"] == expected_results(rank, len(reports)), f"on rank {rank}"
    # In local mode every host reads this machine's clock, so their times can be compared.
    last_entered = max(report["barrier"]["entered"] for report in reports)
    first_left = min(report["barrier"]["left"] for report in reports)
    assert last_entered <= first_left, "a rank left the barrier before all had reached it"


def assert_succeeded(model, output):
    assert "success" in model
    assert "data/success" in output
    assert "success" in output, "the toolkit's own mark"
    assert "failure" not in output


def failure_of(estimator):
    """Run a job that must fail, and return the toolkit's failure message."""
    with pytest.raises(RuntimeError, match="Failed to run"):
        estimator.fit()
    output = output_of(estimator)
    assert "success" not in output
    assert "success" not in model_of(estimator)
    return output.text("failure")


@pytest.mark.processor("cpu")
@pytest.mark.multinode(2)
@pytest.mark.skip_gpu
def test_dist_operations_path_cpu(local_estimator, fit, rank_reports, dist_cpu_backend):
    """Run two ranks on each host, so that data travels both within hosts and between them."""
    estimator = local_estimator(SCRIPT, {"backend": dist_cpu_backend, "ranks-per-host": 2}, hosts=2)
    model = fit(estimator)

    reports = rank_reports(model, backend=dist_cpu_backend, hosts=2, per_host=2)
    assert_operations_worked(reports)
    assert_succeeded(model, output_of(estimator))


@pytest.mark.processor("cpu")
@pytest.mark.multinode(2)
@pytest.mark.skip_gpu
def test_crashed_rank_fails_the_job(local_estimator, dist_cpu_backend):
    hyperparameters = {"backend": dist_cpu_backend, "ranks-per-host": 1, "crash-with": 23}
    assert "terminated with exit code 23" in failure_of(local_estimator(SCRIPT, hyperparameters, hosts=2))


@pytest.mark.processor("gpu")
@pytest.mark.needs_gpu
def test_dist_operations_path_gpu_nccl(local_estimator, fit, rank_reports):
    estimator = local_estimator(SCRIPT, {"backend": "nccl"}, hosts=1, instance_type="local_gpu")
    model = fit(estimator)

    gpus = model.json("rank_0.json")["world_size"]
    reports = rank_reports(model, backend="nccl", hosts=1, per_host=gpus)
    assert [report["device"] for report in reports] == [f"cuda:{index}" for index in range(gpus)]
    assert_operations_worked(reports)
    assert_succeeded(model, output_of(estimator))


@pytest.mark.processor("cpu")
@pytest.mark.multinode(2)
@pytest.mark.skip_gpu
def test_cpu_nccl(local_estimator):
    hyperparameters = {"backend": "nccl", "ranks-per-host": 1}
    no_gpu = {"CUDA_VISIBLE_DEVICES": "-1"}
    failure = failure_of(local_estimator(SCRIPT, hyperparameters, hosts=2, environment=no_gpu))

    # A CUDA build of PyTorch gives the first message, and a CPU build gives the second.
    assert re.search(r"RuntimeError: .*(NCCL is only supported with GPUs|have NCCL built in)", failure), (
        failure
    )
