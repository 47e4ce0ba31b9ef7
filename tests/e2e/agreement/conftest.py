import pytest
from projects import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    """Return a function that creates an empty project, for a run that several tests share."""
    return lambda: Project(tmp_path_factory.mktemp("shared"))
