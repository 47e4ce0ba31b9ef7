"""Test that TensorFlow jobs on one host and on two match NumPy, given the same initial weights."""

import numpy as np
import pytest
from sagemaker.inputs import TrainingInput
from sagemaker.utils import unique_name_from_base
from suites.shared import reference
from suites.shared.delivery import arrays, assert_delivered

from pytest_relgate.artifacts import model_of, open_prefix

pytestmark = pytest.mark.model("mnist")

EPOCHS, PS_STEPS = 2, 10
HOSTS = ["algo-1", "algo-2"]


def assert_equal_weights(model):
    first, second = (arrays(model, f"{host}-final.npz") for host in HOSTS)
    np.testing.assert_equal(first, second, err_msg="the hosts ended with different weights")


@pytest.mark.deploy_test
def test_mnist(make_estimator, channels, assert_trained):
    estimator = make_estimator("keras_mnist.py", {"epochs": EPOCHS})
    estimator.fit(channels, job_name=unique_name_from_base("relgate-tf-mnist"))

    assert_trained(model_of(estimator), hosts=HOSTS[:1], epochs=EPOCHS)


@pytest.mark.multinode(2)
@pytest.mark.integration("no parameter server")
def test_distributed_mnist_no_ps(make_estimator, channels, assert_trained):
    """Each host gets half of the digits, so its weights are right only if the hosts share gradients."""
    distribution = {"multi_worker_mirrored_strategy": {"enabled": True}}
    estimator = make_estimator("keras_mnist.py", {"epochs": EPOCHS}, hosts=2, distribution=distribution)
    sharded = TrainingInput(channels["training"], distribution="ShardedByS3Key")
    estimator.fit({**channels, "training": sharded}, job_name=unique_name_from_base("relgate-tf-mirrored"))

    model = model_of(estimator)
    assert_equal_weights(model)
    assert_trained(model, hosts=HOSTS, epochs=EPOCHS)


@pytest.mark.multinode(2)
@pytest.mark.integration("parameter server")
def test_distributed_mnist_ps(make_estimator, channels, replay, mnist, boto_session, note):
    distribution = {"parameter_server": {"enabled": True}}
    estimator = make_estimator("ps_mnist.py", {"steps": PS_STEPS}, hosts=2, distribution=distribution)
    estimator.fit(channels, job_name=unique_name_from_base("relgate-tf-ps"))

    assert (
        estimator.latest_training_job.describe()["HyperParameters"]["sagemaker_parameter_server_enabled"]
        == "true"
    )
    model = model_of(estimator)
    master, worker = (model.json(f"{host}.json") for host in HOSTS)
    note(f"tensorflow {master['tensorflow']}, cluster {master['config']['cluster']}")
    for report, role in ((master, "master"), (worker, "worker")):
        assert report["config"]["task"] == {"type": role, "index": 0}
        assert [address.partition(":")[0] for address in report["config"]["cluster"]["ps"]] == HOSTS
        tasks = {device.partition("/device:")[0] for device in report["placement"].values()}
        assert tasks == {"/job:ps/replica:0/task:0", "/job:ps/replica:0/task:1"}
    assert master["placement"] == worker["placement"]

    steps, expected = replay(arrays(model, "initial.npz"), [range(len(mnist.train.labels))], steps=PS_STEPS)
    for report, first in ((worker, 0), (master, 1)):
        expected_losses = {step: steps[step].loss for step in range(first, PS_STEPS, 2)}
        assert dict(report["steps"]) == pytest.approx(expected_losses, rel=1e-3)
    assert steps[-1].loss < steps[0].loss * 0.8
    assert_equal_weights(model)
    reference.assert_close(arrays(model, "algo-1-final.npz"), expected, "the weights on the servers")

    checkpoints, restored = open_prefix(estimator.model_dir, boto_session), model.json("restored.json")
    assert {"checkpoint", f"model.ckpt-{PS_STEPS}.index"} <= set(checkpoints.names)
    assert sorted(restored["files"]) == checkpoints.names
    assert_delivered(restored["files"], checkpoints)
    assert (restored["checkpoint"], restored["step"]) == (
        f"{estimator.model_dir}/model.ckpt-{PS_STEPS}",
        PS_STEPS,
    )
    reference.assert_close(arrays(model, "restored.npz"), expected, "the restored weights")
