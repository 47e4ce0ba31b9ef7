"""Times fit() for a job of about 7 s, with the gate's faster polling and with the SDK's default polling."""

from measuring import RELGATE, gate, measure, noted, results

TESTS = """
import json, time
import pytest
import sagemaker.session
from sagemaker.estimator import Estimator

@pytest.mark.parametrize("polling", ["warm-up", "gate", "stock"])
def test_fit(polling, sagemaker_session, image_uri, role, tmp_path, monkeypatch, note):
    if polling == "stock":
        monkeypatch.setattr(sagemaker.session, "time", time)
    script = tmp_path / "train.py"
    script.write_text("" if polling == "warm-up" else "import time; time.sleep(6)")
    estimator = Estimator(
        image_uri, role, 1, "ml.c5.xlarge", entry_point=str(script), sagemaker_session=sagemaker_session
    )
    started = time.time()
    estimator.fit()
    seconds, job = time.time() - started, estimator.latest_training_job.describe()
    note(json.dumps([polling, seconds, (job["TrainingEndTime"] - job["TrainingStartTime"]).total_seconds()]))
"""


def main() -> None:
    with gate(TESTS) as root:
        measure([*RELGATE, "run", "--workers", "1"], root)
        for polling, fit, job in map(noted, results(root)):
            if polling != "warm-up":
                print(f"{polling}: fit() {fit:.1f} s, job {job:.1f} s, ratio {fit / job:.2f}")


if __name__ == "__main__":
    main()
