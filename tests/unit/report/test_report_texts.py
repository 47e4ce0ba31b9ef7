"""summary.md, GitHub Actions, and the rules that all renderings share."""

import pytest
from markdown_it import MarkdownIt

from relgate.errors import Undecidable
from relgate.report import exports, labels, markdown, page, publishing
from relgate.verdict.explain import cause
from unit.report.sample_verdicts import full_of_markup, job, result, verdict

LIMIT = 1 << 20
FAILED_JOB = (
    "Error for Training job job-1: Failed. Reason: AlgorithmError: ExecuteUserScriptError:\nExitCode 1\n"
)


@pytest.fixture(autouse=True)
def step_summary(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "step"))
    return tmp_path / "step"


def rendered(text):
    return MarkdownIt().enable(["table", "strikethrough"]).render(text)


def commands(capsys):
    return [line for line in capsys.readouterr().out.splitlines() if line.lstrip().startswith("::")]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("assert 1 == 2\n where", "assert 1 == 2"),
        ("AssertionError: \nNot equal to tolerance", "AssertionError: Not equal to tolerance"),
        ("The job job-1 was stopped, unlike job-10", "The job … was stopped, unlike job-10"),
        (
            FAILED_JOB + 'ErrorMessage "raise KeyError(key)\n KeyError: \'x\'"\nCommand "python train.py"',
            "The script failed: KeyError: 'x'",
        ),
        ("", ""),
    ],
)
def test_a_cause_names_the_fault_and_not_the_job(message, expected):
    assert cause(message, [job()]) == expected


def test_the_log_of_the_host_that_failed_comes_first():
    tail = "--- job-1/algo-1-17 ---\nfine\n--- job-1/algo-2-17 ---\nERROR boom"
    logs = labels.host_logs(result("test_a", "failed", jobs=[job(log_tail=tail)]))
    assert logs == [("End of the log of algo-2", "ERROR boom"), ("End of the log of algo-1", "fine\n")]


def test_the_timeline_cuts_out_the_pause_before_a_resume():
    line = page.timeline_of(verdict(result("test_a", started=1000), result("test_b", started=9010)))
    assert ([bar.start for bar in line.bars], line.span, line.paused) == ([0, 10], 20, 8000)


@pytest.mark.parametrize(
    "text", ["1. a", "- a", "# a", "_a_ *b* ~~c~~ `d`", "[a](b) ![a](b)", "a\\|b", "a_b"]
)
def test_plain_text_renders_as_itself(text):
    assert rendered(markdown.plain(text)) == f"<p>{text}</p>\n"


def test_text_from_tests_stays_text_in_markdown_and_in_the_log(tmp_path, capsys):
    publishing.publish(full_of_markup(), tmp_path)
    page = rendered((tmp_path / "summary.md").read_text())
    assert "&lt;script&gt;" in page
    for forged in ("<script", "<img", "<a ", "<h1", "<strong>bold"):
        assert forged not in page
    output = capsys.readouterr().out
    assert not {"\x1b", "\x07", "\u202e"} & set(output)
    assert "##[" not in output
    ours = [line for line in output.splitlines() if line.lstrip().startswith("::")]
    assert [line.partition("=")[0] for line in ours] == ["::error file", "::error title"]
    assert all("100%250A" in line for line in ours)


def test_a_failure_is_annotated_at_its_line(tmp_path, capsys):
    texts = {
        "message": "50% off",
        "text": "suites/demo/test_demo.py:7: AssertionError",
        "rerun": "nox -s demo",
    }
    publishing.publish(verdict(result("test_a[x:y]", "failed", **texts)), tmp_path)
    assert commands(capsys)[0] == (
        "::error file=suites/demo/test_demo.py,line=7,title=test_a[x%3Ay] (demo%2C py39%2C us-west-2)"
        "::50%25 off%0Anox -s demo"
    )


def test_a_go_has_its_notes_and_no_annotation(tmp_path, capsys, step_summary):
    publishing.publish(verdict(result("test_a", notes=["TorchScript stood in for XLA"])), tmp_path)
    assert step_summary.read_text() == (tmp_path / "summary.md").read_text()
    assert step_summary.read_text().startswith("## GO (local)")
    assert "TorchScript stood in for XLA" in step_summary.read_text()
    assert commands(capsys) == []


@pytest.mark.parametrize("written", [0, LIMIT - 20_000])
def test_many_long_failures_stay_within_githubs_limits(tmp_path, capsys, step_summary, written):
    step_summary.write_text("x" * written)
    text = ("é" * 500 + "\n") * 100
    failures = (result(f"test_{n}", "failed", message=f"error {n}", text=text) for n in range(300))
    publishing.publish(verdict(*failures), tmp_path)
    added = step_summary.read_text().removeprefix("x" * written)
    assert added.lstrip().startswith("## NO-GO")
    assert "300 failed" in added
    assert added.count("```") % 2 == 0
    assert step_summary.stat().st_size <= LIMIT
    assert len(commands(capsys)) == 10


def test_an_unwritable_step_summary_costs_no_verdict(tmp_path, capsys, step_summary):
    step_summary.mkdir()
    publishing.publish(verdict(result("test_a")), tmp_path)
    assert "Warning: GITHUB_STEP_SUMMARY" in capsys.readouterr().out
    assert (tmp_path / "verdict.json").exists()


def test_a_failed_write_leaves_no_page_that_says_go(tmp_path, monkeypatch):
    def full_disk(*_):
        raise Undecidable("no space")

    monkeypatch.setattr(exports, "write_json", full_disk)
    with pytest.raises(Undecidable):
        publishing.publish(verdict(result("test_a")), tmp_path)
    assert list(tmp_path.iterdir()) == []
