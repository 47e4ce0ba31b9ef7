"""Test that smdebug saves the values that a training job really computed, and reads them back.

The job reads its tensors back with smdebug. The test then repeats the training in NumPy, starting from
the first saved weights, and compares every saved value with its own result.
"""

from pathlib import Path

import numpy as np
import pytest
from sagemaker.debugger import CollectionConfig, DebuggerHookConfig
from sagemaker.inputs import TrainingInput
from sagemaker.instance_group import InstanceGroup
from sagemaker.pytorch import PyTorch
from sagemaker.utils import unique_name_from_base
from suites.shared import reference
from suites.shared.delivery import arrays, assert_delivered

from pytest_relgate.artifacts import model_of, open_prefix, output_of
from pytest_relgate.jobs import logs_of

pytestmark = [
    pytest.mark.usefixtures("feature_smdebug_present"),
    pytest.mark.integration("smdebug"),
    pytest.mark.model("mnist"),
    pytest.mark.skip_py2_containers,
]

STEPS, BATCH_SIZE, LEARNING_RATE = 50, 50, 0.2
# The steps are unevenly spaced, so that no default interval gives the same steps.
SAVE_STEPS = [0, 1, 7, 20, 33, 49]
PATIENCE = 30
ACCURACY_FLOOR = 0.8

LOSS = "CrossEntropyLoss_output_0"
WEIGHTS = {name: f"ConvNet_{name}" for name in reference.PARAMETERS}
GRADIENTS = {name: f"gradient/{tensor}" for name, tensor in WEIGHTS.items()}
COLLECTIONS = {
    "losses": [LOSS],
    "weights": sorted(tensor for tensor in WEIGHTS.values() if tensor.endswith("weight")),
    "biases": sorted(tensor for tensor in WEIGHTS.values() if tensor.endswith("bias")),
    "gradients": sorted(GRADIENTS.values()),
}
# Training lasts one epoch, and each step takes the next BATCH_SIZE digits.
BATCH_ROWS = np.arange(STEPS * BATCH_SIZE).reshape(STEPS, BATCH_SIZE)
# With this hyperparameter the script creates the hook itself, so it needs no Debugger service.
SCRIPT_HOOK = {"save-steps": ",".join(map(str, SAVE_STEPS))}


@pytest.fixture
def device(use_gpu):
    return "cuda" if use_gpu else "cpu"


@pytest.fixture
def fit(sagemaker_session, image_uri, role, instance_type, device, shared_code, mnist_on_s3):
    """Return a function that runs the workload to completion and returns the estimator."""

    def run(hyperparameters, *, groups=None, data=mnist_on_s3, hook_config=False):
        one_host = {"instance_count": 1, "instance_type": instance_type}
        defaults = {
            "steps": STEPS,
            "batch-size": BATCH_SIZE,
            "learning-rate": LEARNING_RATE,
            "device": device,
        }
        estimator = PyTorch(
            entry_point="smdebug_mnist.py",
            source_dir=str(Path(__file__).parent / "workloads"),
            dependencies=shared_code,
            hyperparameters={**defaults, **hyperparameters},
            image_uri=image_uri,
            role=role,
            sagemaker_session=sagemaker_session,
            debugger_hook_config=hook_config,
            disable_profiler=True,
            **({"instance_groups": groups} if groups else one_host),
        )
        estimator.fit({"training": data}, job_name=unique_name_from_base("relgate-smdebug"))
        return estimator

    return run


@pytest.fixture
def assert_learned(mnist, device, note, record_metric):
    """Return a check that the job saved the tensors of a healthy run, at exactly the given steps."""

    def check(model, *, steps=SAVE_STEPS, loss_steps=SAVE_STEPS):
        training, saved = model.json("training.json"), arrays(model, "saved.npz")
        note(
            ", ".join(f"{name} {version}" for name, version in training["versions"].items()) + f" on {device}"
        )
        assert training["device"] == device
        assert training["collections"] == COLLECTIONS
        assert steps_by_tensor(saved) == {
            LOSS: loss_steps,
            **dict.fromkeys([*WEIGHTS.values(), *GRADIENTS.values()], steps),
        }

        first = at_step(saved, 0, WEIGHTS)
        expected, expected_final = reference.train(first, map(mnist.train.take, BATCH_ROWS), LEARNING_RATE)
        losses = [saved[f"{step}/{LOSS}"].item() for step in loss_steps]
        assert np.isfinite(losses).all(), f"the loss is not finite: {losses}"
        final = arrays(model, "model.npz")
        unchanged = [name for name in first if np.array_equal(first[name], final[name])]
        assert not unchanged, f"these weights never changed: {unchanged}"
        assert losses == pytest.approx([expected[step].loss for step in loss_steps], rel=1e-3)
        for step in steps:
            weights, gradients = at_step(saved, step, WEIGHTS), at_step(saved, step, GRADIENTS)
            reference.assert_close(weights, expected[step].weights, f"the weights at step {step}")
            reference.assert_close(gradients, expected[step].gradients, f"the gradients at step {step}")
        reference.assert_close(final, expected_final, "the model's weights")

        accuracy = reference.accuracy(final, mnist.test)
        record_metric("accuracy", accuracy)
        record_metric("loss", losses[-1])
        assert losses[-1] < losses[0] / 2
        assert accuracy > ACCURACY_FLOOR

    return check


def at_step(saved, step, tensors):
    return {name: saved[f"{step}/{tensor}"] for name, tensor in tensors.items()}


