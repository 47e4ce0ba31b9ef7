from pathlib import Path

import pytest
from sagemaker.pytorch import PyTorch

from pytest_relgate.artifacts import model_of, output_of


@pytest.fixture(scope="session")
def workloads():
    return Path(__file__).parent / "workloads"


@pytest.fixture
def local_estimator(sagemaker_local_session, image_uri, role, workloads, shared_code, tmp_path):
    """Return a function that makes an estimator in SDK local mode, with a `file://` output path."""

    def make(script, hyperparameters, *, hosts, instance_type="local", environment=None):
        return PyTorch(
            entry_point=script,
            source_dir=str(workloads),
            dependencies=shared_code,
            hyperparameters=hyperparameters,
            environment=environment,
            instance_count=hosts,
            instance_type=instance_type,
            image_uri=image_uri,
            role=role,
            sagemaker_session=sagemaker_local_session,
            output_path=f"file://{tmp_path}",
            debugger_hook_config=False,
            disable_profiler=True,
        )

    return make


@pytest.fixture
def fit():
    """Return a function that runs a job, requires it to succeed, and returns its model archive.

    Local mode reports only that Docker Compose failed, so the cause is taken from the job's output.
    """

    def run(estimator, inputs=None):
        try:
            estimator.fit(inputs)
        except RuntimeError as error:
            if "Failed to run" in str(error) and "failure" in (output := output_of(estimator)):
                raise AssertionError(f"The job failed: {output.text('failure')}") from error
            raise
        return model_of(estimator)

    return run


@pytest.fixture
def rank_reports(note):
    """Return a function that reads every rank's report, and checks the backend, world size and hosts."""

    def read(model, *, backend, hosts, per_host):
        size = hosts * per_host
        reports = [model.json(f"rank_{rank}.json") for rank in range(size)]
        note(f"torch {reports[0]['torch']}, {backend}, {size} ranks on {hosts} hosts")
        assert {(report["backend"], report["world_size"]) for report in reports} == {(backend, size)}
        assert len({report["host"] for report in reports}) == hosts
        return reports

    return read
