"""A batch transform job, which sends every input file through a model's server and uploads the results."""

import functools
import gzip
import io
import json
import shutil
import tempfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from pytest_relgate._protocol.resources import RESOURCES, Json, ResourceKind
from relgate.backends.local.errors import FailureCode, JobFailure, LocalBackendError
from relgate.backends.local.hosts.base import has_gpu
from relgate.backends.local.jobs import defaults, records
from relgate.backends.local.jobs.base import HostedJob, host_names
from relgate.backends.local.jobs.logs import HostLog
from relgate.backends.local.jobs.model_server import (
    STARTUP_SECONDS,
    ModelServer,
    NoResponse,
    ResponseTooLarge,
    Unhealthy,
)
from relgate.backends.local.jobs.models import Model
from relgate.backends.local.jobs.runner import JobRun
from relgate.backends.local.jobs.storage import list_channel

MAX_PAYLOAD_MB = 100  # This limits the payloads of all requests that a server is sent at once.
_MAX_CONCURRENCY = 100
_LOG_GROUP = RESOURCES[ResourceKind.TRANSFORM].log_group
_STRATEGIES = {"SingleRecord": "SINGLE_RECORD", "MultiRecord": "MULTI_RECORD"}
_VARIABLES = {
    "MaxPayloadInMB": "SAGEMAKER_MAX_PAYLOAD_IN_MB",
    "BatchStrategy": "SAGEMAKER_BATCH_STRATEGY",
    "MaxConcurrentTransforms": "SAGEMAKER_MAX_CONCURRENT_TRANSFORMS",
}
_MAX_MESSAGE_BYTES = 20_000
_CHUNK_BYTES = 256 << 10

# This returns a request's body, anew for each try.
_Payload = Callable[[], bytes | Iterable[bytes]]


class TransformJob(HostedJob):
    noun, label, arn_type = "TransformJob", "transform job", "transform-job"

    def __init__(self, request: Json, model: Model, *, region: str, env: str, folder: Path) -> None:
        super().__init__(request, region=region, env=env, folder=folder)
        self.model = model

    def describe(self) -> Json:
        return defaults.of_transform_job(self._echo())


class TransformRun(JobRun[TransformJob]):
    def _run(self, stack: ExitStack) -> None:
        job, resources = self.job, self.job.request["TransformResources"]
        names, gpu = host_names(resources["InstanceCount"]), has_gpu(resources["InstanceType"])
        hosts = self.choose_hosts(job.model.container["Image"], gpu=gpu)
        stack.enter_context(self.runner.pool.reserve_cores(len(names), self.on_wait))
        job.set_provisioned()
        files = list_channel(self.storage, job.request["TransformInput"]["DataSource"]["S3DataSource"])
        with ExitStack() as running:
            servers = []
            for name in names:
                log = self.host_log(_LOG_GROUP, f"{job.name}/{name}-{int(job.describe()['CreationTime'])}")
                environment = _variables(job.request)
                servers.append(
                    ModelServer(
                        self,
                        running,
                        hosts=hosts,
                        model=job.model,
                        name=name,
                        gpu=gpu,
                        environment=environment,
                        log=log,
                    )
                )
                servers[-1].start()
            scratch = self.new_scratch(running)
            with ThreadPoolExecutor(len(servers)) as pool:
                shares = [files[number :: len(servers)] for number in range(len(servers))]
                transform = functools.partial(self._transform_share, scratch=scratch)
                failures = [
                    failure for of_host in pool.map(transform, servers, shares) for failure in of_host
                ]
        self.check_not_cancelled()
        if failures:
            raise JobFailure(
                f"See job logs for more information. {len(failures)} of {len(files)} files failed. "
                f"{failures[0]}",
                code=failures[0].code,
            )

    def _transform_share(
        self, server: ModelServer, files: list[tuple[str, str]], scratch: Path
    ) -> list[JobFailure]:
        """Transform one host's files, and return the failures. A file that fails gets no output."""
        job, failures = self.job, []
        data_log = self.host_log(_LOG_GROUP, f"{server.log.stream}/data-log")
        try:
            server.wait_until_healthy(STARTUP_SECONDS)
            job.started.set()
            transformer = _FileTransformer(
                self, server, _choose_limits(job.request, server), data_log, scratch
            )
            for uri, name in files:
                try:
                    transformer.transform(uri, name)
                except JobFailure as failure:
                    data_log.add([str(failure)])
                    failures.append(failure)
        except Unhealthy as error:
            raise JobFailure(
                f"The model's container is not healthy. {error}", code=FailureCode.ALGORITHM
            ) from error
        return failures


def _variables(request: Json) -> dict[str, str]:
    requested = {name: str(request[field]) for field, name in _VARIABLES.items() if field in request}
    named = {name: _STRATEGIES.get(value, value) for name, value in requested.items()}
    return {"SAGEMAKER_BATCH": "true", **named, **request.get("Environment", {})}


@dataclass(frozen=True)
class _Limits:
    multi_record: bool
    payload_mb: int  # With 0, each file is sent whole and in chunks.
    concurrency: int


