"""Test the path of a model: processing, training, an endpoint, batch transform, and resuming on spot."""

import io

import numpy as np
import pytest
from sagemaker.core.resources import Endpoint, EndpointConfig
from sagemaker.core.shapes import ProductionVariant
from sagemaker.core.transformer import Transformer
from sagemaker.core.utils import unique_name_from_base
from sagemaker.train.configs import CheckpointConfig, StoppingCondition
from suites.xgboost import reference

from pytest_relgate.artifacts import model_of, open_prefix, output_of

pytestmark = [pytest.mark.model("mnist"), pytest.mark.xdist_group("trained-model")]

ACCURACY_FLOOR = 0.75
SPOT_SECONDS = 3600


def read_rows(text):
    return np.loadtxt(io.StringIO(text), delimiter=",", ndmin=2)


def assert_same_predictions(served, in_memory, subject):
    assert len(served) == len(in_memory), f"{subject} gave {len(served)} results for {len(in_memory)} digits"
    wrong = np.flatnonzero(~np.isclose(served, in_memory, rtol=0, atol=1e-6).all(axis=1))
    assert not len(wrong), (
        f"{subject} differs from the model in memory on {len(wrong)} of {len(served)} digits"
    )


def test_processing(prepared, mnist, boto_session):
    prefix, message = prepared
    files = open_prefix(prefix, boto_session)
    assert files.names == ["test/part-0.csv", "test/part-1.csv", "training/table.npz"]
    table = np.load(io.BytesIO(files.read("training/table.npz")))
    for field, expected in reference.table_of(mnist.train)._asdict().items():
        np.testing.assert_array_equal(table[field], expected)
    test = read_rows(files.text("test/part-0.csv") + files.text("test/part-1.csv"))
    np.testing.assert_array_equal(test, reference.table_of(mnist.test).features)
    assert message == f"Prepared {len(mnist.train.labels)} and {len(mnist.test.labels)} digits."


def test_training(trained, in_memory, mnist, record_metric):
    """The other tests compare with the model in memory, so that has to be right."""
    test = reference.table_of(mnist.test)
    trees = reference.read_trees(model_of(trained).json("model.json"))
    np.testing.assert_allclose(in_memory, reference.probabilities(trees, test.features), atol=1e-5)
    accuracy = float(np.mean(in_memory.argmax(axis=1) == test.labels))
    record_metric("accuracy", accuracy)
    record_metric("loss", -np.log(in_memory[np.arange(len(test.labels)), test.labels]).mean())
    assert accuracy > ACCURACY_FLOOR


def test_endpoint(model, in_memory, mnist, instance_type, boto_session):
    name = unique_name_from_base("relgate-serving")
    variant = ProductionVariant(
        variant_name="AllTraffic",
        model_name=model.model_name,
        instance_type=instance_type,
        initial_instance_count=1,
    )
    EndpointConfig.create(name, [variant], session=boto_session)
    endpoint = Endpoint.create(name, name, session=boto_session)
    endpoint.wait_for_status("InService")

    def predict(rows):
        body = "\n".join(",".join(map(str, row)) for row in rows)
        reply = endpoint.invoke(body, content_type="text/csv", accept="text/csv", session=boto_session)
        return read_rows(reply.body.read().decode())

    features = reference.table_of(mnist.test).features
    assert_same_predictions(predict(features), in_memory, "the endpoint")
    assert_same_predictions(predict(features[-1:]), in_memory[-1:], "the endpoint")
    endpoint.delete()


@pytest.mark.parametrize("strategy", ["MultiRecord", "SingleRecord"])
def test_transform(model, prepared, in_memory, strategy, instance_type, sagemaker_session, new_prefix):
    output = new_prefix()
    Transformer(
        model.model_name,
        1,
        instance_type,
        strategy=strategy,
        assemble_with="Line",
        output_path=output,
        accept="text/csv",
        max_concurrent_transforms=2,
        base_transform_job_name="relgate-serving",
        sagemaker_session=sagemaker_session,
    ).transform(f"{prepared[0]}/test/", content_type="text/csv", split_type="Line", logs=False)

    files = open_prefix(output, sagemaker_session.boto_session)
    assert files.names == ["part-0.csv.out", "part-1.csv.out"]
    assert_same_predictions(read_rows("".join(map(files.text, files.names))), in_memory, "the transform")


def test_spot_job_resumes(train, settings, in_memory, new_prefix):
    """AWS cannot be asked for an interruption, so a first job leaves the checkpoint of half a training."""
    limits = StoppingCondition(max_runtime_in_seconds=SPOT_SECONDS, max_wait_time_in_seconds=SPOT_SECONDS)
    options = {
        "spot": True,
        "stopping_condition": limits,
        "checkpoint_config": CheckpointConfig(s3_uri=new_prefix()),
    }
    half = settings.rounds // 2
    first = output_of(train(settings._replace(rounds=half), **options)).json("report.json")
    second = output_of(train(settings, **options)).json("report.json")

    assert len(first["builders"]) == half
    assert second["builders"][:half] == first["builders"], "the job did not go on from its checkpoint"
    assert_same_predictions(np.array(second["probabilities"]), in_memory, "the resumed model")
