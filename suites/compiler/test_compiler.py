"""Test that jobs under the Training Compiler run a compiled graph, and learn the same as without it."""

import hashlib

import numpy as np
import pytest
from sagemaker.utils import unique_name_from_base
from suites.compiler import reviews
from suites.compiler.cases import HUGGINGFACE_PYTORCH, HUGGINGFACE_TENSORFLOW, PYTORCH, TENSORFLOW
from suites.compiler.distilbert import DistilBert
from suites.shared.delivery import arrays, assert_delivered

from pytest_relgate.artifacts import model_of

pytestmark = pytest.mark.integration("trcomp")

HOSTS = [
    pytest.param(1, id="1-host", marks=pytest.mark.release),
    pytest.param(2, id="2-hosts", marks=[pytest.mark.multinode(2), pytest.mark.needs_gpu]),
]
ACCURACY_FLOOR = {"distilbert": 0.95, "resnet": 0.8}
# A compiler may need a few graphs at the start, but one that recompiles at every step is broken.
MAX_GRAPHS = 10
# The compiler fuses operations and so rounds differently. A step's loss may differ by this much.
LOSS_TOLERANCE = {"float32": 0.002, "float16": 0.05}
SENTENCES_RESCORED = 8


@pytest.fixture
def train(request, make_estimator, schedule, assert_learned, is_on_sagemaker, note):
    """Return a function that runs a case, asserts that it learned, and returns its model archive."""

    def run(case, *, enabled=True, hosts=1):
        channels, assert_model = request.getfixturevalue(case.model)(case)
        estimator = make_estimator(case, enabled=enabled, hosts=hosts)
        estimator.fit(channels, job_name=unique_name_from_base("relgate-compiler"))

        model = model_of(estimator)
        training = model.json("training.json")
        versions = ", ".join(f"{name} {version}" for name, version in training["versions"].items())
        note(
            "compiler: {compiler}, graphs: {graphs}, {precision} on {device}, ".format(**training) + versions
        )
        assert training["compiler_setting"] is enabled, (
            "the estimator's compiler setting did not reach the job"
        )
        assert training["arguments"] == {
            name.replace("-", "_"): value for name, value in schedule(case).items()
        }
        assert training["device"] == "gpu" or not is_on_sagemaker
        uses_float16 = training["device"] == "gpu" or case.model == "resnet"
        assert training["precision"] == ("float16" if uses_float16 else "float32")
        assert_delivered(training["files"], model, "model/")
        assert_learned(case, model, labels=assert_model(model))
        return model

    return run


@pytest.fixture
def assert_learned(schedule, record_metric):
    def check(case, model, *, labels):
        losses, scores = model.json("training.json")["losses"], arrays(model, "evaluation.npz")["scores"]
        accuracy = np.mean(scores.argmax(axis=1) == labels)
        record_metric("accuracy", accuracy)
        record_metric("loss", np.mean(losses[-5:]))
        assert len(losses) == schedule(case)["steps"]
        assert np.isfinite(losses).all()
        assert np.mean(losses[-5:]) < np.mean(losses[:5]) / 2
        assert accuracy > ACCURACY_FLOOR[case.model]

    return check


@pytest.fixture
def distilbert(classifier_channels, hub_model, note):
    """Return a function that gives a DistilBERT case's channels and a check of its model.

    The check returns the labels of the test set.
    """

    def prepare(case):
        channels, vocabulary = classifier_channels(case.framework)
        texts, labels = zip(*reviews.generate()["test"])

        def check(model):
            training = model.json("training.json")
            config, evaluation = model.json("model/config.json"), arrays(model, "evaluation.npz")
            note(f"{hub_model or 'a tiny DistilBERT'}: {config['n_layers']} x {config['dim']}")
            assert training["pretrained"] == bool(hub_model)
            assert training["losses"][0] == pytest.approx(np.log(2), abs=0.2), "the loss of a blind guess"
            reference = DistilBert(config, arrays(model, "weights.npz"))
            for row, text in enumerate(texts[:SENTENCES_RESCORED]):
                ids = evaluation["ids"][row][evaluation["mask"][row] == 1].tolist()
                tokens = " ".join(vocabulary[index] for index in ids)
                assert tokens.replace(" ##", "") == f"[CLS] {text} [SEP]"
                np.testing.assert_allclose(evaluation["scores"][row], reference.scores(ids), atol=1e-3)
            return labels

        return channels, check

    return prepare


