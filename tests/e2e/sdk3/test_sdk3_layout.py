"""Tests the starter for SDK 3, and a suite that is laid out like AWS's current ones."""

from sdk3_project import create

from packages import slim

CONFTEST = """
import pytest

def pytest_addoption(parser):
    parser.addoption("--image-uri")
    parser.addoption("--region", default="us-west-2")

@pytest.fixture(scope="session")
def image_uri(request):
    return request.config.getoption("--image-uri")

@pytest.fixture(scope="session")
def region(request):
    return request.config.getoption("--region")
"""
TESTS = """
import os, subprocess
from sagemaker.train.configs import InputData
from training import trainer
from pytest_relgate.artifacts import model_of

IMAGE = os.environ["TEST_IMAGE_URI"]

def test_fixed_bucket(image_uri, region, aws_session):
    assert image_uri == IMAGE and f".{region}." in IMAGE
    assert aws_session.sagemaker.meta.region_name == region == os.environ["AWS_DEFAULT_REGION"]
    assert aws_session.s3_resource.Object("fixed-bucket", "one.txt").get()["Body"].read() == b"two"
    script = "save(pathlib.Path(os.environ['SM_CHANNEL_DATA'], 'deep/é 1.txt').read_text())"
    made = trainer(script, training_image=IMAGE, role=os.environ["SM_ROLE_ARN"])
    made.train([InputData(channel_name="data", data_source="s3://fixed-bucket/digits/")])
    assert model_of(made).text("algo-1") == "one"
    subprocess.run(["docker", "compose", "down", "-v"], check=True)
"""


def test_the_starter_gives_a_go(repo):
    assert "Wrote envs/py312/sdk.txt" in repo.relgate("init", "--sdk", 3).output
    assert [path.name for path in (repo.root / "envs").iterdir()] == ["py312"]
    run = repo.relgate("run").expect("GO", "2 tests passed")
    assert ({result["python"][:4] for result in run.verdict["results"]}, run.verdict["notices"]) == (
        {"3.12"},
        [],
    )
    assert "For one with SDK 2, name an empty folder" in repo.relgate("init").output


def test_a_suite_in_aws_layout_gets_its_options_variables_and_data(repo):
    seed = '[local.s3]\n"s3://fixed-bucket/digits" = "data"\n"s3://fixed-bucket/one.txt" = "data/other"'
    values = 'values = { framework = "pytorch", framework_version = "2.13.0" }'
    create(repo, TESTS, regions="all", suite=values, more=seed, **{"conftest.py": CONFTEST})
    repo.relgate("run").expect("INCOMPLETE", "is to be filled from data, which is absent or empty")

    repo.write("data/deep/é 1.txt", "one")
    repo.write("data/other", "two")
    difference = "pytorch 2.13.0, but the runtime of py312 has no pytorch."
    assert f"Warning: Tests ask for {difference}" in repo.relgate("doctor").output
    run = repo.relgate("run").expect("GO", "2 tests passed")
    assert run.verdict["notices"] == [f"The jobs of test_fixed_bucket asked for {difference}"]
    assert difference in (repo.latest / "index.html").read_text()

    image = "111122223333.dkr.ecr.us-east-1.amazonaws.com/mine:1"
    run = repo.relgate("run", "starter", "--region", "us-east-1", "--image-uri", image)
    assert (
        run.expect("PASS", "was only named to the tests").verdict["results"][0]["jobs"][0]["image"] == image
    )


def test_only_a_given_image_replaces_the_suites_own_default(repo, tmp_path):
    tests = "def test_a(image_uri, gate_value): assert image_uri == gate_value('image_uri', 'own:1')"
    slim(repo, tests, tmp_path).write(
        "suites/demo/conftest.py", CONFTEST.replace('"--image-uri")', '"--image-uri", default="own:1")', 1)
    )
    repo.relgate("run").expect("GO")
    repo.relgate("run", "--image-uri", "given:2").expect("GO")
