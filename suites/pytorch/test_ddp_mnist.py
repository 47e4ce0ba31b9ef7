"""Test that two hosts under DistributedDataParallel train the same model that one process would."""

import numpy as np
import pytest
from suites.shared import reference

EPOCHS, BATCH_SIZE, LEARNING_RATE = 3, 25, 0.2
ACCURACY_FLOOR = 0.85


@pytest.fixture
def load_weights(run_in_runtime, workloads, tmp_path):
    """Return a function that loads an archive's .pth files in the runtime, giving their weights in order."""

    def load(model, *names):
        assert set(names) <= set(model.names)
        folder = model.extract(tmp_path / "model")
        run_in_runtime([str(workloads / "pth_to_npz.py"), str(folder)], timeout=120).succeeded()
        return [dict(np.load((folder / name).with_suffix(".npz"))) for name in names]

    return load


def joint_batches(reports, count):
    """Check that every epoch used each digit once, and return the rows of each step across all ranks."""
    rows = np.array([report["epochs"] for report in reports])
    assert rows.shape == (2, EPOCHS, count // (2 * BATCH_SIZE), BATCH_SIZE)
    joint = np.concatenate(rows, axis=-1)
    for epoch in joint:
        assert sorted(epoch.ravel()) == list(range(count)), "the shards overlap or leave digits out"
    assert len({epoch.tobytes() for epoch in joint}) == EPOCHS, "the epochs were not shuffled anew"
    return joint.reshape(-1, 2 * BATCH_SIZE)


@pytest.mark.processor("cpu")
@pytest.mark.model("mnist")
@pytest.mark.integration("ddp")
@pytest.mark.multinode(2)
@pytest.mark.skip_gpu
def test_mnist_cpu(
    local_estimator, fit, rank_reports, load_weights, dist_cpu_backend, mnist_dir, mnist, record_metric
):
    schedule = {"epochs": EPOCHS, "batch-size": BATCH_SIZE, "learning-rate": LEARNING_RATE}
    estimator = local_estimator("ddp_mnist.py", {"backend": dist_cpu_backend, **schedule}, hosts=2)
    model = fit(estimator, {"training": f"file://{mnist_dir}"})

    reports = rank_reports(model, backend=dist_cpu_backend, hosts=2, per_host=1)
    initial, first, second = load_weights(model, "initial_0.pth", "model_0.pth", "model_1.pth")
    np.testing.assert_equal(first, second, err_msg="the hosts ended with different weights")

    batches = map(mnist.train.take, joint_batches(reports, len(mnist.train.labels)))
    steps, expected = reference.train(initial, batches, LEARNING_RATE)
    reference.assert_close(first, expected, "the weights, against one process on the joint batches")
    mean_losses = np.mean([report["losses"] for report in reports], axis=0)
    assert mean_losses.tolist() == pytest.approx([step.loss for step in steps], rel=1e-3)

    accuracy = reference.accuracy(first, mnist.test)
    record_metric("accuracy", accuracy)
    record_metric("loss", mean_losses[-5:].mean())
    assert accuracy > ACCURACY_FLOOR
