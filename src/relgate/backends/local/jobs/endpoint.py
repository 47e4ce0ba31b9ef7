"""An endpoint: its states, and the servers of its variants."""

import random
import secrets
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from relgate.backends.local.errors import ApiError, JobCancelled, JobFailure
from relgate.backends.local.hosts.base import Hosts, has_gpu
from relgate.backends.local.jobs.base import HostedJob, pick
from relgate.backends.local.jobs.model_server import STARTUP_SECONDS, ModelServer, Unhealthy
from relgate.backends.local.jobs.models import Model
from relgate.backends.local.jobs.runner import JobRun, JobRunner
from relgate.backends.local.settings import ACCOUNT

_CHECK_SECONDS = 0.1


class EndpointStatus(StrEnum):
    CREATING = "Creating"
    IN_SERVICE = "InService"
    UPDATING = "Updating"
    DELETING = "Deleting"
    FAILED = "Failed"


@dataclass
class Variant:
    """One of the ProductionVariants of a configuration. A serverless one has a single instance."""

    fields: Json
    model: Model
    servers: list[ModelServer] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.fields["VariantName"])

    @property
    def weight(self) -> float:
        return float(self.fields["InitialVariantWeight"])

    @property
    def instance_count(self) -> int:
        return int(self.fields.get("InitialInstanceCount", 1))

    @property
    def gpu(self) -> bool:
        return has_gpu(self.fields.get("InstanceType", ""))

    def summary(self) -> Json:
        image = self.model.container["Image"]
        summary = pick(self.fields, "VariantName", "ManagedInstanceScaling", "RoutingConfig")
        summary["DeployedImages"] = [{"SpecifiedImage": image, "ResolvedImage": image}]
        summary |= {"CurrentWeight": self.weight, "DesiredWeight": self.weight}
        if serverless := self.fields.get("ServerlessConfig"):
            return summary | {"CurrentInstanceCount": 0, "CurrentServerlessConfig": serverless}
        return summary | dict.fromkeys(["CurrentInstanceCount", "DesiredInstanceCount"], self.instance_count)


@dataclass(frozen=True)
class Deployment:
    """An endpoint configuration with its models, as they were when the endpoint was told to use it."""

    config_name: str
    variants: list[Variant]


class Endpoint(HostedJob):
    """Stopping it deletes it. Once it has ended it is gone, unless it has failed."""

    noun, label, arn_type = "Endpoint", "endpoint", "endpoint"

    def __init__(self, request: Json, deployment: Deployment, *, region: str, env: str, folder: Path) -> None:
        super().__init__(request, region=region, env=env, folder=folder)
        self.serving: Deployment | None = None
        self.pending: Deployment | None = deployment
        self.record(EndpointConfigName=deployment.config_name)
        self._set_status(EndpointStatus.CREATING)

    @property
    def is_gone(self) -> bool:
        return self.ended.is_set() and self.stopping.is_set()

    def describe(self) -> Json:
        with self._lock:
            description = {"EndpointName": self.name, **self._state}
            if self.serving:
                description["ProductionVariants"] = [variant.summary() for variant in self.serving.variants]
            if self.serving and self.pending:
                description["PendingDeploymentSummary"] = {"EndpointConfigName": self.pending.config_name}
            return description

    def evidence(self) -> Json:
        """A server may import the candidate only at its first invocation, so the imports are read anew."""
        for variant in self.serving.variants if self.serving else ():
            for server in variant.servers:
                server.record_imports()
        return self.ran

    def choose_variant(self, name: str) -> Variant:
        """Return the variant of that name, or with no name one that is drawn by the weights."""
        serving = self.serving
        if not serving or self.stopping.is_set():
            raise not_found(self.name)
        if not name:
            weights = [variant.weight for variant in serving.variants]
            return random.choices(serving.variants, weights if any(weights) else None)[0]
        for variant in serving.variants:
            if variant.name == name:
                return variant
        raise ApiError(f'Variant "{name}" not found for Request', code="ValidationError")

    def update(self, deployment: Deployment) -> None:
        with self._lock:
            if self.status == EndpointStatus.FAILED:
                raise ApiError(f'Cannot update failed endpoint "{self.arn}".')
            self.check_not_in_progress()
            if deployment.config_name == self._state["EndpointConfigName"]:
                raise ApiError(
                    f'Cannot update endpoint "{self.arn}" with the currently in use endpoint configuration '
                    f'"{deployment.config_name}". To update the endpoint provide a different one.'
                )
            self._state.pop("FailureReason", None)
            self.pending = deployment
            self._set_status(EndpointStatus.UPDATING)

    def check_not_in_progress(self) -> None:
        if self.status not in (EndpointStatus.IN_SERVICE, EndpointStatus.FAILED):
            raise ApiError(f'Cannot update in-progress endpoint "{self.arn}".')

    def stop(self) -> None:
        with self._lock:
            self._set_status(EndpointStatus.DELETING)
            self.stopping.set()

    def set_provisioned(self) -> None:
        self.queued.mark(self.name, waiting=False)

    def finish_deployment(self, failure: str = "") -> None:
        """Serve the pending deployment. If that has failed, go on with the one before it."""
        with self._lock:
            self.set_provisioned()
            if failure:
                self.record(FailureReason=failure)
            elif self.pending:
                self.serving = self.pending
                self.record(EndpointConfigName=self.pending.config_name)
            self.pending = None
            if not self.stopping.is_set():
                self._set_status(EndpointStatus.IN_SERVICE)
            self.started.set()

    def end(self, failure: str = "") -> None:
        with self._lock:
            self.set_provisioned()
            self.serving = self.pending = None
            if not self.stopping.is_set():
                self.record(FailureReason=failure)
                self._set_status(EndpointStatus.FAILED)
            self.ended.set()


