"""Requests and fakes for the unit tests of the local backend."""

import io
from pathlib import Path

from relgate.backends.local.jobs.training import TrainingJob


def training_request(name="job", **fields):
    return {
        "TrainingJobName": name,
        "RoleArn": "arn:aws:iam::123456789012:role/SageMakerRole",
        "AlgorithmSpecification": {"TrainingImage": "image", "TrainingInputMode": "File"},
        "OutputDataConfig": {"S3OutputPath": "s3://bucket/out"},
        "ResourceConfig": {"InstanceType": "ml.c5.xlarge", "InstanceCount": 1, "VolumeSizeInGB": 1},
        "StoppingCondition": {"MaxRuntimeInSeconds": 300},
        **fields,
    }


def training_job(**fields):
    return TrainingJob(training_request(**fields), region="us-west-2", env="light", folder=Path("unused"))


def channel(name, uri, **source):
    source = {"S3DataType": "S3Prefix", "S3Uri": uri, **source}
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}


def tuning_request(ranges, *, goal="Maximize", max_jobs=2, **config):
    definition = training_request()
    definition["AlgorithmSpecification"]["MetricDefinitions"] = [{"Name": "score", "Regex": "score=(.*)"}]
    return {
        "HyperParameterTuningJobName": definition.pop("TrainingJobName"),
        "HyperParameterTuningJobConfig": {
            "Strategy": "Grid",
            "HyperParameterTuningJobObjective": {"Type": goal, "MetricName": "score"},
            "ResourceLimits": {"MaxNumberOfTrainingJobs": max_jobs, "MaxParallelTrainingJobs": 1},
            "ParameterRanges": ranges,
            **config,
        },
        "TrainingJobDefinition": definition,
    }


def numbers(kind, low, high, scaling="Linear", name="x"):
    fields = {"Name": name, "MinValue": str(low), "MaxValue": str(high), "ScalingType": scaling}
    return {f"{kind}ParameterRanges": [fields]}


def choices(*values, name="x"):
    return {"CategoricalParameterRanges": [{"Name": name, "Values": list(values)}]}


class FakeStorage:
    """Stands in for S3Storage, with its objects in a dictionary."""

    def __init__(self, objects=None):
        self.objects = dict(objects or {})

    def list(self, prefix):
        return (uri for uri in sorted(self.objects) if uri.startswith(prefix))

    def open(self, uri):
        return io.BytesIO(self.objects[uri])

    def upload(self, path, uri):
        self.objects[uri] = path.read_bytes()

    def delete(self, uri):
        del self.objects[uri]
