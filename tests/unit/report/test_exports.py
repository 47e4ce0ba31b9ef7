"""The merged JUnit file and the attestation, as the tools that read them understand them."""

import json
from xml.etree import ElementTree

import pytest

from relgate.candidate import Candidate
from relgate.evidence import external_junit
from relgate.report import exports
from unit.builders import EAST, ON_AWS, WEST, a_plan, a_suite, a_try, a_waiver, judge

COMMITTED = Candidate(commit="c" * 40, source="s")


def predicate(verdict, folder):
    (folder / "plan.json").write_text("{}")
    exports.write_attestation(verdict, folder / "plan.json", folder / "attestation.json")
    return json.loads((folder / "attestation.json").read_text())["predicate"]


def test_each_case_has_a_dotted_class_of_its_place_and_its_file(tmp_path):
    test = "suites/v1.2/test_a.py::TestOuter::TestInner::test_b[x.y::z]"
    verdict = judge(a_plan(test, regions=[WEST, EAST]), a_try(test), a_try(test, region=EAST))
    exports.write_junit(verdict, tmp_path / "junit.xml")
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert [(case.get("classname"), case.get("name"), case.get("file")) for case in cases] == [
        (
            f"demo.py39.{region}.suites.v1_2.test_a.TestOuter.TestInner",
            "test_b[x.y::z]",
            "suites/v1.2/test_a.py",
        )
        for region in (EAST, WEST)
    ]
    results, _ = external_junit.read([str(tmp_path / "junit.xml")])
    assert [(result.test, result.region) for result in results] == [(test, EAST), (test, WEST)]


def test_only_tests_that_passed_are_warned_about(tmp_path):
    plan = a_plan(
        "test_flaky",
        "test_waived",
        "test_skipped",
        suite=a_suite(retries=1, allow_skips={"test_skipped": "why"}),
    )
    tries = [
        a_try("test_flaky", "failed"),
        a_try("test_flaky"),
        a_try("test_waived", "failed"),
        a_try("test_skipped", "skipped"),
    ]
    said = predicate(judge(plan, *tries, waivers=[a_waiver("test_waived")]), tmp_path)
    lists = said["warnedTests"], said["failedTests"], said["configuration"][0]["annotations"]["notRunTests"]
    assert [[name.split()[0].partition("::")[2] for name in names] for names in lists] == [
        ["test_flaky"],
        ["test_waived"],
        ["test_skipped"],
    ]
    assert said["result"] == "WARNED"


@pytest.mark.parametrize(
    ("fields", "result"),
    [
        ({"options": ON_AWS, "candidate": COMMITTED}, "PASSED"),
        ({"candidate": COMMITTED}, "WARNED"),
        ({"options": ON_AWS, "candidate": Candidate(commit="c" * 40, uncommitted=["a.py"])}, "WARNED"),
        ({"options": ON_AWS, "candidate": COMMITTED, "scope": "demo"}, "WARNED"),
    ],
)
def test_only_a_run_that_verify_accepts_has_passed(tmp_path, fields, result):
    assert predicate(judge(a_plan("test_a", **fields), a_try("test_a")), tmp_path)["result"] == result
