"""Times the start of a run's first test with a changed candidate wheel, against that with an unchanged one.

The env is this repository's largest, and the wheel goes into both of its venvs.
"""

import itertools
import shutil
import time
import zipfile
from pathlib import Path

from measuring import RELGATE, ROOT, gate, measure, medians, results

ENV = "huggingface-py38"
SETTINGS = f"""
regions = ["us-west-2"]
[candidate]
wheels = ["dist/*.whl"]
importable = true
[envs.{ENV}]
python = "3.8"
[suites.bench]
envs = ["{ENV}"]
"""
TEST = "def test_imports(): import ours"
VERSIONS = itertools.count()


def build(root: Path) -> None:
    """Write a wheel of 200 modules, which differs from the one before."""
    functions = "".join(f"def function_{number}(x):\n    return x + {number}\n" for number in range(100))
    modules = {f"ours/module_{number}.py": functions for number in range(199)}
    modules["ours/__init__.py"] = f"BUILD = {next(VERSIONS)}"
    modules["ours-1.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: ours\nVersion: 1\n"
    modules["ours-1.dist-info/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    modules["ours-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in modules)
    (root / "dist").mkdir(exist_ok=True)
    with zipfile.ZipFile(root / "dist/ours-1-py3-none-any.whl", "w") as archive:
        for name, text in modules.items():
            archive.writestr(name, text)


def seconds_to_first_test(root: Path, *, changed: bool) -> float:
    if changed:
        build(root)
    started = time.time()
    measure([*RELGATE, "run"], root)
    return float(results(root)[0]["detail"]["tries"][0]["started"] - started)


def main() -> None:
    with gate(TEST) as root:
        shutil.copytree(ROOT / "envs" / ENV, root / "envs" / ENV)
        (root / "gate.toml").write_text(SETTINGS)
        (root / "suites/bench/inventory.txt").write_text(
            f"[{ENV}]\nsuites/bench/test_bench.py::test_imports\n"
        )
        seconds = medians(
            5,
            changed=lambda: seconds_to_first_test(root, changed=True),
            warm=lambda: seconds_to_first_test(root, changed=False),
        )
    more = seconds["changed"] - seconds["warm"]
    print(f"first test after {seconds['warm']:.1f} s, and with a changed wheel after {more:.1f} s more")


if __name__ == "__main__":
    main()
