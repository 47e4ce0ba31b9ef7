"""index.html, in Chromium."""

import os
import shutil
from datetime import date
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from harness import Repo
from relgate.candidate import Candidate
from relgate.config import MetricRule, Waiver
from relgate.report import publishing
from relgate.verdict.model import Changes, Comparison, Gap, MetricStatus, Outcome, PackageChange
from unit.report.sample_verdicts import MARKUP, full_of_markup, job, result, verdict

QUIET = [f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("there is no chromium on PATH")
    assert chromium, "CI must have chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--no-first-run"])


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    """Open a verdict's page, or a folder's. It must load nothing but itself, and raise no error."""
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    page, complaints = browser.new_page(), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on(
        "request",
        lambda request: (
            request.url.partition("#")[0].endswith("index.html") or complaints.append(request.url)
        ),
    )

    def open_page(what):
        if not isinstance(what, Path):
            publishing.publish(what, tmp_path)
        page.goto(((what if isinstance(what, Path) else tmp_path) / "index.html").as_uri())
        return page

    yield open_page
    page.close()
    assert complaints == []


def mixed():
    waiver = Waiver(test="test_known", owner="team-a", reason="fixed upstream", expires=date(2027, 2, 1))
    return verdict(
        result("test_good", notes=["TorchScript stood in for XLA"]),
        result("test_good", "failed", region="us-east-1", message="KeyError: 'x'", text="the traceback"),
        result("test_other", "failed", message="KeyError: 'x'", text="another traceback"),
        result("test_shaky", "flaky", message="timed out"),
        result("test_known", "waived", message="old bug", excused=Outcome.FAILED, waivers=[waiver]),
        waivers=[waiver],
        not_covered=[Gap(suite="demo", test="test_gpu", why="needs a GPU", accepted="there is none")],
    )


def rows(page):
    return page.locator(".grid tbody tr:visible summary").all_inner_texts()


def test_the_decision_comes_first_and_every_kind_of_result_has_its_place(show):
    page = show(mixed())
    assert page.inner_text("body").startswith("LOCAL RUN")
    assert page.inner_text("h1") == "NO-GO LOCAL RUN"
    assert page.locator("#blocking h3").all_text_contents() == ["✕ 2 failed KeyError: 'x'"]
    cells = page.locator(".grid tbody tr").first.locator("td .badge")
    assert cells.all_inner_texts() == ["✕ failed", "✓ passed"]
    expected = {
        "notes": "TorchScript stood in for XLA",
        "waivers": "fixed upstream",
        "not-covered": "needs a GPU",
        "tolerated": "timed out",
        "timeline": "test_shaky",
    }
    for section, words in expected.items():
        assert words in page.inner_text(f"#{section}")


def test_the_keyboard_is_enough(show):
    page = show(mixed())
    page.keyboard.press("/")
    page.keyboard.type("SHAKY")
    assert rows(page) == ["test_shaky"]
    assert not page.is_visible("#blocking")
    page.keyboard.press("Escape")
    assert len(rows(page)) == 4
    page.press("[data-filter=failed]", "Enter")
    assert rows(page) == ["test_good", "test_other"]
    assert "another traceback" not in page.inner_text("#blocking")
    page.locator(".grid td a:visible").last.press("Enter")
    expect(page.locator("#blocking")).to_contain_text("another traceback", use_inner_text=True)


def test_it_follows_the_systems_theme_and_fits_a_phone(show):
    page = show(mixed())
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light


def test_text_from_tests_stays_text(show):
    page = show(full_of_markup())
    assert page.title().startswith("NO-GO")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert '<script>document.title="ran"</script>' in page.inner_text("#blocking pre")
    page.fill("#search", "document.title")
    page.click("#list summary")
    assert '<script>document.title="ran"</script>' in page.inner_text("#list pre")
    assert not {"\x1b", "\u202e"} & set(page.content())


