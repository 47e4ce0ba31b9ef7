"""A launch's junit.xml: it keeps every try, any tool can read it, and a change to it is noticed."""

import re
from xml.etree import ElementTree

import pytest

from relgate.evidence import junit, shard_report
from relgate.verdict.model import SHARD_REPORT_FORMAT, TryKind
from unit.builders import a_job, a_plan, a_report, a_try

PLAN = a_plan()
REPORT = a_report(
    PLAN,
    a_try("test_pass[a::b]", seconds=1.5, jobs=[a_job()], properties=[("accuracy", "0.9")]),
    a_try("test_fail", "failed", "<boom> & more", text="line 1\nline 2", output="printed", also=["again"]),
    a_try("test_infra", "infra", "throttled", transient=True),
    a_try("test_skip", "skipped", "not today"),
    a_try("test_missing", "missing", "interrupted"),
    a_try("test_left_out", "missing", "deselected", kind=TryKind.LEFT_OUT),
)


@pytest.fixture
def path(tmp_path):
    shard_report.write(tmp_path / "junit.xml", REPORT)
    return tmp_path / "junit.xml"


def test_a_report_reads_back_as_it_was_written(path):
    assert shard_report.read(path) == REPORT


def test_to_another_tool_only_a_pass_looks_like_one(path):
    results = {
        case.get("name"): [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        for case in ElementTree.parse(path).iter("testcase")
    }
    assert results == {
        "test_pass[a::b]": [],
        "test_fail": ["failure"],
        "test_infra": ["error"],
        "test_skip": ["skipped"],
        "test_missing": ["error"],
        "test_left_out": ["skipped"],
    }


def test_characters_that_xml_forbids_are_spelled_out(path):
    shard_report.write(path, a_report(PLAN, a_try("test_a", "failed", "\x1b[31mred\x00")))
    assert shard_report.read(path).tries[0].message == "red\\x00"


def test_a_property_of_a_test_cannot_be_taken_for_its_outcome(path):
    clash = [("relgate.outcome", "passed")]
    report = a_report(PLAN, a_try("test_a", "failed", "boom", properties=clash, suite_properties=clash))
    shard_report.write(path, report)
    assert shard_report.read(path) == report


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        pytest.param(r"<failure.*?</failure>", "", id="a failure is removed"),
        pytest.param(r'<testcase name="test_infra".*?</testcase>', "", id="a case is removed"),
        pytest.param(r'(<testcase name="test_pass.*?</testcase>)', r"\1\1", id="a case is repeated"),
        pytest.param('value="infra"', 'value="passed"', id="an outcome is changed"),
        pytest.param(PLAN.hash, "0" * 64, id="the plan is changed"),
        pytest.param("3.9.1", "3.9.2", id="the Python is changed"),
    ],
)
def test_an_altered_report_is_refused(path, pattern, replacement):
    altered, count = re.subn(pattern, replacement, path.read_text(), count=1, flags=re.DOTALL)
    assert count == 1
    path.write_text(altered)
    with pytest.raises(junit.Unreadable, match="was altered after it was written"):
        shard_report.read(path)


def test_the_report_of_another_tool_is_refused(path):
    path.write_text('<testsuite><testcase name="test_a"/></testsuite>')
    with pytest.raises(junit.Unreadable, match="was not written by relgate"):
        shard_report.read(path)


def test_a_report_of_a_newer_format_is_refused(path):
    shard_report.write(path, a_report(PLAN, format=SHARD_REPORT_FORMAT + 1))
    with pytest.raises(junit.Unreadable, match="is from a newer relgate"):
        shard_report.read(path)
