"""The gate's fixtures.

Those that depend on the region or the image have session scope all the same, because a worker process
serves one region and one image for its whole life.

The plugin imports this module before pytest registers it, hence: PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any, Callable, SupportsFloat

import pytest

from pytest_relgate._aws import sdk
from pytest_relgate._aws_suite_fixtures import *  # noqa: F403 - pytest finds them in this module.
from pytest_relgate._process import commands
from pytest_relgate._process.context import WorkerContext
from pytest_relgate._protocol import metrics
from pytest_relgate._protocol.events import MetricRecorded, Note, PropertyRecorded

CONTEXT = pytest.StashKey[WorkerContext]()
_SMALL_IMAGE_VERSION = "1.2-1"


def _context(config: pytest.Config) -> WorkerContext:
    if CONTEXT not in config.stash:
        pytest.fail("This fixture needs the gate. Run the suite with: nox -s SUITE -- -k TEST", pytrace=False)
    return config.stash[CONTEXT]


def _value_of(config: pytest.Config, name: str, default: str | None = None) -> str:
    """Return a value from gate.toml or from --set. With no default, one that is absent fails the test."""
    value = _context(config).config.values.get(name, default)
    if value is None:
        pytest.fail(
            f"gate.toml gives no \"{name}\". Set it in [values], or in the env's or suite's values.",
            pytrace=False,
        )
    return value


@pytest.fixture(scope="session")
def gate_value(pytestconfig: pytest.Config) -> Callable[..., str]:
    """`gate_value(name, default=None)` returns a value from gate.toml or from --set NAME=VALUE."""
    return functools.partial(_value_of, pytestconfig)


@pytest.fixture(scope="session")
def backend(pytestconfig: pytest.Config) -> str:
    """`local` or `aws`."""
    return _context(pytestconfig).config.backend


@pytest.fixture(scope="session")
def region(pytestconfig: pytest.Config) -> str:
    """This test's region, which is also every boto3 client's default."""
    return _context(pytestconfig).spec.region or os.environ["AWS_DEFAULT_REGION"]


@pytest.fixture(scope="session")
def sagemaker_regions(pytestconfig: pytest.Config, region: str) -> list[str]:
    """This test's region, then in an `any` suite those that it may fail over to."""
    shard = _context(pytestconfig).config
    regions = list(shard.regions)
    return regions[regions.index(region) :] if shard.failover else [region]


@pytest.fixture(scope="session")
def boto_session(region: str) -> Any:
    import boto3

    return boto3.Session(region_name=region)


@pytest.fixture(scope="session")
def sagemaker_session(request: pytest.FixtureRequest, boto_session: Any) -> Any:
    return sdk.installed().session(boto_session, _default_bucket(request, boto_session))


@pytest.fixture(scope="session")
def sagemaker_local_session(request: pytest.FixtureRequest, boto_session: Any) -> Any:
    return sdk.installed().local_session(boto_session, _default_bucket(request, boto_session))


def _default_bucket(request: pytest.FixtureRequest, boto_session: Any) -> str | None:
    bucket = request.getfixturevalue("gate_value")("bucket", "").replace("{region}", boto_session.region_name)
    if "{account}" in bucket:
        bucket = bucket.replace("{account}", request.getfixturevalue("account"))
    return bucket or None


@pytest.fixture(scope="session")
def account(boto_session: Any, gate_value: Callable[..., str]) -> str:
    return gate_value("account", "") or str(boto_session.client("sts").get_caller_identity()["Account"])


@pytest.fixture(scope="session")
def candidate_image(pytestconfig: pytest.Config) -> str:
    """The image that this test's jobs will run whatever they ask for; "" if none is given."""
    image = _context(pytestconfig).spec.image
    return image.named if image else ""


