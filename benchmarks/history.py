"""Times `relgate history` over 1,000 runs of 100 tests, beside reading the same files with Python's json.

Each stored result is a copy of that of a real test with a real job, under another name and with other values.
"""

import json
import random
import sys
from pathlib import Path

from measuring import RELGATE, gate, measure, medians

RUNS, TESTS = 1000, 100
TRAINS = """
from sagemaker.estimator import Estimator

def test_train(sagemaker_session, image_uri, role, record_metric):
    session = {"sagemaker_session": sagemaker_session}
    Estimator(image_uri, role, 1, "ml.c5.xlarge", container_entry_point=["true"], **session).fit()
    record_metric("accuracy", 0.9)
    record_metric("loss", 0.2)
"""
READ_WITH_JSON = """
import json, pathlib
for path in pathlib.Path("history").glob("*/verdict.json"):
    json.loads(path.read_bytes())
"""


def store_runs(real: Path, reports: Path) -> None:
    verdict, chance = json.loads((real / "verdict.json").read_text()), random.Random(1)
    [result] = verdict["results"]
    for number in range(RUNS):
        run_id, results = f"20270101-{number:06}-abc123", []
        for test in range(TESTS):
            metrics = {
                name: value * chance.gauss(1, 0.02) for name, value in result["detail"]["metrics"].items()
            }
            outcome = "flaky" if chance.random() < 0.01 else "passed"
            detail = result["detail"] | {"metrics": metrics}
            results.append(
                result | {"test": f"{result['test']}[{test}]", "outcome": outcome, "detail": detail}
            )
        (reports / run_id).mkdir(parents=True)
        (reports / run_id / "plan.json").hardlink_to(real / "plan.json")
        stored = verdict | {"run_id": run_id, "results": results}
        (reports / run_id / "verdict.json").write_text(json.dumps(stored, separators=(",", ":")))


def main() -> None:
    with gate(TRAINS) as root:
        measure([*RELGATE, "run"], root)
        store_runs(root / "reports" / "latest", root / "history")
        size = sum(path.stat().st_size for path in root.glob("history/*/verdict.json"))
        seconds = medians(
            5,
            terminal=lambda: measure([*RELGATE, "history", "history"], root).seconds,
            as_json=lambda: measure([*RELGATE, "history", "history", "--json"], root).seconds,
            peer=lambda: measure([sys.executable, "-c", READ_WITH_JSON], root).seconds,
        )
    print(f"{size / 1e6:.0f} MB of verdicts, which json.loads alone reads in {seconds['peer']:.2f} s")
    for name in ("terminal", "as_json"):
        print(f"history, {name}: {seconds[name]:.2f} s, a ratio of {seconds[name] / seconds['peer']:.2f}")


if __name__ == "__main__":
    main()
