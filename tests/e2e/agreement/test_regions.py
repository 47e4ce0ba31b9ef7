"""A pytest process runs tests for only one region and one image."""

import itertools
import json

import pytest
from projects import expect_outcome

from server import Server

REGIONS = ["us-west-2", "us-east-1"]
ECR = "{account}.dkr.ecr.{region}.amazonaws.com"


def by_region(run, test):
    return {result["region"]: result["outcome"] for result in run.results(test)}


@pytest.mark.parametrize("without_quota", REGIONS)
def test_a_job_that_is_kept_in_a_module_does_not_pass_for_another_region(project, without_quota):
    tests = """
        import jobs
        TRAINED = []
        def test_trains():
            if not TRAINED:
                TRAINED.append(jobs.wait(jobs.start()))
            assert TRAINED[0]["TrainingJobStatus"] == "Completed"
        """
    project.build(tests, regions="all")
    run = project.relgate("run", "--workers", 1, "--fault", f"quota-zero,region={without_quota}")
    assert by_region(run.expect("INCOMPLETE"), "test_trains") == {
        region: "infra" if region == without_quota else "passed" for region in REGIONS
    }


CACHES = """
import functools, os
import boto3
from hypothesis import given, settings, strategies
import conftest, events

CLIENT = boto3.client("sagemaker")

@functools.lru_cache(maxsize=None)
def cached_session():
    return boto3.Session()

def test_first(region): events.log(region, os.getpid())
def test_variable_read_by_conftest(region): assert conftest.REGION == region
def test_client_made_on_import(region): assert CLIENT.meta.region_name == region
def test_cached_session(region): assert cached_session().region_name == region

class TestProperties:
    @settings(database=None, deadline=None, max_examples=5)
    @given(strategies.integers())
    def test_hypothesis_method(self, number): pass

def test_last(region): events.log(region, os.getpid())
"""


@pytest.fixture(scope="module", params=[1, 3], ids=["one worker", "three workers"])
def cached(new_project, request):
    files = {"suites/demo/conftest.py": "import os\nREGION = os.environ['AWS_DEFAULT_REGION']"}
    project = new_project().build(CACHES, files, env="plugins", regions="all")
    return project.relgate("run", "--workers", request.param), project.events()


@pytest.mark.xdist_group("cached")
class TestCaches:
    @pytest.mark.parametrize(
        "test",
        [
            "test_variable_read_by_conftest",
            "test_client_made_on_import",
            "test_cached_session",
            "test_hypothesis_method",
        ],
    )
    def test_cached_state_never_reaches_another_region(self, cached, test):
        assert by_region(cached[0], test) == dict.fromkeys(REGIONS, "passed"), cached[0].output

    def test_no_process_serves_two_regions(self, cached):
        places = {tuple(event.split()) for event in cached[1]}
        assert {region for region, _ in places} == set(REGIONS)
        assert len({pid for _, pid in places}) == len(places)


def test_on_one_worker_a_region_ends_before_the_next_begins(project):
    tests = """
        import time, pytest, events
        @pytest.fixture(scope="session", autouse=True)
        def account(region):
            events.log(region, "set up")
            yield
            time.sleep(0.3)
            events.log(region, "tear down")
        def test_a(region): events.log(region, "a")
        def test_b(region): events.log(region, "b")
        """
    project.build(tests, regions="all").relgate("run", "--workers", 1).expect("GO")
    steps = ["set up", "a", "b", "tear down"]
    assert project.events() in [
        [f"{region} {step}" for region in order for step in steps]
        for order in itertools.permutations(REGIONS)
    ]


FROM_THE_ENVIRONMENT = """
import os
def pytest_generate_tests(metafunc):
    if "zone" in metafunc.fixturenames:
        metafunc.parametrize("zone", [os.environ["AWS_DEFAULT_REGION"] + "a"])
"""
FROM_AN_OPTION = """
def pytest_addoption(parser): parser.addoption("--where")
def pytest_generate_tests(metafunc):
    if "zone" in metafunc.fixturenames:
        metafunc.parametrize("zone", [metafunc.config.getoption("where") + "a"])
"""


@pytest.mark.parametrize(
    ("conftest", "suite"),
    [(FROM_THE_ENVIRONMENT, ""), (FROM_AN_OPTION, 'pytest_args = ["--where", "{region}"]')],
    ids=["environment", "option"],
)
def test_parameters_may_depend_on_the_region(project, conftest, suite):
    tests = "def test_zone(zone, region): assert zone == region + 'a'\ndef test_everywhere(): pass"
    project.build(tests, {"conftest.py": conftest}, regions="all", suite=suite, listed=False)
    run = project.take_inventory().relgate("run").expect("GO")
    inventory = (project.root / "suites/demo/inventory.txt").read_text()
    assert by_region(run, "test_everywhere") == dict.fromkeys(REGIONS, "passed")
    for zone_region in REGIONS:
        assert f"test_zone[{zone_region}a]" in inventory
        assert by_region(run, f"test_zone[{zone_region}a]") == {
            region: "passed" if region == zone_region else "not_applicable" for region in REGIONS
        }


def push(server, name, digest):
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "layers": [],
    }
    for region in REGIONS:
        ecr = server.client("ecr", region)
        ecr.create_repository(repositoryName=name)
        ecr.put_image(
            repositoryName=name, imageManifest=json.dumps(manifest), imageTag="1", imageDigest=digest
        )


def test_a_test_with_an_image_of_its_own_has_a_process_of_its_own(project, request):
    tests = """
        import os, events, jobs
        def train(image):
            events.log(image.rpartition("/")[2], os.getpid())
            jobs.wait(jobs.start(image=image))
        def test_before(image_uri): train(image_uri)
        def test_special(image_uri): train(image_uri)
        def test_after(image_uri): train(image_uri)
        """
    images = f'image = "{ECR}/usual:1"\nimages = {{ test_special = "{ECR}/special:1" }}'
    project.build(tests, regions="any", suite=images)
    server = Server(project)
    request.addfinalizer(server.stop)
    push(server, "usual", "sha256:" + "a" * 64)
    push(server, "special", "sha256:" + "b" * 64)
    run = project.relgate("run", "--backend", "aws", "--workers", 1).expect("GO")
    assert "/special@" in expect_outcome(run, "test_special", "passed")["jobs"][0]["image"]
    places = {tuple(event.split()) for event in project.events()}
    assert sorted(image for image, _ in places) == ["special:1", "usual:1"]
    assert len({pid for _, pid in places}) == 2


def test_a_module_that_skips_itself_in_one_region_is_inventoried_for_the_others(project):
    western = """
        import os, pytest
        if os.environ["AWS_DEFAULT_REGION"] != "us-west-2":
            pytest.skip("only in the west", allow_module_level=True)
        def test_western(): pass
        """
    project.build("def test_a(): pass", {"suites/demo/test_western.py": western}, regions="all")
    assert project.relgate("run").expect("GO").outcomes()["test_western"] == ["passed", "not_applicable"]
