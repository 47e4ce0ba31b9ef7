"""Define the fixtures that this repository's suites share.

The project's unit tests load this file too, so keep its imports light.
"""

from pathlib import Path

import pytest

pytest_plugins = ["pytest_relgate"]

SHARED = Path(__file__).parent / "suites" / "shared"


@pytest.fixture(scope="session")
def shared_code():
    """Return the modules that any workload may import, to pass as an estimator's `dependencies`."""
    return sorted(str(path) for path in (SHARED / "workloads").glob("*.py"))


@pytest.fixture(scope="session")
def mnist_dir():
    """Return the folder that holds the digits in MNIST's IDX format."""
    return SHARED / "mnist"


@pytest.fixture(scope="session")
def mnist(mnist_dir):
    """Return the digits as arrays: `mnist.train` and `mnist.test`, each with `images` and `labels`."""
    from suites.shared.workloads.digits import read_mnist

    return read_mnist(mnist_dir)


@pytest.fixture
def mnist_on_s3(sagemaker_session, mnist_dir):
    """Upload a copy of the digits for this test, in the test's region, and return its S3 prefix."""
    from sagemaker.utils import unique_name_from_base

    return sagemaker_session.upload_data(str(mnist_dir), key_prefix=unique_name_from_base("relgate-mnist"))
