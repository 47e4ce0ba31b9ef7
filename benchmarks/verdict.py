"""Measures `relgate verdict` on many JUnit files, against junitparser 4.0.2's merge and verify."""

import sys
import tempfile
from pathlib import Path

from measuring import RELGATE, measure
from uv import find_uv_bin

CASES = 500


def write_reports(folder: Path, files: int) -> None:
    folder.mkdir()
    for number in range(files):
        cases = "".join(
            f'<testcase classname="tests.integ.test_module_{number}" '
            f'name="test_training[case-{case}]" time="{case / 7:.3f}" />'
            for case in range(CASES)
        )
        header = f'name="pytest" errors="0" failures="0" skipped="0" tests="{CASES}" time="1"'
        (folder / f"{number}.xml").write_text(
            '<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite '
            f"{header}>{cases}</testsuite></testsuites>"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        measure([find_uv_bin(), "venv", "--python", sys.executable, "peer"], root)
        measure(
            [find_uv_bin(), "pip", "install", "--compile-bytecode", "--python", "peer", "junitparser==4.0.2"],
            root,
        )
        for files in (200, 2000):
            write_reports(root / str(files), files)
            merge = measure(["peer/bin/junitparser", "merge", "--glob", f"{files}/*.xml", "merged.xml"], root)
            verify = measure(["peer/bin/junitparser", "verify", "merged.xml"], root)
            ours = measure([*RELGATE, "verdict", "--junit", str(files), "--out", "out"], root)
            cpu, memory = merge.cpu + verify.cpu, max(merge.mebibytes, verify.mebibytes)
            print(
                f"{files} files: CPU {ours.cpu:.1f} s against {cpu:.1f} s, ratio {ours.cpu / cpu:.2f}; "
                f"memory {ours.mebibytes:.0f} MiB against {memory:.0f} MiB, "
                f"ratio {ours.mebibytes / memory:.2f}"
            )


if __name__ == "__main__":
    main()