@pytest.mark.parametrize("real", [True, False])
def test_only_real_aws_links_the_console_and_goes_unmarked(show, real):
    page = show(verdict(result("test_a", "failed", jobs=[job()]), backend="aws", real_aws=real))
    assert page.locator("#blocking a:not([href^='#'])").evaluate_all(
        "links => links.map(link => link.href)"
    ) == real * [
        "https://console.aws.amazon.com/sagemaker/home?region=us-west-2#/jobs/job-1",
        "https://console.aws.amazon.com/cloudwatch/home?region=us-west-2#logStream:"
        "group=/aws/sagemaker/TrainingJobs;prefix=job-1/;streamFilter=typeLogStreamPrefix",
    ]
    assert page.is_visible(".caveat") != real


def test_a_failed_job_is_explained_in_a_moved_copy_of_the_run(show, repo, tmp_path):
    tests = """
        import jobs
        def test_trains():
            job = jobs.wait(jobs.start("raise KeyError('no such layer')"))
            assert job["TrainingJobStatus"] == "Completed", job["FailureReason"]
    """
    repo.create(tests, regions="any").relgate("run").expect("NO-GO")
    page = show(Path(shutil.move(repo.latest.resolve(), tmp_path / "a copy")))
    blocking = page.inner_text("#blocking")
    for words in ("KeyError: 'no such layer'", "End of the log of algo-1", "nox -s demo -- --env py39"):
        assert words in blocking
    urls = page.locator("a:not([href^='#'])").evaluate_all("links => links.map(link => link.href)")
    paths = {Path(unquote(urlparse(url).path)) for url in urls}
    assert {"algo-1.log", "pytest.log", "plan.json"} <= {path.name for path in paths}
    assert all(path.is_file() and path.is_relative_to(tmp_path / "a copy") for path in paths)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Return the reports of two files whose suites have one name, with 5,000 results and 500 causes."""
    repo = Repo(tmp_path_factory.mktemp("large"))
    for file in "ab":
        cases = [f'<testcase name="test_{file}{number}" time="{number / 100}"/>' for number in range(2249)]
        cases.append(rf'<testcase name="test_{file}[caf\xe9]"/>')
        for number in range(250):
            failure = f'<failure message="error {file}{number}">trace-{file}{number}.</failure>'
            second = f'<error message="second-{file}{number}."/>'
            cases.append(f'<testcase name="test_broken_{file}{number}">{failure}{second}</testcase>')
        of_suite = f'<error message="setup">suite-trace-{file}</error><system-out>output-{file}</system-out>'
        repo.write(f"{file}.xml", f'<testsuite name="unit">{"".join(cases)}{of_suite}</testsuite>')
    repo.relgate("verdict", "--junit", "a.xml", "b.xml", "--out", "out", folder="out").expect("NO-GO")
    return repo.root / "out"


def found(page):
    return page.locator("#list > details > summary strong").all_inner_texts()


def test_a_search_finds_any_result_marks_it_and_brings_it_into_view(show, large):
    page = show(large)
    assert page.locator(".caveat, #candidate, #cost").count() == 0
    for words, test in [
        ("test_b2248", "test_b2248"),
        ("TRACE-B249.", "test_broken_b249"),
        ("second-a200.", "test_broken_a200"),
        ("café b.xml", "test_b[café]"),
    ]:
        page.fill("#search", words)
        assert (found(page), page.inner_text("#matches")[:10]) == ([test], "1 of 5,000")
        expect(page.locator("#list mark").first).to_be_in_viewport()
        assert page.locator("#blocking, #suites, #suite-texts").locator("visible=true").count() == 0
    page.fill("#search", "test_absent")
    assert page.inner_text("#matches").startswith("0 of 5,000")


def test_every_failure_can_be_reached_and_has_a_link_that_works_in_an_open_page(show, large):
    page = show(large)
    page.click("[data-filter=failed]")
    while page.is_visible("#more"):
        page.click("#more")
    assert len(set(found(page))) == 500
    page.locator("#list > details > summary").last.click()
    address = page.locator("#list a").evaluate("link => link.href")
    page.keyboard.press("Escape")
    page.goto(address)
    expect(page.get_by_text("trace-b249.")).to_be_in_viewport()
    page.locator("#reasons a").nth(2).click()
    expect(page.locator("#blocking .linked")).to_contain_text("trace-a0.")


def test_back_restores_a_search_and_then_the_whole_page(show):
    page = show(mixed())
    page.fill("#search", "other")
    page.click(".grid td a:visible")
    expect(page.locator("#search")).to_have_value("")
    page.go_back()
    expect(page.locator("#search")).to_have_value("other")
    assert rows(page) == ["test_other"]
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    assert (len(rows(page)), page.locator("mark").count(), page.is_visible("#waivers")) == (4, 0, True)


def test_files_are_kept_apart_with_their_suites_texts_and_the_slowest_tests_are_shown(show, large):
    page = show(large)
    assert [" ".join(row.split()) for row in page.locator("#suites tbody tr").all_inner_texts()] == [
        f"unit {file}.xml ✕ 250 failed ✓ 2,250 passed" for file in "ab"
    ]
    assert all(words in page.text_content("#suite-texts") for words in ("suite-trace-a", "output-b"))
    assert page.locator("#slowest tbody th").first.inner_text() == "test_a2248 unit, a.xml"


def test_on_a_phone_the_first_screen_has_the_counts_and_the_commit_and_nothing_overflows(show):
    regions = ["us-west-2", "us-east-1", "eu-west-1", "ap-northeast-1"]
    failures = [
        result(f"test_{'long_' * 12}{region}", "failed", region=region, message=f"{region} {'words ' * 60}")
        for region in regions
    ]
    page = show(verdict(*failures, candidate=Candidate(commit="abcdef" * 6)))
    page.set_viewport_size({"width": 390, "height": 700})
    for part in ("#tally code", "#reasons summary"):
        expect(page.locator(part)).to_be_in_viewport()
    overflows = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).map(box => box.outerHTML)"
    assert page.locator("html, .scroll, .axis").evaluate_all(overflows) == []


def test_a_tests_time_does_not_include_its_waiting(show):
    waits = result("test_waits")
    waits.detail.tries[0] = replace(waits.detail.tries[0], waited=8)
    page = show(verdict(waits))
    assert page.locator("#slowest td, #timeline td.time").all_inner_texts() == ["2.0 s", "2.0 s"]


def test_each_metric_is_plotted_against_its_tolerance_on_a_narrow_screen(show):
    def compared(name, status, value, better="higher", limit=0.8):
        rule = MetricRule(name=name, better=better, tolerance=0.1)
        place = {"suite": "demo", "env": "py39", "region": "", "test": "test_a"}
        return Comparison(
            name=name, rule=rule, status=status, value=value, baseline=0.9, limit=limit, **place
        )

    metrics = [
        compared("accuracy", MetricStatus.WITHIN, 0.85),
        compared(MARKUP, MetricStatus.REGRESSED, 1.5, "lower", 1.0),
    ]
    tests = {"new_failures": [], "fixed": ["test_fixed"], "added": [MARKUP], "removed": []}
    packages = [PackageChange(venv="py39 sdk", name="boto3", before="1.0", after="")]
    changes = Changes(run_id="run-0", plan_hash="", sha256="", commit="", packages=packages, **tests)
    page = show(verdict(result("test_a"), metrics=metrics, baseline=changes))
    page.set_viewport_size({"width": 390, "height": 800})
    dots, bands = (
        [box.bounding_box() for box in page.locator(f".plot {part}").all()] for part in (".dot", ".tolerance")
    )
    assert [dot["x"] > band["x"] for dot, band in zip(dots, bands, strict=True)] == [False, True]
    assert max(band["x"] + band["width"] for band in bands) <= 390
    text = page.inner_text("#baseline")
    assert all(words in text for words in ("Fixed tests: 1", "Removed tests: none", "boto3", "<script>"))


@pytest.mark.parametrize("words", ["ModuleNotFoundError", "caf\\xe9", "café"])
def test_a_search_finds_a_quoted_error_and_both_spellings_of_an_id(show, words):
    message = "AssertionError: it failed:\nModuleNotFoundError: absent"
    page = show(verdict(result("test_a[caf\\xe9]", "failed", message=message), result("test_b")))
    page.fill("#search", words)
    expect(page.locator("#matches")).to_contain_text("1 of 2 results")
