"""The path of a model through SDK 2 under the gate, on the backend and in the SDK's local mode."""

import pytest

from harness import Repo

pytestmark = pytest.mark.xdist_group("sdk2-serving")

HELPERS = """
import boto3, pytest
from sagemaker.estimator import Estimator
from sagemaker.model import Model
from sagemaker.predictor import Predictor
from sagemaker.processing import ProcessingInput, ProcessingOutput, ScriptProcessor
from sagemaker.tuner import HyperparameterTuner, IntegerParameter
from serving import Serving, server_code

METRICS = [{"Name": "loss", "Regex": "loss=(.+)"}]

@pytest.fixture
def model(image_uri, role):
    def make(session, handlers=""):
        data = Serving(boto3.client).model_data(handlers)
        return Model(image_uri, data, role, predictor_cls=Predictor, sagemaker_session=session)
    return make
"""
TESTS = """
@pytest.fixture
def estimator(image_uri, role, sagemaker_session, tmp_path):
    script = f"open('/opt/ml/model/server.py', 'w').write({server_code()!r}); print('loss=1\\\\nloss=3')"
    (tmp_path / "train.py").write_text(script)
    options = {"entry_point": str(tmp_path / "train.py"), "sagemaker_session": sagemaker_session}
    return Estimator(image_uri, role, 1, "ml.c5.xlarge", metric_definitions=METRICS, **options)

def test_trains_attaches_deploys_and_transforms(estimator, sagemaker_session):
    estimator.fit()
    frame = estimator.training_job_analytics.dataframe()
    assert frame[["metric_name", "value"]].values.tolist() == [["loss", 2]]
    attached = Estimator.attach(estimator.latest_training_job.name, sagemaker_session)
    predictor = attached.deploy(1, "ml.c5.xlarge")
    assert predictor.predict(b"a") == b"A"
    predictor.delete_model()
    predictor.delete_endpoint()

    serving = Serving(boto3.client)
    transformer = attached.transformer(1, "ml.c5.xlarge", output_path="s3://bucket/out")
    transformer.transform(serving.put("in/a.csv", b"b"))
    assert serving.objects("out/") == {"a.csv.out": b"B"}

def test_attaches_to_a_tuner(estimator, sagemaker_session):
    tuner = HyperparameterTuner(estimator, "loss", {"n": IntegerParameter(1, 9)}, METRICS)
    tuner.fit()
    attached = HyperparameterTuner.attach(tuner.latest_tuning_job.name, sagemaker_session)
    assert attached.best_estimator().model_data.endswith(f"{tuner.best_training_job()}/output/model.tar.gz")
    assert attached.analytics().dataframe()["FinalObjectiveValue"].tolist() == [3]

@pytest.mark.parametrize("kind", ["ml.c5.xlarge", "local"])
def test_processes(kind, image_uri, role, sagemaker_session, sagemaker_local_session, tmp_path):
    serving, folder = Serving(boto3.client), "/opt/ml/processing"
    (tmp_path / "copy.py").write_text(f"open('{folder}/out/b', 'w').write(open('{folder}/in/a').read())")
    session = sagemaker_local_session if kind == "local" else sagemaker_session
    ScriptProcessor(role, image_uri, ["python3"], 1, kind, sagemaker_session=session).run(
        str((tmp_path / "copy.py").rename(tmp_path / "process.py")),
        [ProcessingInput(serving.put(f"{kind}/in/a", b"1"), f"{folder}/in")],
        [ProcessingOutput(f"{folder}/out", f"s3://bucket/{kind}/out")],
    )
    assert serving.objects(f"{kind}/out/") == {"b": b"1"}

@pytest.mark.parametrize("word", ["first", "second", "third"])
def test_local_mode_serves(word, model, sagemaker_local_session):
    predictor = model(sagemaker_local_session, f"def answer(*_): return b'{word}'").deploy(1, "local")
    assert predictor.predict(b"") == word.encode()
    if word != "second":  # The gate has to stop that one.
        predictor.delete_endpoint()

def test_local_mode_transforms(model, sagemaker_local_session, tmp_path):
    (tmp_path / "a.csv").write_text("b")
    transformer = model(sagemaker_local_session).transformer(1, "local", output_path=f"file://{tmp_path}")
    transformer.transform(f"file://{tmp_path}/a.csv", content_type="text/csv")
    assert [path.read_text() for path in tmp_path.rglob("a.csv.out")] == ["B"]

@pytest.mark.parametrize("kind", ["ml.c5.xlarge", "local"])
def test_broken_server(kind, model, sagemaker_session, sagemaker_local_session):
    session = sagemaker_local_session if kind == "local" else sagemaker_session
    model(session, "raise KeyError('weights')").deploy(1, kind)

def test_broken_handler(model, sagemaker_session):
    broken = model(sagemaker_session, "def answer(*_): return 503, b'AccessDenied'")
    broken.deploy(1, "ml.c5.xlarge").predict(b"")
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("sdk2")).create_serving(HELPERS + TESTS)
    return repo.relgate("run", "--workers", 2)


def test_everything_that_is_sound_passes_and_nothing_is_left(run):
    outcomes = {name: outcome for name, outcome in run.outcomes().items() if "broken" not in name}
    assert (len(outcomes), set(outcomes.values())) == (8, {"passed"}), run.output
    assert run.verdict["running_jobs"] == []
    assert "pytest warned about test_local_mode" not in run.output


@pytest.mark.parametrize("kind", ["ml.c5.xlarge", "local"])
def test_a_server_that_cannot_start_fails_its_test_promptly_with_the_cause(run, kind):
    [result] = run.results(f"test_broken_server[{kind}]")
    [tried] = result["detail"]["tries"]
    assert (result["outcome"], "KeyError: 'weights'" in result["detail"]["message"]) == ("failed", True)
    assert tried["seconds"] - tried.get("waited", 0) < 100  # The SDK itself waits for longer than this.


def test_a_models_error_is_the_candidates_whatever_it_says(run):
    [result] = run.results("test_broken_handler")
    assert (result["outcome"], "listening" in result["jobs"][0]["log_tail"]) == ("failed", True)
