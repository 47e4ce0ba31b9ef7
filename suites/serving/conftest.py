"""Prepare the digits in a processing job and train on them, once for all tests that a worker runs."""

from pathlib import Path

import numpy as np
import pytest
from sagemaker.core.processing import ScriptProcessor
from sagemaker.core.resources import Model
from sagemaker.core.shapes import (
    ContainerDefinition,
    ProcessingInput,
    ProcessingOutput,
    ProcessingS3Input,
    ProcessingS3Output,
)
from sagemaker.core.utils import unique_name_from_base
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, InputData, SourceCode
from suites.xgboost.reference import Settings

from pytest_relgate.artifacts import model_of, output_of

WORKLOADS = Path(__file__).parent / "workloads"
CHANNELS = ("training", "test")


@pytest.fixture(scope="session")
def settings():
    return Settings(rounds=4, depth=4, eta=0.5)


@pytest.fixture(scope="session")
def new_prefix(sagemaker_session):
    return lambda: f"s3://{sagemaker_session.default_bucket()}/{unique_name_from_base('relgate-serving')}"


@pytest.fixture(scope="session")
def prepared(sagemaker_session, image_uri, role, instance_type, mnist, new_prefix, tmp_path_factory):
    """Return the S3 prefix that holds the folders `training` and `test`, and the job's exit message."""
    folder, prefix = tmp_path_factory.mktemp("digits"), new_prefix()
    for name, digits in (("training", mnist.train), ("test", mnist.test)):
        np.savez_compressed(folder / f"{name}.npz", images=digits.images, labels=digits.labels)
    uploaded = sagemaker_session.upload_data(str(folder), key_prefix=unique_name_from_base("relgate-digits"))
    source = ProcessingS3Input(
        s3_uri=uploaded, local_path="/opt/ml/processing/digits", s3_data_type="S3Prefix"
    )
    outputs = [
        ProcessingOutput(
            output_name=name,
            s3_output=ProcessingS3Output(
                s3_uri=f"{prefix}/{name}", local_path=f"/opt/ml/processing/{name}", s3_upload_mode="EndOfJob"
            ),
        )
        for name in CHANNELS
    ]
    processor = ScriptProcessor(
        role,
        image_uri,
        ["python3"],
        1,
        instance_type,
        base_job_name="relgate-serving",
        sagemaker_session=sagemaker_session,
    )
    processor.run(
        str(WORKLOADS / "prepare.py"), [ProcessingInput(input_name="digits", s3_input=source)], outputs
    )
    return prefix, processor.latest_job.refresh().exit_message


@pytest.fixture(scope="session")
def train(prepared, sagemaker_session, image_uri, role, instance_type):
    """Return a function that runs a training job on the prepared digits, and returns its trainer."""

    def run(settings, *, spot=False, **options):
        trainer = ModelTrainer(
            training_image=image_uri,
            role=role,
            compute=Compute(instance_type=instance_type, instance_count=1, enable_managed_spot_training=spot),
            source_code=SourceCode(source_dir=str(WORKLOADS), entry_script="train.py"),
            hyperparameters=settings._asdict(),
            base_job_name="relgate-serving",
            sagemaker_session=sagemaker_session,
            **options,
        )
        trainer.train(
            [InputData(channel_name=name, data_source=f"{prepared[0]}/{name}/") for name in CHANNELS]
        )
        return trainer

    return run


@pytest.fixture(scope="session")
def trained(train, settings):
    return train(settings)


@pytest.fixture(scope="session")
def in_memory(trained):
    """Return the probabilities that the model gave the test digits before it was saved."""
    return np.array(output_of(trained).json("report.json")["probabilities"])


@pytest.fixture(scope="session")
def model(trained, image_uri, role, sagemaker_session, boto_session):
    variables = {"SAGEMAKER_PROGRAM": "inference.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"}
    container = ContainerDefinition(
        image=image_uri, model_data_url=model_of(trained).uri, environment=variables
    )
    name = unique_name_from_base("relgate-serving")
    return Model.create(
        name,
        primary_container=container,
        execution_role_arn=sagemaker_session.expand_role(role),
        session=boto_session,
    )
