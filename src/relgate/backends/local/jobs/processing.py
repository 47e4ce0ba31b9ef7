"""A processing job, which runs a command between downloading its inputs and uploading its outputs."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path

from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from relgate.backends.local.errors import JobFailure
from relgate.backends.local.hosts.base import OPT_ML, HostSpec, Task, has_gpu
from relgate.backends.local.jobs import defaults
from relgate.backends.local.jobs.base import HostedJob, host_names, pick
from relgate.backends.local.jobs.runner import ScriptRun
from relgate.backends.local.jobs.storage import FolderSync, download_shares

_EXIT_MESSAGE_LENGTH = 1024
_CONFIG_FIELDS = (
    *("ProcessingJobArn", "ProcessingJobName", "AppSpecification", "Environment", "ProcessingInputs"),
    *("ProcessingOutputConfig", "ProcessingResources", "RoleArn", "StoppingCondition"),
)


def s3_inputs(request: Json) -> list[Json]:
    return [given["S3Input"] for given in request.get("ProcessingInputs", [])]


def s3_outputs(request: Json) -> list[Json]:
    return [output["S3Output"] for output in request.get("ProcessingOutputConfig", {}).get("Outputs", [])]


class ProcessingJob(HostedJob):
    noun, label, arn_type = "ProcessingJob", "processing job", "processing-job"

    def describe(self) -> Json:
        return defaults.of_processing_job(self._echo())


class ProcessingRun(ScriptRun[ProcessingJob]):
    log_group = RESOURCES[ResourceKind.PROCESSING].log_group

    def _run(self, stack: ExitStack) -> None:
        job, request = self.job, self.job.request
        program, instances = request["AppSpecification"], request["ProcessingResources"]["ClusterConfig"]
        names, gpu = host_names(instances["InstanceCount"]), has_gpu(instances["InstanceType"])
        kind_of_host = self.choose_hosts(program["ImageUri"], gpu=gpu)
        scratch = self.new_scratch(stack)
        stack.enter_context(self.runner.pool.reserve_cores(len(names), self.on_wait))
        job.set_provisioned()
        hosts = [self._prepare_host(name, names, scratch / name, gpu=gpu) for name in names]
        for source in s3_inputs(request):
            folders = [host.real_path(source["LocalPath"]) for host in hosts]
            download_shares(self.storage, source, folders, self.check_not_cancelled)
        self.syncs = self._uploads(hosts, "Continuous")
        cluster = self.cluster(
            hosts=hosts,
            image=program["ImageUri"],
            task=Task.PROCESS,
            entrypoint=program.get("ContainerEntrypoint", []),
            arguments=program.get("ContainerArguments", []),
            isolated=request.get("NetworkConfig", {}).get("EnableNetworkIsolation", False),
        )
        try:
            self.run_hosts(kind_of_host, cluster)
        except JobFailure as failure:
            self._record_exit_message([host for host in hosts if host.name == failure.host])
            with suppress(Exception):  # An upload that fails too must not hide why the job failed.
                self.sync_folders()
            raise
        self._record_exit_message(hosts)
        self.syncs += self._uploads(hosts, "EndOfJob")
        self.sync_folders()

    def _prepare_host(self, name: str, names: list[str], folder: Path, *, gpu: bool) -> HostSpec:
        """Create an instance's /opt/ml in `folder`, with its configuration files, and describe the host."""
        job = self.job
        outputs = [str(Path(output["LocalPath"])) for output in s3_outputs(job.request)]
        environment = {"AWS_REGION": job.region, "AWS_DEFAULT_REGION": job.region}
        environment |= job.request.get("Environment", {})
        host = HostSpec(name=name, folder=folder, gpu=gpu, synced=outputs, environment=environment)
        for path in (f"{OPT_ML}/config", f"{OPT_ML}/output", f"{OPT_ML}/processing", *outputs):
            host.real_path(path).mkdir(parents=True, exist_ok=True)
        files = {
            "processingjobconfig.json": pick(job.describe(), *_CONFIG_FIELDS),
            "resourceconfig.json": {"current_host": name, "hosts": sorted(names)},
        }
        for file, content in files.items():
            (host.ml / "config" / file).write_text(json.dumps(content))
        return host

    def _uploads(self, hosts: list[HostSpec], mode: str) -> list[FolderSync]:
        """Return an upload for each output of that S3UploadMode. Of two files of one name, algo-1's wins."""
        return [
            FolderSync(self.storage, host.real_path(output["LocalPath"]), output["S3Uri"], deletes=False)
            for output in s3_outputs(self.job.request)
            for host in reversed(hosts)
            if output["S3UploadMode"] == mode
        ]

    def _record_exit_message(self, hosts: list[HostSpec]) -> None:
        messages = (host.read_start(f"{OPT_ML}/output/message", _EXIT_MESSAGE_LENGTH) for host in hosts)
        if message := next(filter(None, messages), ""):
            self.job.record(ExitMessage=message)

    def should_stop(self) -> bool:
        if self.seconds_running > defaults.max_runtime(self.job.request) and not self.job.stopping.is_set():
            self.job.stop()
        return super().should_stop()