@pytest.fixture(scope="session")
def candidate_wheel(pytestconfig: pytest.Config) -> Path:
    """The path of the env's candidate wheel. Of several, it is the first that gate.toml names."""
    wheels = _context(pytestconfig).config.wheels
    if not wheels:
        pytest.fail(
            'This env has no candidate wheel. Under [candidate] in gate.toml, add: wheels = ["dist/*.whl"]',
            pytrace=False,
        )
    return Path(wheels[0])


@pytest.fixture(scope="session")
def image_uri(
    request: pytest.FixtureRequest, candidate_image: str, region: str, gate_value: Callable[..., str]
) -> str:
    """The candidate image, else the value image_uri, else AWS's image of the env's framework and version."""
    if candidate_image:
        return candidate_image
    if named := gate_value("image_uri", "").replace("{region}", region):
        return (
            named.replace("{account}", request.getfixturevalue("account")) if "{account}" in named else named
        )
    if gate_value("framework", "") and not gate_value("docker_base_name", ""):
        image_uris = sdk.installed().image_uris()
        versions = {"version": gate_value("framework_version"), "py_version": gate_value("py_version")}
        instance_type = gate_value(f"{gate_value('processor')}_instance_type")
        return str(
            image_uris.retrieve(
                gate_value("framework"),
                region,
                instance_type=instance_type,
                image_scope="training",
                **versions,
            )
        )
    usual_tag = f"{gate_value('processor')}-{gate_value('py_version', '')}"
    names_nothing = not gate_value("docker_base_name", "") and gate_value("tag") == usual_tag
    if names_nothing and not _context(request.config).config.loopback_only:
        # A job on AWS needs an image that exists. This one has NumPy and the training toolkit.
        return str(sdk.installed().image_uris().retrieve("sklearn", region, version=_SMALL_IMAGE_VERSION))
    repository = (
        gate_value("docker_base_name", "") or next(iter(_context(request.config).config.regions.values())).env
    )
    account = request.getfixturevalue("account")
    return f"{account}.dkr.ecr.{region}.amazonaws.com/{repository}:{gate_value('tag')}"


@pytest.fixture(scope="session")
def note(pytestconfig: pytest.Config) -> Callable[[str], None]:
    """`note(text)` puts a line about the running test into the report."""
    context = _context(pytestconfig)
    return lambda text: context.journal.write(Note(context.attempt_id, str(text)))


@pytest.fixture(scope="session")
def record_metric(pytestconfig: pytest.Config) -> Callable[[str, SupportsFloat], None]:
    """`record_metric(name, value)` stores a number with the result, to be compared with a baseline."""
    context = pytestconfig.stash.get(CONTEXT, None)

    def record(name: str, value: SupportsFloat) -> None:
        __tracebackhide__ = True
        if not isinstance(name, str) or not name.strip():
            raise TypeError(f'record_metric needs a name first, such as "accuracy", and got {name!r:.100}.')
        try:
            number = metrics.finite(float(value))
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(
                f'record_metric needs one number for "{name}", and got {value!r:.100}.'
            ) from error
        if context:
            context.journal.write(MetricRecorded(context.attempt_id, name, number))

    return record


@pytest.fixture(scope="session")
def record_testsuite_property(
    pytestconfig: pytest.Config, record_testsuite_property: Callable[[str, object], None]
) -> Callable[[str, object], None]:
    """pytest's own fixture, which records nothing under xdist, made to reach the gate's JUnit files."""
    context = pytestconfig.stash.get(CONTEXT, None)

    def record(name: str, value: object) -> None:
        record_testsuite_property(name, value)
        if context:
            context.journal.write(PropertyRecorded(context.attempt_id, name, str(value), of_suite=True))

    return record


@pytest.fixture(scope="session")
def run_in_runtime(pytestconfig: pytest.Config) -> Callable[..., commands.Completed]:
    """`run_in_runtime(arguments, timeout=, cwd=, env=)` runs the runtime's Python on this machine."""
    return functools.partial(commands.run, _context(pytestconfig))
