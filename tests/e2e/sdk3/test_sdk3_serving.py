"""SDK 3's ModelBuilder deploys and transforms, and its analytics find a job's metrics."""

import json

from sdk3_project import create

from harness import ROOT
from serving import SERVE

TESTS = """
import boto3, pytest
from sagemaker.core.analytics import TrainingJobAnalytics
from sagemaker.core.shapes import MetricDefinition
from sagemaker.serve import ModelBuilder
from serving import ROLE, Serving
from training import trainer

@pytest.fixture
def build(image_uri, sagemaker_session):
    def run(handlers=""):
        data = Serving(boto3.client).model_data(handlers)
        builder = ModelBuilder(
            image_uri=image_uri, s3_model_data_url=data, role_arn=ROLE, sagemaker_session=sagemaker_session
        )
        builder.build()
        return builder
    return run

def test_deploys_and_transforms(build):
    builder, serving = build(), Serving(boto3.client)
    assert builder.deploy(instance_type="ml.c5.xlarge").invoke(b"a").body.read() == b"A"
    builder.transformer(1, "ml.c5.xlarge", output_path="s3://bucket/out").transform(serving.put("a", b"b"))
    assert serving.objects("out/") == {"a.out": b"B"}

def test_analytics(sagemaker_session):
    made = trainer("print('loss=3')")
    made.with_metric_definitions([MetricDefinition(name="loss", regex="loss=(.)")]).train()
    name = made._latest_training_job.training_job_name
    analytics = TrainingJobAnalytics(name, sagemaker_session=sagemaker_session)
    assert analytics.dataframe()["value"].tolist() == [3]

def test_broken_server(build):
    build("raise KeyError('weights')").deploy(instance_type="ml.c5.xlarge")

def test_unserved_model(build):
    build("import socket; socket.gethostbyname('hub.invalid')").deploy(instance_type="ml.c5.xlarge")
"""


def test_a_model_builder_works_and_its_failures_are_told_apart(repo):
    helpers = {"serving.py": (ROOT / "tests/serving.py").read_text()}
    create(repo, TESTS, more='[aws]\nallow = ["endpoint", "transform"]', **helpers)
    gate = repo.root / "gate.toml"
    gate.write_text(gate.read_text().replace("\npython =", f"\nserve = {json.dumps(SERVE)}\npython ="))
    run = repo.relgate("run", "--workers", 1).expect("NO-GO", "KeyError: 'weights'")
    assert run.outcomes() == {
        **dict.fromkeys(["test_deploys_and_transforms", "test_analytics"], "passed"),
        "test_broken_server": "failed",
        "test_unserved_model": "infra",
    }
