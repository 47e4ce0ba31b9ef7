"""Judging the JUnit files of other tools."""

import json
from datetime import date

import pytest

from relgate import cli
from relgate.evidence import external_junit, junit
from relgate.verdict.decide import decide_without_plan

OK = '<testcase classname="c" name="ok"/>'
GINKGO = (
    '<testsuite name="pkg"><properties><property name="SuiteSucceeded" value="{}"/></properties></testsuite>'
)


def judge(tmp_path, *patterns, expect=None, allow_skips=None):
    results, problems = external_junit.read(list(map(str, patterns)), expect=expect)
    return decide_without_plan(results, problems, allow_skips or {}, [], date.today())


def judge_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "report.xml").write_bytes(text.encode(encoding))
    return judge(tmp_path, tmp_path / "report.xml")


@pytest.mark.parametrize(
    ("text", "decision", "cause"),
    [
        (
            f'<testsuite>{OK}<testcase name="x"><skipped/><error message="late"/></testcase></testsuite>',
            "NO-GO",
            "late",
        ),
        (
            f"<testsuite>{OK}<testcase "
            'name="x"><failure>first\nsecond</failure><skipped/></testcase></testsuite>',
            "NO-GO",
            "first",
        ),
        (f'<testsuite name="s">{OK}<error message="of the suite"/></testsuite>', "NO-GO", "of the suite"),
        (
            f'<testsuites><testsuite>{OK}</testsuite><testcase name="x"><failure/></testcase></testsuites>',
            "NO-GO",
            "x failed",
        ),
        (
            f'<testsuites failures="1"><testsuite failures="0">{OK}</testsuite></testsuites>',
            "NO-GO",
            "header",
        ),
        (f'<testsuite>{OK}<testcase name="x" status="FAILED"/></testsuite>', "NO-GO", "FAILED"),
        (
            f'<j:TestSuite xmlns:j="u">{OK}<j:TestCase Name="x"><j:Failure/></j:TestCase></j:TestSuite>',
            "NO-GO",
            "x failed",
        ),
        (f'<testsuite>{OK}<testcase name="x" status="notrun"/></testsuite>', "INCOMPLETE", "notrun"),
        (
            f'<testsuite>{OK}<testcase name="x" status="run" result="suppressed"/></testsuite>',
            "INCOMPLETE",
            "skipped",
        ),
        (f'<testsuite>{OK}<testcase name="x" status="undefined"/></testsuite>', "INCOMPLETE", "undefined"),
        (f'<testsuite>{OK}<testcase name="x" status="hook_error"/></testsuite>', "NO-GO", "hook_error"),
        (f'<testsuite name="s" status="failed">{OK}</testsuite>', "NO-GO", "header"),
        (
            f'<testsuites>{OK}<testsuite name="s"><skipped/></testsuite></testsuites>',
            "INCOMPLETE",
            "s was skipped",
        ),
        ('<testsuite><testcase name="x" status="run" result="completed"/></testsuite>', "PASS", "1 test"),
        (f'<testsuite>{OK}<testcase time="1"/></testsuite>', "INCOMPLETE", "no name"),
        (f"<testsuite>\n{OK}\n<testcase", "INCOMPLETE", "line 3: it is cut short"),
        (f"<coverage>{OK}</coverage>", "INCOMPLETE", "not a JUnit report"),
        (f'<!DOCTYPE a [<!ENTITY e "x">]><testsuite>{OK}</testsuite>', "INCOMPLETE", "DTD"),
        (f"<testsuite>{OK}&e;</testsuite>", "INCOMPLETE", "undefined entity"),
        ("<testsuite>" * 201 + OK + "</testsuite>" * 201, "INCOMPLETE", "limit of 200"),
        (
            f'<testsuites tests="2" skipped="1"><testsuite>{OK}</testsuite></testsuites>',
            "INCOMPLETE",
            "counts 1 skipped",
        ),
        (
            '<testsuite skipped="2"><testcase name="x" status="skipped"><skipped/></testcase></testsuite>',
            "INCOMPLETE",
            "counts 2 skipped, but the cases show 1",
        ),
        (f'<testsuite name="s" disabled="2">{OK}</testsuite>', "INCOMPLETE", "counts 2 skipped"),
        (f'<testsuites>{OK}<testsuite name="s" status="skipped"/></testsuites>', "INCOMPLETE", "skipped"),
        (f"<testsuites>{OK}{GINKGO.format('false')}</testsuites>", "NO-GO", '"pkg" has SuiteSucceeded=false'),
        (f"<testsuites>{OK}{GINKGO.format('true')}</testsuites>", "PASS", "1 test"),
        (f'<testsuite tests="9" failures="0">{OK}{OK}</testsuite>', "PASS", "2 tests"),
        (
            f'\n <?xml version="1.0" encoding="UTF-16"?><testsuite><testsuite>{OK}</testsuite></testsuite>',
            "PASS",
            "1 test",
        ),
        (
            f"<testsuite>{OK}<system-out>\x1b[31m\x00&#27;&#x0;&#xD800;</system-out></testsuite>",
            "PASS",
            "1 test",
        ),
        (
            '<testsuite failures="1"><testcase name="x"><flakyFailure/></testcase></testsuite>',
            "PASS",
            "on a retry",
        ),
    ],
)
def test_a_report_is_judged_by_its_worst_element(tmp_path, text, decision, cause):
    verdict = judge_text(tmp_path, text)
    assert verdict.decision == decision
    assert cause in " ".join(verdict.reasons)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "utf-32-be", "cp1252"])
