"""AWS's PyTorch inference toolkit serves with the command that the manual gives."""

import re
import shutil

from harness import ROOT

TESTS = '''
import boto3
from sagemaker.deserializers import JSONDeserializer
from sagemaker.pytorch import PyTorchModel
from sagemaker.serializers import JSONSerializer
from serving import Serving, tar_of

SCRIPT = """
import pathlib, torch

def model_fn(model_dir):
    model = torch.nn.Linear(2, 1, bias=False)
    weights = pathlib.Path(model_dir, "weights").read_text().split()
    model.weight.data = torch.tensor([list(map(float, weights))])
    return model
"""

def test_torchserve(role, sagemaker_session, tmp_path):
    (tmp_path / "inference.py").write_text(SCRIPT)
    model = PyTorchModel(
        Serving(boto3.client).put("model.tar.gz", tar_of({"weights": "2 3"})), role,
        str(tmp_path / "inference.py"), framework_version="1.13.1", py_version="py39",
        sagemaker_session=sagemaker_session,
    )
    predictor = model.deploy(1, "ml.c5.xlarge", JSONSerializer(), JSONDeserializer())
    assert predictor.predict([[1, 10], [2, 0]]) == [[32], [4]]
'''


def test_the_documented_command_serves_a_pytorch_model(repo):
    manual = (ROOT / "docs/how-to/test-serving.md").read_text()
    [command] = re.findall(r"(?ms)^serve = \[\n  \"env\".*?^\]", manual)
    [packages] = re.findall(r"(?ms)^```text\n(torch.*?)^```", manual)
    assert packages == (ROOT / "tests/envs/torchserve/runtime.in").read_text()

    shutil.copytree(ROOT / "tests/envs/torchserve", repo.root / "envs/torchserve")
    repo.create_serving(TESTS, env="torchserve", more=f'[envs.torchserve]\npython = "3.9"\n{command}')
    repo.relgate("run").expect("GO")
