"""JUnit files that take seconds to read."""

import csv
from datetime import date

import pytest

from harness import ROOT
from relgate.evidence import external_junit
from relgate.verdict.decide import decide_without_plan

CORPUS = ROOT.parent / "shared" / "junit-corpus"


def judge(path):
    results, problems = external_junit.read([str(path)], expect=None)
    return decide_without_plan(results, problems, {}, [], date.today())


@pytest.mark.skipif(not CORPUS.exists(), reason="the public JUnit files are not beside this checkout")
def test_public_files_read_as_they_are_labelled():
    rows = list(csv.DictReader((CORPUS / "expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert rows
    for row in rows:
        verdict = judge(CORPUS / row["file"])
        counts = verdict.counts
        found = [verdict.decision, counts["passed"] + counts["flaky"], counts["failed"], counts["skipped"]]
        assert found == [
            row["decision"],
            *(int(row[name] or 0) for name in ("passed", "failed", "skipped")),
        ], row["file"]


@pytest.mark.parametrize(
    "part", ["<system-out>{}</system-out>", '<properties><property name="p" value="{}"/></properties>']
)
def test_twelve_megabytes_of_output_do_not_block(tmp_path, part):
    text = part.format("line&#27;\x1b " * 1_200_000)
    (tmp_path / "report.xml").write_text(f'<testsuite><testcase name="x">{text}</testcase></testsuite>')
    assert judge(tmp_path / "report.xml").decision == "PASS"