def test_the_encoding_is_detected_whatever_the_declaration_says(tmp_path, encoding):
    text = '<?xml version="1.0" encoding="utf-8"?>\r\n<testsuite><testcase name="café"/></testsuite>'
    assert [result.test for result in judge_text(tmp_path, text, encoding).results] == ["café"]


def test_a_declared_encoding_is_used(tmp_path):
    text = '<?xml version="1.0" encoding="Shift_JIS"?><testsuite><testcase name="試験"/></testsuite>'
    assert judge_text(tmp_path, text, "shift_jis").results[0].test == "試験"


@pytest.mark.parametrize(
    ("time", "seconds"),
    [
        ("1,234.56", 1234.56),
        ("1234,56", 1234.56),
        ("1.234,56", 1234.56),
        ("-3", 0),
        ("", 0),
        ("NaN", 0),
        ("soon", 0),
    ],
)
def test_a_time_is_read_in_any_notation_or_counts_as_zero(tmp_path, time, seconds):
    [result] = judge_text(tmp_path, f'<testsuite><testcase name="x" time="{time}"/></testsuite>').results
    assert result.seconds == seconds


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.xml").open("wb") as file:
        file.truncate(junit.MAX_BYTES + 1)
    assert "limit of 2 GiB" in judge(tmp_path, tmp_path).reasons[0]


def test_folders_globs_and_the_expected_number(tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.XML").write_text(f'<testsuite name="{name}">{OK}</testsuite>')
    assert judge(tmp_path, tmp_path, tmp_path / "a.*", expect=2).counts["passed"] == 2
    assert "Expected 3" in judge(tmp_path, tmp_path, expect=3).reasons[0]
    assert "No JUnit file" in judge(tmp_path, tmp_path, tmp_path / "c*.xml").reasons[0]
    (tmp_path / "c.xml").write_bytes((tmp_path / "a.XML").read_bytes())
    assert "copies" in judge(tmp_path, tmp_path, expect=3).reasons[0]


def test_the_rest_are_judged_beside_an_unreadable_file(tmp_path):
    (tmp_path / "a.xml").write_text("<testsuite>\n<oops")
    (tmp_path / "b.xml").write_text('<testsuite><testcase name="x"><failure/></testcase></testsuite>')
    verdict = judge(tmp_path, tmp_path)
    assert verdict.decision == "NO-GO"
    assert "a.xml, line 2" in verdict.reasons[1]


def test_the_command_line_with_waivers_and_allowed_skips_can_run_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = '<testcase name="bad"><failure/></testcase><testcase name="off[a=1]"><skipped/></testcase>'
    (tmp_path / "r.xml").write_text(f"<testsuite>{OK}{cases}</testsuite>")
    (tmp_path / "w.toml").write_text(
        '[[waivers]]\ntest = "bad"\nowner = "o"\nreason = "r"\nexpires = 2999-01-01'
    )
    command = ["verdict", "--junit", ".", "--out", "out"]
    assert cli.call(command) == 1
    assert cli.call([*command, "--waivers", "w.toml"]) == 3
    assert cli.call([*command, "--waivers", "w.toml", "--allow-skip", "off=by design"]) == 0
    assert len(json.loads((tmp_path / "out/verdict.json").read_text())["results"]) == 3


def test_an_input_is_never_overwritten_by_the_merged_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junit.xml").write_text(
        text := '<testsuite><testcase name="x"><failure/></testcase></testsuite>'
    )
    assert cli.call(["verdict", "--junit", ".", "--out", "."]) == 2
    assert cli.call(["verdict", "."]) == 3
    assert (tmp_path / "junit.xml").read_text() == text