def _choose_limits(request: Json, server: ModelServer) -> _Limits:
    """The request comes first, then the server's /execution-parameters, and then SageMaker's defaults."""
    offered: Json = {}
    body = io.BytesIO()
    with suppress(NoResponse, ResponseTooLarge, ValueError, TypeError):
        if (
            server.call("GET", "/execution-parameters", seconds=10, into=body, max_bytes=1 << 20).status
            == 200
        ):
            offered = dict(json.loads(body.getvalue()))
    chosen = offered | request
    try:
        payload = int(chosen.get("MaxPayloadInMB", 6))
        concurrency = int(
            request.get("MaxConcurrentTransforms") or offered.get("MaxConcurrentTransforms") or 1
        )
        if not 0 <= payload <= MAX_PAYLOAD_MB or concurrency < 1:
            raise ValueError
    except (ValueError, TypeError):
        message = f"The server's /execution-parameters are not valid: {json.dumps(offered)[:200]}"
        raise JobFailure(message, code=FailureCode.ALGORITHM) from None
    is_single = chosen.get("BatchStrategy") in ("SingleRecord", _STRATEGIES["SingleRecord"])
    return _Limits(
        not is_single, payload, min(concurrency, MAX_PAYLOAD_MB // (payload or 1), _MAX_CONCURRENCY)
    )


class _FileTransformer:
    def __init__(
        self, run: TransformRun, server: ModelServer, limits: _Limits, data_log: HostLog, scratch: Path
    ) -> None:
        self._run, self._server, self._limits, self._data_log, self._scratch = (
            run,
            server,
            limits,
            data_log,
            scratch,
        )
        request = run.job.describe()
        self._input, self._output = request["TransformInput"], request["TransformOutput"]
        self._client_config = request.get("ModelClientConfig", {})
        content_type = self._input.get("ContentType")
        headers = {"Content-Type": content_type, "Accept": self._output.get("Accept") or "*/*"}
        self._headers = {name: value for name, value in headers.items() if value}

    def transform(self, uri: str, name: str) -> None:
        """Upload NAME.out, with the results in the order of the records. Raise JobFailure if one has none."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            source, target = Path(folder, "input"), Path(folder, "output")
            self._run.storage.download(uri, source.parent, source.name)
            try:
                with target.open("wb") as output:
                    for result in self._results(uri, self._payloads(source)):
                        with result:
                            shutil.copyfileobj(result, output)
                        output.write(b"\n" if self._output["AssembleWith"] == "Line" else b"")
            except (records.BadInput, gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise JobFailure(f"{uri}: {error}") from error
            self._run.storage.upload(
                target, f"{self._output['S3OutputPath'].rstrip('/')}/{name.lstrip('/')}.out"
            )

    def _open(self, path: Path) -> IO[bytes]:
        return (
            cast(IO[bytes], gzip.open(path)) if self._input["CompressionType"] == "Gzip" else path.open("rb")
        )

    def _payloads(self, path: Path) -> Iterator[_Payload]:
        limits = self._limits
        if not limits.payload_mb:
            yield functools.partial(self._chunks, path)
            return
        with self._open(path) as file:
            for body in records.payloads(
                file,
                self._input["SplitType"],
                multi_record=limits.multi_record,
                max_bytes=limits.payload_mb << 20,
            ):
                yield functools.partial(bytes, body)

    def _chunks(self, path: Path) -> Iterator[bytes]:
        with self._open(path) as file:
            yield from iter(functools.partial(file.read, _CHUNK_BYTES), b"")

    def _results(self, uri: str, payloads: Iterator[_Payload]) -> Iterator[IO[bytes]]:
        """Yield the responses in order. No more payloads are read than the server is working on."""
        sent = deque[Future[IO[bytes]]]()
        with ThreadPoolExecutor(self._limits.concurrency) as pool:
            for payload in payloads:
                sent.append(pool.submit(self._invoke, uri, payload))
                if len(sent) == self._limits.concurrency:
                    yield sent.popleft().result()
            while sent:
                yield sent.popleft().result()

    def _invoke(self, uri: str, payload: _Payload) -> IO[bytes]:
        """Return the body of the response. Only a server's error and a missing response are retried."""
        seconds = self._client_config.get("InvocationsTimeoutInSeconds", 600)
        for _ in range(1 + self._client_config.get("InvocationsMaxRetries", 3)):
            self._run.check_not_cancelled()
            self._server.check_running()
            body = tempfile.SpooledTemporaryFile(_CHUNK_BYTES, dir=str(self._scratch))  # noqa: SIM115
            try:
                status = self._server.call(
                    "POST", "/invocations", body=payload(), headers=self._headers, seconds=seconds, into=body
                ).status
            except NoResponse as error:
                failure = JobFailure(f"{uri}: {error}", code=FailureCode.ALGORITHM)
                continue
            body.seek(0)
            if 200 <= status < 300:
                return body
            message = body.read(_MAX_MESSAGE_BYTES).decode(errors="replace")
            self._data_log.add([f"{uri}: Message: {message}"])
            if limitation := self._server.limitation(message):
                raise LocalBackendError(limitation)
            code = FailureCode.CLIENT if 400 <= status < 500 else FailureCode.ALGORITHM
            failure = JobFailure(f"{uri}: Bad HTTP status received from algorithm: {status}", code=code)
            if code is FailureCode.CLIENT:
                break
        raise failure
