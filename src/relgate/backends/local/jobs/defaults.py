"""What SageMaker fills in where a request is silent. The SDK's `attach` relies on these fields."""

from pytest_relgate._protocol.resources import Json

MAX_RUNTIME = 86400
UNFILTERED = {"InputFilter": "$", "OutputFilter": "$", "JoinSource": "None"}
_RANGES = ("IntegerParameterRanges", "ContinuousParameterRanges", "CategoricalParameterRanges")


def max_runtime(request: Json) -> int:
    return int(request.get("StoppingCondition", {}).get("MaxRuntimeInSeconds", MAX_RUNTIME))


def of_training_job(request: Json) -> Json:
    filled = _of_definition(request)
    filled["AlgorithmSpecification"] = {"EnableSageMakerMetricsTimeSeries": False} | request[
        "AlgorithmSpecification"
    ]
    filled["OutputDataConfig"] = {"CompressionType": "GZIP"} | filled["OutputDataConfig"]
    is_profiled = "ProfilerConfig" in request and not request["ProfilerConfig"].get("DisableProfiler")
    return filled | {"ProfilingStatus": "Enabled" if is_profiled else "Disabled"}


def of_trial_definition(definition: Json, resources: Json) -> Json:
    """A definition that has a HyperParameterTuningResourceConfig is described with a ResourceConfig too."""
    filled = _of_definition({"ResourceConfig": resources} | definition)
    if "HyperParameterRanges" in definition:
        filled["HyperParameterRanges"] = _of_ranges(definition["HyperParameterRanges"])
    return filled


def of_tuning_config(config: Json) -> Json:
    filled = {"TrainingJobEarlyStoppingType": "Off", **config}
    if "ParameterRanges" in config:
        filled["ParameterRanges"] = _of_ranges(config["ParameterRanges"])
    return filled


def of_processing_job(request: Json) -> Json:
    s3_input = {
        "S3InputMode": "File",
        "S3DataDistributionType": "FullyReplicated",
        "S3CompressionType": "None",
    }
    inputs = [
        {"AppManaged": False, **given, "S3Input": s3_input | given["S3Input"]}
        for given in request.get("ProcessingInputs", [])
    ]
    filled = request | {
        "ProcessingInputs": inputs,
        "StoppingCondition": {"MaxRuntimeInSeconds": max_runtime(request)},
    }
    if config := request.get("ProcessingOutputConfig"):
        outputs = [{"AppManaged": False, **output} for output in config["Outputs"]]
        filled["ProcessingOutputConfig"] = config | {"Outputs": outputs}
    return filled


def of_transform_job(request: Json) -> Json:
    return request | {
        "TransformInput": {"CompressionType": "None", "SplitType": "None"} | request["TransformInput"],
        "TransformOutput": {"AssembleWith": "None", "KmsKeyId": ""} | request["TransformOutput"],
        "DataProcessing": UNFILTERED | request.get("DataProcessing", {}),
    }


def _of_definition(request: Json) -> Json:
    """Fill in what a training job and the definition of a trial have in common."""
    switches = (
        "EnableNetworkIsolation",
        "EnableInterContainerTrafficEncryption",
        "EnableManagedSpotTraining",
    )
    filled = dict.fromkeys(switches, False) | request
    filled["OutputDataConfig"] = {"KmsKeyId": ""} | request["OutputDataConfig"]
    filled["StoppingCondition"] = request.get("StoppingCondition", {}) | {
        "MaxRuntimeInSeconds": max_runtime(request)
    }
    filled["InputDataConfig"] = list(map(_of_channel, request.get("InputDataConfig", [])))
    if resources := request.get("ResourceConfig"):
        filled["ResourceConfig"] = {"InstanceCount": 0 if resources.get("InstanceGroups") else 1} | resources
    return filled


def _of_channel(channel: Json) -> Json:
    source = {"S3DataDistributionType": "FullyReplicated"} | channel["DataSource"]["S3DataSource"]
    return {
        "CompressionType": "None",
        "RecordWrapperType": "None",
        **channel,
        "DataSource": {"S3DataSource": source},
    }


def _of_ranges(ranges: Json) -> Json:
    filled = {kind: ranges.get(kind, []) for kind in _RANGES}
    for kind in _RANGES[:2]:
        filled[kind] = [{"ScalingType": "Auto"} | parameter for parameter in filled[kind]]
    return ranges | filled