def test_linked_folders_are_searched_once(tmp_path):
    for name in ("given", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "r.xml").write_text(f"<testsuite>{OK}</testsuite>")
    (tmp_path / "given" / "link").symlink_to(tmp_path / "other")
    (tmp_path / "other" / "back").symlink_to(tmp_path / "given")
    assert judge(tmp_path, tmp_path / "given").counts["passed"] == 2


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_wide_file_that_is_cut_within_a_character_is_cut_short(tmp_path, encoding):
    (tmp_path / "report.xml").write_bytes(f"<testsuite>{OK}</testsuite>".encode(encoding)[:61])
    verdict = judge(tmp_path, tmp_path / "report.xml")
    assert verdict.decision == "INCOMPLETE"
    assert "it is cut short" in verdict.reasons[0]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_wide_file_may_have_a_stray_newline_or_half_a_character(tmp_path, encoding):
    text = '<testsuite><testcase name="a\ud83db"/></testsuite>'
    (tmp_path / "report.xml").write_bytes(text.encode(encoding, "surrogatepass") + b"\n")
    verdict = judge(tmp_path, tmp_path / "report.xml")
    assert (verdict.decision, [result.test for result in verdict.results]) == ("PASS", ["a\ufffdb"])


def test_a_skip_that_only_a_header_counts_can_be_allowed_and_counts_once(tmp_path):
    cases = f'{OK}<testcase name="off"><skipped/></testcase>'
    (tmp_path / "r.xml").write_text(
        f'<testsuites skipped="2"><testsuite name="s" skipped="2">{cases}</testsuite></testsuites>'
    )
    assert judge(tmp_path, tmp_path, allow_skips={"off": "why"}).decision == "INCOMPLETE"
    verdict = judge(tmp_path, tmp_path, allow_skips={"off": "why", "s": "why"})
    assert (verdict.decision, verdict.counts["skipped"]) == ("PASS", 2)


@pytest.mark.parametrize(
    ("name", "content"), [("a.TRX", "<TestRun/>"), ("a.tap", "not ok 1"), ("a.xml.gz", "\x1f")]
)
def test_a_report_in_another_format_is_not_passed_over(tmp_path, name, content):
    (tmp_path / "good.xml").write_text(f"<testsuite>{OK}</testsuite>")
    (tmp_path / "notes.txt").write_text("This is no report.")
    assert judge(tmp_path, tmp_path).decision == "PASS"
    (tmp_path / name).write_text(content)
    verdict = judge(tmp_path, tmp_path)
    assert verdict.decision == "INCOMPLETE"
    assert name in verdict.reasons[0]


def test_less_text_is_kept_as_failures_add_up_but_no_failure_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(junit, "_TEXT_LIMITS", ((3000, 1000), (6000, 100)))
    case = f'<testcase name="x"><failure message="{"m" * 2000}">{"t" * 2000}end</failure></testcase>'
    for name in ("a", "b"):
        (tmp_path / f"{name}.xml").write_text(f"<testsuite>{case * 50}</testsuite>")
    verdict = judge(tmp_path, tmp_path)
    details = [result.detail for result in verdict.results]
    assert (verdict.decision, verdict.counts["failed"]) == ("NO-GO", 100)
    assert (len(details[0].message), details[0].text[-3:]) == (1000, "end")
    assert sum(len(detail.text) for detail in details) < 6000
    assert (details[-1].message, details[-1].text) == (junit.NOT_KEPT, "")


@pytest.mark.parametrize("markup", ['<p a=">{}"/>', "<!-- > {} -->", "<?p > {}?>"])
@pytest.mark.parametrize(("size", "decision"), [(1_990_000, "PASS"), (2_010_000, "INCOMPLETE")])
def test_the_limit_of_a_tag_is_exact_and_is_not_one_for_text(tmp_path, monkeypatch, markup, size, decision):
    monkeypatch.setattr(junit, "MAX_TAG", 2_000_000)
    verdict = judge_text(tmp_path, f"<testsuite>{markup.format('x' * size)}{'y' * 3_000_000}{OK}</testsuite>")
    assert verdict.decision == decision
    assert ("shorter messages" in verdict.reasons[0]) == (decision == "INCOMPLETE")


@pytest.mark.parametrize("padding", range(10))
def test_a_very_long_message_is_cut_between_its_characters_and_keeps_the_line_numbers(tmp_path, padding):
    message = "-" * padding + "&amp;\N{COLLISION SYMBOL}\n" * 200_000
    case = f'<testcase name="x"><failure message="{message}" type="&lt;"/></testcase>'
    (tmp_path / "long.xml").write_text(f"<testsuite>{case}{OK}</testsuite>")
    failed, passed = junit.Reader(tmp_path / "long.xml", junit.TextBudget())
    assert failed.message == message.replace("&amp;", "&").replace("\n", " ")[:100_000]
    assert (failed.outcome, passed.outcome) == ("failed", "passed")
    (tmp_path / "long.xml").write_text(f"<testsuite>{case}</wrong>")
    with pytest.raises(junit.Unreadable, match="line 200001: it is not well-formed"):
        list(junit.Reader(tmp_path / "long.xml", junit.TextBudget()))
