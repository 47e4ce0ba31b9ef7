"""Shows how much a local job's metrics vary on a busy machine, and that real regressions stand out from that.

It exits with 1 if an unchanged candidate is not GO, or if a worse one is not NO-GO for the right metric.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from measuring import RELGATE, gate, measure

RUNS = 20
RULES = """
[[metrics]]
name = "accuracy"
better = "higher"
tolerance = 0.01
[[metrics]]
name = "cpu_seconds"
better = "lower"
tolerance = "50%"
[[metrics]]
name = "peak_memory_mb"
better = "lower"
tolerance = "25%"
"""
SCRIPT = """
import os
import numpy as np

rows, steps, noise = (float(os.environ[name]) for name in ("ROWS", "STEPS", "NOISE"))
random = np.random.default_rng(0)
features = random.normal(size=(int(rows), 100))
labels = features.sum(axis=1) + random.normal(size=len(features)) * noise > 0
weights = np.zeros(100)
for _ in range(int(steps)):
    start = random.integers(len(features) - 1000)
    batch, wanted = features[start : start + 1000], labels[start : start + 1000]
    weights += batch.T @ (wanted - 1 / (1 + np.exp(-batch @ weights))) / 10000
print("accuracy:", np.mean((features @ weights > 0) == labels))
"""
TRAINS = f"""
import json, os
from sagemaker.estimator import Estimator

def test_train(sagemaker_session, image_uri, role, tmp_path):
    (tmp_path / "train.py").write_text({SCRIPT!r})
    Estimator(
        image_uri, role, 1, "ml.c5.xlarge", entry_point=str(tmp_path / "train.py"),
        environment=json.loads(os.environ["SETTINGS"]), sagemaker_session=sagemaker_session,
        metric_definitions=[{{"Name": "accuracy", "Regex": "accuracy: (.*)"}}],
    ).fit()
"""
SOUND = {"ROWS": "250000", "STEPS": "40000", "NOISE": "1"}
WORSE = {
    "accuracy": {"NOISE": "2.6"},
    "cpu_seconds": {"STEPS": "84000"},
    "peak_memory_mb": {"ROWS": "540000"},
}


def run(root: Path, baseline: Path | str, settings: dict[str, str], exit_code: int = 0) -> None:
    variables = os.environ | {"SETTINGS": json.dumps(settings)}
    measure([*RELGATE, "run", "--baseline", baseline], root, variables, exit_code=exit_code)


def main() -> None:
    with gate(TRAINS, RULES) as root:
        latest = root / "reports" / "latest"
        run(root, "", SOUND)
        baseline = latest.resolve()
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                for _ in range(RUNS):
                    run(root, baseline, SOUND)
            finally:
                busy.kill()
        print(
            f"GO in {RUNS} runs of {RUNS}, with one core kept busy. The first value is the idle baseline's."
        )
        history = json.loads(subprocess.check_output([*RELGATE, "history", "--json"], cwd=root))
        for trend in history["metrics"]:
            span, spread = "{minimum:g} to {maximum:g}".format(**trend), trend["deviation"] / trend["median"]
            print(f"{trend['name']}: {trend['values'][0]:g}, then {span}, with a spread of {spread:.1%}")
        for name, changes in WORSE.items():
            run(root, baseline, SOUND | changes, exit_code=1)
            verdict = json.loads((latest / "verdict.json").read_text())
            print(verdict["decision"], *verdict["reasons"], sep="\n  ")
            if verdict["counts"]["passed"] != 1 or f"{name} has regressed" not in " ".join(
                verdict["reasons"]
            ):
                sys.exit(f"The run was not NO-GO for {name}, with its test passing.")


if __name__ == "__main__":
    main()
