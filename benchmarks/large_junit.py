"""Measures `relgate verdict` under a 2 GB cap on memory: on long failures, and on input past each limit."""

import itertools
import json
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from measuring import RELGATE, Usage, measure

from relgate.evidence import junit

CAPPED = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh"]
TOTAL_BYTES = 1_500_000_000
MEBIBYTE = "x" * (1 << 20)
BARE_EXPAT = """
import sys, xml.parsers.expat
parser = xml.parsers.expat.ParserCreate()
with open(sys.argv[1], "rb") as file:
    while chunk := file.read(1 << 20):
        parser.Parse(chunk)
"""


def write(path: Path, parts: Iterable[str]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(itertools.chain(['<testsuite name="large">'], parts, ["</testsuite>"]))
    return path


def failures(size: int, *, in_message: bool) -> Iterable[str]:
    """Yield failures of about that many bytes. An emoji makes Python store four bytes for each character."""
    # A child's peak memory counts from this process's, so no piece is long.
    text = [*["a line of the traceback\n" * 41 + "-" * 16] * (size // 1000), "\N{COLLISION SYMBOL}"]
    start, end = ('<failure message="', '"/>') if in_message else ('<failure message="wrong">', "</failure>")
    for number in range(TOTAL_BYTES // size + 1):
        yield from (f'<testcase classname="c" name="test_{number}">', start, *text, end, "</testcase>")


def judge(report: Path, *, exit_code: int) -> Usage:
    command = [*CAPPED, *RELGATE, "verdict", "--junit", report.name, "--out", "out"]
    return measure(command, report.parent, exit_code=exit_code)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        report = Path(name, "report.xml")
        for size, in_message in ((99_000, False), (99_000, True), (10_000, False), (66_000_000, True)):
            write(report, failures(size, in_message=in_message))
            peer = measure([sys.executable, "-c", BARE_EXPAT, report], report.parent)
            ours = judge(report, exit_code=1)
            print(
                f"1.5 GB of failures of {size // 1000:,} kB, in their {'message' if in_message else 'text'}: "
                f"{ours.mebibytes:.0f} MiB and {ours.seconds:.0f} s, "
                f"which is {ours.seconds / peer.seconds:.1f} times the {peer.seconds:.0f} s of bare expat"
            )

        properties = (f'<property name="p{number}" value="v"/>' for number in range(500_000))
        usage = judge(write(report, ['<testcase name="t">', *properties, "</testcase>"]), exit_code=0)
        print(f"500,000 properties in one case: {usage.seconds:.1f} s")

        past_limits = {
            "a tag of 65 MiB": ['<testcase name="', *[MEBIBYTE] * 65, '"/>'],
            "a tag of 200 MiB": ['<testcase name="', *[MEBIBYTE] * 200, '"/>'],
            "a comment of 200 MiB": ["<!--", *[MEBIBYTE] * 200, "-->"],
            "elements nested a million deep": ["<testsuite>" * 1_000_000],
            "a file of over 2 GiB": [MEBIBYTE] * (junit.MAX_BYTES >> 20),
        }
        for what, parts in past_limits.items():
            usage = judge(write(report, parts), exit_code=3)
            reasons = json.loads(Path(name, "out", "verdict.json").read_bytes())["reasons"]
            print(f"{what}: refused in {usage.seconds:.1f} s with {usage.mebibytes:.0f} MiB. {reasons[0]}")


if __name__ == "__main__":
    main()