@pytest.fixture
def resnet(tfrecords, mnist):
    """Return a function that gives the ResNet case's channels and a check, as `distilbert` does."""

    def check(model):
        training, digits = model.json("training.json"), mnist.train
        assert (
            training["trained_on"]
            == hashlib.sha256(digits.images.tobytes() + digits.labels.tobytes()).hexdigest()
        )
        assert training["weight_types"] == ["float32"]
        return mnist.test.labels

    return lambda case: ({"training": tfrecords}, check)


@pytest.fixture
def assert_compiled(is_on_sagemaker, gate_value, schedule, note):
    def check(case, report):
        if case.framework == "tensorflow" or is_on_sagemaker or gate_value("pytorch_compiler", "") == "xla":
            assert report["compiler"] == "xla", "XLA did not compile the job"
        elif report["compiler"] != "xla":
            assert report["compiler"] == "torchscript"
            note("TorchScript stood in for AWS's build of torch_xla")
        assert report["graphs"] >= 1, "no graph of the training step was compiled"
        assert report["graphs"] <= MAX_GRAPHS, "the job kept compiling anew"
        if case.framework == "pytorch":
            assert report["compiled_steps"] == schedule(case)["steps"], "some steps ran uncompiled"

    return check


def assert_trained_together(case, model, hosts, assert_compiled):
    """Assert that every host ran compiled ranks, on different batches, and all ended with equal weights."""
    ranks = [model.json(f"rank_{rank}.json") for rank in range(model.json("training.json")["world_size"])]
    assert len({rank["host"] for rank in ranks}) == hosts
    assert len({rank["weights"] for rank in ranks}) == 1
    assert len({tuple(rank["losses"]) for rank in ranks}) == len(ranks)
    for rank in ranks:
        assert_compiled(case, rank)


@pytest.mark.envs(*HUGGINGFACE_PYTORCH.envs)
@pytest.mark.model("distilbert")
@pytest.mark.parametrize("hosts", HOSTS)
def test_huggingface_pytorch(train, assert_compiled, hosts):
    model = train(HUGGINGFACE_PYTORCH, hosts=hosts)
    assert_trained_together(HUGGINGFACE_PYTORCH, model, hosts, assert_compiled)


@pytest.mark.envs(*PYTORCH.envs)
@pytest.mark.model("distilbert")
@pytest.mark.parametrize("hosts", HOSTS)
def test_pytorch(train, assert_compiled, hosts):
    model = train(PYTORCH, hosts=hosts)
    assert_trained_together(PYTORCH, model, hosts, assert_compiled)


@pytest.mark.release
@pytest.mark.envs(*HUGGINGFACE_TENSORFLOW.envs)
@pytest.mark.model("distilbert")
def test_huggingface_tensorflow(train, assert_compiled):
    assert_compiled(HUGGINGFACE_TENSORFLOW, train(HUGGINGFACE_TENSORFLOW).json("training.json"))


@pytest.mark.release
@pytest.mark.envs(*TENSORFLOW.envs)
@pytest.mark.model("resnet")
def test_tensorflow(train, assert_compiled):
    assert_compiled(TENSORFLOW, train(TENSORFLOW).json("training.json"))


@pytest.mark.parametrize(
    "case",
    [
        *(case.param(marks=[pytest.mark.release]) for case in (HUGGINGFACE_PYTORCH, PYTORCH, TENSORFLOW)),
        # This case is the slowest and the ResNet uses the same compiler, so it has no `release` marker.
        HUGGINGFACE_TENSORFLOW.param(),
    ],
)
def test_control(train, assert_compiled, note, case):
    """Compare an uncompiled job with a compiled one. Both run here, so that no other test is needed."""
    control = train(case, enabled=False).json("training.json")
    assert (control["compiler"], control["graphs"], control.get("compiled_steps", 0)) == ("none", 0, 0)

    compiled = train(case).json("training.json")
    assert_compiled(case, compiled)
    note(
        f"the losses differ by {np.abs(np.subtract(compiled['losses'], control['losses'])).max():.1e} at most"
    )
    assert compiled["losses"] == pytest.approx(control["losses"], abs=LOSS_TOLERANCE[control["precision"]])
