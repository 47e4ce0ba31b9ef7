"""An unused backend installs nothing, and no process or file is left behind when a backend ends."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_relgate._protocol.runtime import RAN_HEADER, RuntimeSource
from relgate.backends.local.launch import LocalServer

DRIVER = """
import json, pathlib, signal, sys
from pytest_relgate._protocol.runtime import Runtime, RuntimeSource
from relgate.backends.local.launch import LocalServer

signal.signal(signal.SIGINT, lambda *_: None)
runtimes = {"light": RuntimeSource(installed=Runtime(**json.loads(sys.argv[2])))}
with LocalServer(folder=pathlib.Path(sys.argv[1]), runtimes=runtimes) as backend:
    print(json.dumps([backend.environment("light"), backend.server_pid]), flush=True)
    sys.stdin.read()
"""
IGNORES_SIGTERM = """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["setsid", "sleep", "600"])
    print("ready")
    time.sleep(600)
"""


def scratch_of(variables):
    return Path(variables["PATH"].split(os.pathsep)[0]).parents[1]


def test_importing_the_launcher_or_the_stand_in_loads_nothing_heavy():
    modules = "relgate.backends.local.launch, relgate.backends.local.sdk_local_mode.compose"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"boto3", "botocore", "flask", "moto"} & set(loaded)


def test_an_unused_backend_leaves_nothing(tmp_path):
    runtimes = {env: RuntimeSource(["touch", str(tmp_path / "installed")]) for env in "ab"}
    with LocalServer(folder=tmp_path / "local", runtimes=runtimes) as backend:
        first, second = backend.environment("a"), backend.environment("b")
        assert scratch_of(first).exists()
    assert first["AWS_ACCESS_KEY_ID"] != second["AWS_ACCESS_KEY_ID"]
    assert not scratch_of(first).exists()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("kind", "killed"), [("namespaces", "server"), ("processes", "server"), ("", "driver")]
)
def test_no_process_survives_sigkill(tmp_path, light_runtime, connect, kind, killed):
    """When the driver is killed, `ip` is made to fail, which also tests the fallback to plain processes."""
    environment = os.environ | {"RELGATE_HOSTS": kind}
    if not kind:
        (tmp_path / "ip").symlink_to("/bin/false")
        environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    command = [sys.executable, "-c", DRIVER, str(tmp_path), json.dumps(dataclasses.asdict(light_runtime))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as driver:
        variables, server = json.loads(driver.stdout.readline())
        cloud = connect(variables)
        name = cloud.start(IGNORES_SIGTERM)
        cloud.wait_until(lambda: "ready" in cloud.log(name))
        os.killpg(driver.pid, signal.SIGINT)  # The server survives Ctrl-C, so that jobs can be stopped.
        ran = json.loads(cloud.describe(name)["ResponseMetadata"]["HTTPHeaders"][RAN_HEADER])
        assert ran["hosts"] == (kind or "processes")
        assert len(cloud.processes_marked(f"TRAINING_JOB_NAME={name}")) >= 3
        os.kill(server if killed == "server" else driver.pid, signal.SIGKILL)
        cloud.wait_until(lambda: not cloud.processes_marked(f"TRAINING_JOB_NAME={name}"))
    cloud.wait_until(lambda: not scratch_of(variables).exists())
