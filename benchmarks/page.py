"""Times index.html with 50,000 results in Chromium, against a page that has them as a plain table.

Run it with the Python of `nox -s tests`, which has Playwright.
"""

import shutil
import tempfile
import time
from pathlib import Path

from measuring import RELGATE, measure, medians
from playwright.sync_api import Page, sync_playwright

RESULTS, FILES = 50_000, 50
QUIET = [f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")]
PAINTED = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
SEARCHES = ["test_49999", "KeyError", "e", "absent"]


def write_files(root: Path) -> None:
    """One result in ten is a failure with a traceback of 20 lines, and there are 100 causes."""
    frames = '  File "module.py", line 1, in call\n    return call(x)\n' * 10
    for file in range(FILES):
        cases = []
        for number in range(file, RESULTS, FILES):
            error = f"KeyError: {number // 500}"
            failure = (
                f'<failure message="{error}">{frames}{error}</failure>' if number // FILES % 10 == 0 else ""
            )
            cases.append(
                f'<testcase classname="tests.test_a" name="test_{number}" time="0.1">{failure}</testcase>'
            )
        (root / f"{file}.xml").write_text(f'<testsuite name="unit">{"".join(cases)}</testsuite>')
    rows = "".join(f"<tr><td>tests.test_a::test_{number}<td>passed" for number in range(RESULTS))
    (root / "plain.html").write_text(f"<!doctype html><table>{rows}</table>")


def seconds_to_open(page: Page, path: Path) -> float:
    page.goto("about:blank")
    started = time.perf_counter()
    page.goto(path.as_uri())
    page.evaluate(PAINTED)
    return time.perf_counter() - started


def seconds_to_search(page: Page, path: Path, words: str) -> float:
    """The page is opened anew, since its first search is the slowest."""
    seconds_to_open(page, path)
    started = time.perf_counter()
    page.fill("#search", words)
    page.evaluate(PAINTED)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        root = Path(name)
        write_files(root)
        measure([*RELGATE, "verdict", "--junit", "*.xml", "--out", "out"], root, exit_code=1)
        report = root / "out" / "index.html"
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        seconds = medians(
            5,
            report=lambda: seconds_to_open(page, report),
            plain=lambda: seconds_to_open(page, root / "plain.html"),
            **{words: lambda words=words: seconds_to_search(page, report, words) for words in SEARCHES},
        )
        print(f"The page of {report.stat().st_size / 1e6:.1f} MB opens in {seconds['report']:.2f} s.")
    print(f"The plain table opens in {seconds['plain']:.2f} s.")
    for words in SEARCHES:
        print(f'The search for "{words}" takes {seconds[words] * 1000:.0f} ms.')


if __name__ == "__main__":
    main()
