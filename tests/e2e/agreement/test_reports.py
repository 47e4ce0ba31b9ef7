"""Warnings, properties and any text of a test reach the reports."""

from xml.etree import ElementTree

import pytest
from junitparser import JUnitXml
from projects import FLAKE, expect_outcome

REPORTS = ["verdict.json", "summary.md", "index.html", "junit.xml"]

GREEN = f"""
import threading, unittest

def test_returns_false(): return False

def test_asserts_in_a_thread():
    def check(): assert 0
    thread = threading.Thread(target=check)
    thread.start()
    thread.join()

class TestPlain(unittest.TestCase):
    async def test_never_awaited(self): assert 0

def test_records(record_property, record_testsuite_property):
    record_property("accuracy", 0.97)
    record_property("data", "<digits & more>")
    record_testsuite_property("cuda", "11.7")
{FLAKE}
"""
WARNINGS = {
    "test_returns_false": "Test functions should return None",
    "test_asserts_in_a_thread": "Exception in thread",
    "test_never_awaited": "was never awaited",
}


def read(project, run, report):
    """Return the text of a report, joined into one line."""
    text = run.output if report == "terminal" else (project.latest / report).read_text(encoding="utf-8")
    return " ".join(text.split())


def properties(elements):
    found = (prop for element in elements for prop in element.findall("properties/property"))
    return {(prop.get("name"), prop.get("value")) for prop in found}


def cases(root, name):
    return [case for case in root.iter("testcase") if case.get("name") == name]


@pytest.fixture(scope="module")
def green(new_project):
    project = new_project().build(GREEN, suite="retries = 1")
    return project, project.relgate("run", "--workers", 2).expect("GO")


@pytest.fixture(params=["shard", "merged"])
def junit(green, request):
    folder = green[0].shards()[0] if request.param == "shard" else green[0].latest
    return ElementTree.parse(folder / "junit.xml").getroot()


@pytest.mark.xdist_group("green reports")
class TestGreenRun:
    @pytest.mark.parametrize("report", ["terminal", *REPORTS])
    @pytest.mark.parametrize("test", WARNINGS)
    def test_a_test_that_may_be_unable_to_fail_passes_with_pytests_warning(self, green, test, report):
        expect_outcome(green[1], test, "passed")
        assert WARNINGS[test] in read(*green, report)

    def test_a_recorded_property_belongs_to_its_case(self, junit):
        recorded = {("accuracy", "0.97"), ("data", "<digits & more>")}
        assert recorded <= properties(cases(junit, "test_records"))
        assert not recorded & properties(cases(junit, "test_returns_false"))

    def test_a_recorded_property_of_the_suite_belongs_to_the_suite(self, junit):
        assert ("cuda", "11.7") in properties(junit.iter("testsuite"))

    def test_the_merged_junit_shows_a_flaky_tests_failure_but_counts_it_as_passed(self, green):
        path = green[0].latest / "junit.xml"
        [case] = cases(ElementTree.parse(path).getroot(), "test_shaky")
        [failure] = case.findall("flakyFailure")
        assert "bad luck" in failure.get("message")
        for suite in JUnitXml.fromfile(str(path)):
            assert (suite.failures, suite.errors) == (0, 0)
            assert all(case.is_passed for case in suite)


NAME = r"r\udce9.csv"
ODD_TEXTS = {
    "test_logs": ('logging.warning("%s", NAME)', "passed"),
    "test_logs_and_fails": ('logging.warning("%s", NAME); assert 0', "failed"),
    "test_prints_bytes": (r'os.write(1, b"r\xe9.csv\x00")', "passed"),
    "test_raises": ('raise ValueError("cannot read " + NAME)', "failed"),
    "test_raises_in_teardown": ("request.addfinalizer(lambda: pytest.fail(NAME))", "failed"),
    "test_skips": ("pytest.skip(NAME)", "skipped"),
    "test_warns": ("warnings.warn(NAME)", "passed"),
    "test_notes": ("note(NAME)", "passed"),
    "test_records": ('record_property("file", NAME)', "passed"),
    "test_raises_what_xml_forbids": (r'raise ValueError("a\x00b\uffffc")', "failed"),
    "test_after_them_all": ("pass", "passed"),
}
ODD = 'import logging, os, warnings, pytest\nNAME = os.fsdecode(b"r\\xe9.csv")\n' + "".join(
    f"def {test}(request, note, record_property): {body}\n" for test, (body, _) in ODD_TEXTS.items()
)


@pytest.fixture(scope="module")
def odd(new_project):
    project = new_project().build(ODD)
    return project, project.relgate("run", "--workers", 1)


@pytest.mark.xdist_group("odd texts")
class TestLoneSurrogates:
    def test_each_test_keeps_its_outcome(self, odd):
        assert odd[1].expect("NO-GO").outcomes() == {
            test: outcome for test, (_, outcome) in ODD_TEXTS.items()
        }

    def test_the_text_is_escaped_with_backslashes(self, odd):
        run = odd[1].expect("NO-GO")
        expect_outcome(run, "test_raises", "failed", f"cannot read {NAME}")
        expect_outcome(run, "test_raises_in_teardown", "failed", NAME)
        expect_outcome(run, "test_skips", "skipped", NAME)
        expect_outcome(run, "test_raises_what_xml_forbids", "failed", r"a\x00b\uffffc")
        assert NAME in run.results("test_logs_and_fails")[0]["detail"]["output"]
        assert run.results("test_notes")[0]["detail"]["tries"][0]["notes"] == [NAME]
        merged = ElementTree.parse(odd[0].latest / "junit.xml").getroot()
        assert ("file", NAME) in properties(cases(merged, "test_records"))

    @pytest.mark.parametrize("report", ["terminal", *REPORTS])
    def test_the_text_is_in_every_report(self, odd, report):
        odd[1].expect("NO-GO")
        assert "udce9.csv" in read(*odd, report)


def test_a_passing_test_that_logs_a_lone_surrogate_is_go(project):
    tests = 'import logging, os\ndef test_a(): logging.warning("%s", os.fsdecode(b"r\\xe9.csv"))'
    project.build(tests).relgate("run").expect("GO")


def test_an_id_with_a_lone_surrogate_is_inventoried_run_and_retried(project):
    tests = r"""
        import os, pytest, events
        @pytest.mark.parametrize("name", [os.fsdecode(b"r\xe9.csv"), "bell\x07", "ré.csv"])
        def test_reads(name): assert not (name.endswith(".csv") and events.first_time("read"))
        """
    # pytest's own cache cannot store such an id.
    ini = """
        [pytest]
        addopts = -p no:cacheprovider
        disable_test_id_escaping_and_forfeit_all_rights_to_community_support = true
        """
    run = project.build(tests, {"pytest.ini": ini}, suite="retries = 1").relgate("run", "--workers", 1)
    assert run.expect("GO").outcomes() == {
        f"test_reads[{NAME}]": "flaky",
        r"test_reads[bell\x07]": "passed",
        "test_reads[ré.csv]": "passed",
    }
