"""index.html, in Chromium."""

import os
import shutil
from datetime import date
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from playwright.sync_api import sync_playwright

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
    page.on("request", lambda request: request.url.endswith("index.html") or complaints.append(request.url))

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
    assert "another traceback" in page.inner_text("#blocking")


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
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert '<script>document.title="ran"</script>' in page.inner_text("#blocking pre")
    assert not {"\x1b", "\u202e"} & set(page.content())


@pytest.mark.parametrize("real", [True, False])
def test_only_real_aws_links_the_console_and_goes_unmarked(show, real):
    page = show(verdict(result("test_a", "failed", jobs=[job()]), backend="aws", real_aws=real))
    assert page.locator("#blocking a").evaluate_all("links => links.map(link => link.href)") == real * [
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


def test_of_very_many_external_results_it_shows_the_failure_and_counts_the_rest(show, repo):
    cases = "".join(f'<testcase name="test_{number}" time="0.1"/>' for number in range(5000))
    broken = '<testcase name="test_broken"><failure message="boom"/></testcase>'
    repo.write("all.xml", f'<testsuite name="unit">{cases}{broken}</testsuite>')
    repo.relgate("verdict", "--junit", "all.xml", "--out", "out", folder="out").expect("NO-GO")
    page = show(repo.root / "out")
    assert page.inner_text("h1") == "NO-GO"
    assert rows(page) == ["test_broken"]
    assert "5,000 passed" in page.inner_text("#tests")
    assert page.locator(".caveat, #candidate, #cost").count() == 0
    assert (repo.root / "out/index.html").stat().st_size < 50_000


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
