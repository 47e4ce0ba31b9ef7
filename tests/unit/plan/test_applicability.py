"""Which tests a run requires where, and the values and image that each one gets."""

from pathlib import Path

import pytest

from pytest_relgate._protocol.events import CollectedTest
from relgate.config import EnvConfig, GateConfig, Offer, Project, RegionMode, SuiteConfig
from relgate.plan import applicability
from relgate.plan.model import Options
from unit.builders import EAST, ON_AWS, WEST, a_plan, a_suite

ENVS = ["py39", "py38"]


def a_gate(*, env=None, suite=None, **fields):
    envs = {"py39": EnvConfig(python="3.9.18", **env or {}), "py38": EnvConfig(python="3.8")}
    return GateConfig(envs=envs, suites={"demo": SuiteConfig(envs=ENVS, **suite or {})}, **fields)


def require(*needs, mode="all", labels=(), select="", envs=("py39",), offers=None, **plan_fields):
    """Return what is required of one test with these needs."""
    project = Project(Path(), a_gate(suite={"regions": RegionMode(mode)}, offers=offers or {}))
    plan = a_plan(suite=a_suite(mode, select=select), **plan_fields)
    inventory = {env: [CollectedTest("test_a", [*labels], [*needs])] for env in ENVS}
    return list(applicability.required_tests(project, plan, "demo", inventory, [*envs], [WEST, EAST]))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("all", [(WEST, [WEST]), (EAST, [EAST])]), ("any", [("", [WEST, EAST])]), ("none", [("", [""])])],
)
def test_the_region_mode_says_how_many_results_a_test_needs_and_where_it_can_run(mode, expected):
    assert [(result.region, result.regions) for result in require(mode=mode)] == expected


def test_a_region_without_the_instance_type_is_listed_with_the_reason():
    west, east = require("type=instance_type", offers={WEST: Offer(instance_types=[])})
    assert (west.regions, west.why_not) == ([], "needs ml.c5.xlarge, which us-west-2 does not offer")
    assert (east.regions, east.why_not, east.types) == ([EAST], "", ["ml.c5.xlarge"])


def test_a_test_fails_over_only_to_regions_in_which_it_applies():
    [result] = require(f"regions={EAST}", mode="any")
    assert (result.regions, result.why_not) == ([EAST], "")


@pytest.mark.parametrize(
    ("mode", "plan_fields", "why_not"),
    [
        ("any", {}, "needs a GPU"),
        ("any", {"gpu": True}, ""),
        ("any", {"options": ON_AWS}, ""),
        ("none", {"options": ON_AWS}, "needs a GPU"),
    ],
)
def test_a_gpu_comes_from_this_machine_or_from_a_job_on_sagemaker(mode, plan_fields, why_not):
    assert [result.why_not for result in require("gpu", mode=mode, **plan_fields)] == [why_not]


def test_a_test_that_is_marked_for_one_env_has_no_result_in_the_others():
    assert [result.env for result in require("envs=py38", mode="any", envs=ENVS)] == ["py38"]


def test_a_test_that_is_marked_for_no_env_of_the_suite_is_kept_as_a_gap():
    [result] = require("envs=py27", mode="any")
    assert (result.regions, result.why_not) == ([], "is for the env py27")


@pytest.mark.parametrize(
    ("labels", "count"), [(["release"], 1), (["release=1"], 1), (["nightly"], 0), ([], 0)]
)
def test_select_requires_only_the_tests_with_that_label(labels, count):
    assert len(require(mode="any", select="release", labels=labels)) == count


def test_a_value_comes_from_set_then_the_suite_then_the_env_then_the_top_level():
    gate = a_gate(
        values=dict.fromkeys("abcd", "top"),
        env={"values": dict.fromkeys("abc", "env")},
        suite={"values": dict.fromkeys("ab", "suite")},
    )
    values = applicability.values(gate, a_plan(options=Options(values={"a": "set"})), "demo", "py39")
    assert [values[name] for name in "abcd"] == ["set", "suite", "env", "top"]


def test_the_tag_and_the_instance_type_follow_the_processor():
    gate = a_gate(values={"processor": "gpu", "framework_version": "2.0"})
    values = applicability.values(gate, a_plan(), "demo", "py39")
    assert (values["tag"], values["instance_type"]) == ("2.0-gpu-py39", "ml.g4dn.xlarge")


@pytest.mark.parametrize(
    ("given", "suite", "image"),
    [
        ({"py39": "option"}, {"images": {"test_a": "test"}, "image": "suite"}, "option"),
        ({"py38": "option"}, {"images": {"test_a": "test"}, "image": "suite"}, "test"),
        ({}, {"images": {"test_b": "test"}, "image": "suite"}, "suite"),
        ({}, {}, "env"),
    ],
)
def test_an_image_comes_from_the_option_then_the_test_then_the_suite_then_the_env(given, suite, image):
    gate, plan = a_gate(env={"image": "env"}, suite=suite), a_plan(options=Options(images=given))
    assert applicability.image_of(gate, plan, "demo", "py39", "t.py::test_a") == image