def not_found(name: str) -> ApiError:
    """Return the error for invoking an endpoint that does not serve."""
    return ApiError(f"Endpoint {name} of account {ACCOUNT} not found.", code="ValidationError")


class _VariantUnhealthy(JobFailure):
    """SageMaker's reason for this has no code in front."""


class EndpointRun(JobRun[Endpoint]):
    """Holds cores only while servers start, so an idle endpoint keeps no job waiting."""

    def __init__(self, endpoint: Endpoint, runner: JobRunner) -> None:
        super().__init__(endpoint, runner)
        self._stacks: dict[ModelServer, ExitStack] = {}

    def _run(self, _: ExitStack) -> None:
        endpoint = self.job
        try:
            while True:
                if endpoint.pending:
                    self._deploy(endpoint.pending)
                for variant in endpoint.serving.variants if endpoint.serving else ():
                    if any(server.has_exited for server in variant.servers):
                        self._start_servers([variant])  # SageMaker too replaces a server that has exited.
                self._stop_unused_servers(endpoint.serving)
                endpoint.stopping.wait(_CHECK_SECONDS)
                self.check_not_cancelled()
        finally:
            self._stop_unused_servers(None)

    def explain(self, error: Exception) -> str:
        return str(error) if isinstance(error, _VariantUnhealthy) else super().explain(error)

    def _deploy(self, deployment: Deployment) -> None:
        try:
            self._start_servers(deployment.variants)
        except Exception as error:
            if isinstance(error, JobCancelled) or not self.job.serving:
                raise
            self.job.finish_deployment(self.explain(error))
        else:
            self.job.finish_deployment()

    def _start_servers(self, variants: list[Variant]) -> None:
        """Give each variant as many healthy servers as it has instances."""
        self.check_not_cancelled()
        hosts = {
            variant.name: self.choose_hosts(variant.model.container["Image"], gpu=variant.gpu)
            for variant in variants
        }
        running = {
            variant.name: [server for server in variant.servers if not server.has_exited]
            for variant in variants
        }
        wanted = [
            variant for variant in variants for _ in range(len(running[variant.name]), variant.instance_count)
        ]
        with self.runner.pool.reserve_cores(len(wanted), self.on_wait):
            self.job.set_provisioned()
            started = [(variant, self._start_server(variant, hosts[variant.name])) for variant in wanted]
            for variant, server in started:
                _wait_until_healthy(variant, server)
                running[variant.name].append(server)
        for variant in variants:
            variant.servers = running[variant.name]

    def _start_server(self, variant: Variant, hosts: Hosts) -> ModelServer:
        instance, stack = f"i-{secrets.token_hex(9)[:17]}", ExitStack()
        group = RESOURCES[ResourceKind.ENDPOINT].log_group.format(name=self.job.name)
        log = self.host_log(group, f"{variant.name}/{instance}")
        server = ModelServer(
            self,
            stack,
            hosts=hosts,
            model=variant.model,
            name=instance,
            gpu=variant.gpu,
            environment={},
            log=log,
        )
        self._stacks[server] = stack
        server.start()
        return server

    def _stop_unused_servers(self, serving: Deployment | None) -> None:
        used = [server for variant in (serving.variants if serving else ()) for server in variant.servers]
        unused = [server for server in self._stacks if server not in used]
        for server in unused:
            server.stop()
        for server in unused:
            self._stacks.pop(server).close()


def _wait_until_healthy(variant: Variant, server: ModelServer) -> None:
    try:
        server.wait_until_healthy(
            variant.fields.get("ContainerStartupHealthCheckTimeoutInSeconds", STARTUP_SECONDS)
        )
    except Unhealthy as error:
        raise _VariantUnhealthy(
            f"The primary container for production variant {variant.name} did not pass the ping health "
            f"check. Please check CloudWatch logs for this endpoint. {str(error)[-700:]}"
        ) from error
