"""Times SDK 3's train() for a job of about 7 s, with the gate's faster polling and with the SDK's own."""

import statistics

from measuring import RELGATE, gate, measure, noted, results

TESTS = """
import json, time
import pytest
import sagemaker.core.resources
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import SourceCode

@pytest.mark.parametrize("polling", ["warm-up", *["gate", "stock"] * 3])
def test_train(polling, sagemaker_session, image_uri, role, tmp_path, monkeypatch, note):
    if polling == "stock":
        monkeypatch.setattr(sagemaker.core.resources, "time", time)
    (tmp_path / "train.py").write_text("" if polling == "warm-up" else "import time; time.sleep(6)")
    code = SourceCode(source_dir=str(tmp_path), entry_script="train.py")
    trainer = ModelTrainer(
        training_image=image_uri, role=role, source_code=code, sagemaker_session=sagemaker_session
    )
    started = time.time()
    trainer.train()
    seconds, job = time.time() - started, trainer._latest_training_job
    note(json.dumps([polling, seconds, (job.training_end_time - job.training_start_time).total_seconds()]))
"""


def main() -> None:
    with gate(TESTS, sdk=3) as root:
        measure([*RELGATE, "run", "--workers", "1"], root)
        samples = list(map(noted, results(root)))
    print(f"first job of the process: train() took {samples[0][1] - samples[0][2]:.1f} s longer than the job")
    for polling in ("gate", "stock"):
        train, job = (
            statistics.median(row[field] for row in samples if row[0] == polling) for field in (1, 2)
        )
        print(f"{polling}: train() {train:.1f} s, job {job:.1f} s, ratio {train / job:.2f}")


if __name__ == "__main__":
    main()
