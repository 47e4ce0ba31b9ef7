"""Whether a test applies in an env and a region."""

import pytest

from pytest_relgate._protocol import needs
from pytest_relgate._protocol.needs import Capabilities

TYPES = {"instance_type": "ml.c5.xlarge"}


def offer(**fields):
    return Capabilities(**{"env": "py39", "region": "west", "type_of_fixture": TYPES, **fields})


@pytest.mark.parametrize(
    ("need", "enough", "too_little", "reason"),
    [
        ("gpu", {"gpu": True}, {}, "needs a GPU"),
        ("processor=gpu", {"gpu": True, "processor": "gpu"}, {"processor": "gpu"}, "needs a GPU"),
        ("processor=cpu", {}, {"processor": "gpu"}, "is for a cpu image"),
        ("python3", {}, {"python2": True}, "is for a Python 3 image"),
        ("envs=py38|py39", {}, {"env": "py3"}, "is for the env py38 or py39"),
        ("regions=west", {}, {"region": "east"}, "is for the region west"),
        (
            "type=instance_type",
            {"types": ["ml.c5.xlarge"]},
            {"types": []},
            "needs ml.c5.xlarge, which west does not offer",
        ),
        (
            "type=ml.p3.2xlarge",
            {},
            {"types": ["ml.c5.xlarge"]},
            "needs ml.p3.2xlarge, which west does not offer",
        ),
        ("feature=spot", {}, {"features": []}, "needs spot, which west does not offer"),
        ("image=smdebug", {}, {"image_lacks": ["smdebug"]}, "needs smdebug, which the image lacks"),
    ],
)
def test_a_need_that_is_not_met_gives_its_reason(need, enough, too_little, reason):
    assert needs.why_not([need], offer(**enough)) == ""
    assert needs.why_not([need], offer(**too_little)) == reason


def test_a_missing_gpu_does_not_hide_another_reason():
    """A local run accepts the first as a gap, and not the second."""
    assert needs.why_not(["gpu", "regions=east"], offer()) == "is for the region east"


def test_only_the_envs_marker_says_which_env_a_test_is_for():
    assert needs.is_for(["gpu", "envs=py39"], "py39")
    assert not needs.is_for(["envs=py38"], "py39")


def test_instance_types_are_named_directly_or_through_a_fixture():
    listed = ["type=ml.p3.2xlarge", "type=instance_type", "type=ml.c5.xlarge", "gpu"]
    assert needs.instance_types(listed, offer()) == ["ml.c5.xlarge", "ml.p3.2xlarge"]