def steps_by_tensor(saved):
    steps = {}
    for key in saved:
        step, _, tensor = key.partition("/")
        steps.setdefault(tensor, []).append(int(step))
    return steps


def assert_tensors_delivered(model, delivered, folder):
    """Assert that the user receives the same files that the job read its tensors from."""
    read_in_job = model.json("training.json")["files"]
    assert any(name.startswith("events/") for name in read_in_job)
    assert_delivered(read_in_job, delivered, folder)


def hosts_by_group(model, groups):
    """Check that every host saw the requested cluster, and return the single host of each group."""
    trainer = model.json("training.json")["host"]
    cluster = model.json(f"{trainer}.json")["groups"]
    assert {name: (group["instance_type"], len(group["hosts"])) for name, group in cluster.items()} == {
        group.instance_group_name: (group.instance_type, group.instance_count) for group in groups
    }
    for name, group in cluster.items():
        seen = model.json(f"{group['hosts'][0]}.json")
        assert (seen["group"], seen["instance_type"], seen["groups"]) == (
            name,
            group["instance_type"],
            cluster,
        )
    return {name: group["hosts"][0] for name, group in cluster.items()}


def test_training_smdebug(fit, assert_learned):
    estimator = fit(SCRIPT_HOOK)

    model = model_of(estimator)
    assert_learned(model)
    assert_tensors_delivered(model, output_of(estimator), "tensors/")


def test_hc_training_smdebug(fit, assert_learned, instance_type):
    groups = [InstanceGroup("train_group", instance_type, 1)]
    estimator = fit({**SCRIPT_HOOK, "train-group": "train_group"}, groups=groups)

    model = model_of(estimator)
    assert hosts_by_group(model, groups) == {"train_group": model.json("training.json")["host"]}
    assert_learned(model)
    assert_tensors_delivered(model, output_of(estimator), "tensors/")


@pytest.mark.multinode(2)
@pytest.mark.needs_instance_type("ml.m5.xlarge")
def test_only_the_training_group_trains(fit, assert_learned, instance_type, mnist_on_s3, mnist_dir):
    other_type = "ml.m5.large" if instance_type == "ml.m5.xlarge" else "ml.m5.xlarge"
    groups = [InstanceGroup("idle_group", other_type, 1), InstanceGroup("train_group", instance_type, 1)]
    data = TrainingInput(mnist_on_s3, instance_groups=["train_group"])
    estimator = fit({**SCRIPT_HOOK, "train-group": "train_group"}, groups=groups, data=data)

    model = model_of(estimator)
    hosts = hosts_by_group(model, groups)
    trainer, idle_host = hosts["train_group"], hosts["idle_group"]
    assert model.json("training.json")["host"] == trainer
    assert model.json(f"{trainer}.json")["input_files"] == sorted(path.name for path in mnist_dir.iterdir())
    assert model.json(f"{idle_host}.json")["input_files"] == []
    logged_a_step = {host: "step 0: loss" in log for host, log in logs_of(estimator).items()}
    assert logged_a_step == {trainer: True, idle_host: False}
    assert_learned(model)


def test_loss_rule_fires_when_nothing_is_learned(fit):
    model = model_of(fit({**SCRIPT_HOOK, "patience": PATIENCE, "learning-rate": 0}))

    firing_step = min(step for step in SAVE_STEPS if step >= PATIENCE)
    seen = [step for step in SAVE_STEPS if step <= firing_step]
    assert model.json("training.json")["rule"] == {"steps_seen": seen, "fired_at": firing_step}
    saved = arrays(model, "saved.npz")
    # The rule also fires when the loss is NaN, so make sure that this was not the cause.
    assert saved[f"{firing_step}/{LOSS}"].item() == pytest.approx(np.log(10), rel=0.05), (
        "the loss of a blind guess"
    )
    reference.assert_close(arrays(model, "model.npz"), at_step(saved, 0, WEIGHTS), "the untrained weights")


def test_loss_rule_stays_quiet_while_the_loss_falls(fit, assert_learned):
    model = model_of(fit({**SCRIPT_HOOK, "patience": PATIENCE}))

    assert model.json("training.json")["rule"] == {"steps_seen": SAVE_STEPS, "fired_at": None}
    assert_learned(model)


@pytest.mark.needs_feature("debugger")
def test_debugger_hook_config(fit, assert_learned, sagemaker_session):
    """The hook's save interval applies to every collection except the losses, which set their own."""
    destination = f"s3://{sagemaker_session.default_bucket()}/relgate-tensors"
    hook_config = DebuggerHookConfig(
        s3_output_path=destination,
        container_local_output_path="/opt/ml/output/hook",
        hook_parameters={"save_interval": "16"},
        collection_configs=[
            CollectionConfig("losses", {"save_interval": "7"}),
            *(CollectionConfig(name) for name in ("weights", "biases", "gradients")),
        ],
    )
    estimator = fit({}, hook_config=hook_config)

    model = model_of(estimator)
    assert model.json("training.json")["hook_dir"] == "/opt/ml/output/hook"
    assert_learned(model, steps=list(range(0, STEPS, 16)), loss_steps=list(range(0, STEPS, 7)))
    debug_output = f"{destination}/{estimator.latest_training_job.name}/debug-output"
    assert estimator.latest_job_debugger_artifacts_path() == debug_output
    assert_tensors_delivered(model, open_prefix(debug_output, sagemaker_session.boto_session), "")
