"""Models and endpoint configurations. They only describe what an endpoint or a transform job is to run."""

from pytest_relgate._protocol.resources import Json, model_containers
from relgate.backends.local.jobs.base import SageMakerResource


class Model(SageMakerResource):
    noun, label, arn_type = "Model", "model", "model"

    @property
    def containers(self) -> list[Json]:
        return model_containers(self.request)

    @property
    def container(self) -> Json:
        """Return the container of a model that can be run here, which has only one."""
        return self.containers[0]

    def describe(self) -> Json:
        description = {"EnableNetworkIsolation": False} | self._echo()
        containers = [_described(container) for container in self.containers]
        if self.request.get("Containers"):
            return description | {"Containers": containers}
        return description | {"PrimaryContainer": containers[0]}


def model_data(container: Json) -> Json | None:
    """Return the S3DataSource of a container's model, in whichever way the request gives it."""
    if url := container.get("ModelDataUrl"):
        return {"S3Uri": url, "S3DataType": "S3Object", "CompressionType": "Gzip"}
    source: Json | None = container.get("ModelDataSource", {}).get("S3DataSource")
    return source


def _described(container: Json) -> Json:
    source = model_data(container)
    return {
        "Mode": "SingleModel",
        **({"ModelDataSource": {"S3DataSource": source}} if source else {}),
        **container,
    }


class EndpointConfig(SageMakerResource):
    noun, label, arn_type = "EndpointConfig", "endpoint configuration", "endpoint-config"

    @property
    def variants(self) -> list[Json]:
        return [{"InitialVariantWeight": 1.0} | variant for variant in self.request["ProductionVariants"]]

    def describe(self) -> Json:
        return {"EnableNetworkIsolation": False} | self._echo() | {"ProductionVariants": self.variants}
