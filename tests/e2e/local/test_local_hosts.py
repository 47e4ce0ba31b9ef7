"""Tests how namespaces and plain processes isolate hosts, and what they report when they cannot."""

import io
import os
import zipfile
from pathlib import Path

import pytest

from pytest_relgate._protocol.runtime import RuntimeSource
from relgate.backends.local.hosts import toolkit
from relgate.backends.local.launch import LocalServer
from relgate.backends.local.settings import ServerSettings

CONNECT_HOSTS = """
    hosts = json.loads(os.environ["SM_HOSTS"])
    if host == hosts[0]:
        with socket.create_server((host, 7777)) as server:
            received = server.accept()[0].recv(100).decode()
    else:
        while (client := socket.socket()).connect_ex((hosts[0], 7777)):
            time.sleep(0.05)
        received = client.sendall(host.encode())
"""


def wheel():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("vendored.py", "ANSWER = 42")
        archive.writestr(
            "vendored-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: vendored\nVersion: 1\n"
        )
        archive.writestr("vendored-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("vendored-1.dist-info/RECORD", "")
    return packed.getvalue()


def test_hosts_in_namespaces_reach_each_other_and_share_nothing(cloud):
    job = cloud.run(
        '    open(f"/tmp/mark-{host}", "w")'
        + CONNECT_HOSTS
        + """
    report(
        received=received,
        name=socket.gethostname(),
        marks=[path.name for path in pathlib.Path("/tmp").glob("mark-*")],
        routes=[line.split()[:3] for line in open("/proc/net/route")][1:],
    )
""",
        hosts=2,
    )
    only_the_job = [["eth0", "0000000A", "00000000"]]
    assert cloud.reports(job) == {
        "algo-1": {"received": "algo-2", "name": "algo-1", "marks": ["mark-algo-1"], "routes": only_the_job},
        "algo-2": {"received": None, "name": "algo-2", "marks": ["mark-algo-2"], "routes": only_the_job},
    }


def test_a_host_in_namespaces_sees_no_file_of_this_machine_but_its_system(cloud, light_runtime):
    job = cloud.run(f"""
        paths = [{__file__!r}, "/etc/shadow", "/var/log", "/run", {light_runtime.python!r}, "/bin/sh"]
        report(seen=[path for path in paths if os.path.exists(path)], opt=sorted(os.listdir("/opt/ml")))
        """)
    seen = cloud.reports(job)["algo-1"]
    assert seen == {"seen": [light_runtime.python, "/bin/sh"], "opt": ["code", "input", "model", "output"]}


def test_a_checkout_in_a_system_folder_is_hidden(light_runtime, connect, tmp_path):
    runtimes, checkout = {"light": RuntimeSource(installed=light_runtime)}, Path("/usr/share/doc")
    assert any(checkout.iterdir())
    with LocalServer(folder=tmp_path, runtimes=runtimes, hidden=[checkout]) as backend:
        cloud = connect(backend.environment("light"))
        job = cloud.run(f"report(files=os.listdir('{checkout}'))")
        assert cloud.reports(job) == {"algo-1": {"files": []}}


def test_plain_processes_reach_each_other(process_cloud):
    job = process_cloud.run(CONNECT_HOSTS + "    report(received=received)", hosts=2)
    assert process_cloud.reports(job) == {
        "127.0.0.1": {"received": "127.0.0.2"},
        "127.0.0.2": {"received": None},
    }


def test_a_job_is_isolated_from_the_users_environment_and_leaves_no_process(any_cloud):
    job = any_cloud.run(
        """
        import numpy
        subprocess.Popen(["setsid", "sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            open(numpy.__file__, "a")
        except OSError as error:
            report(variables=dict(os.environ), refusal=error.strerror)
        """,
        Environment={"AWS_ACCESS_KEY_ID": "USERS"},
    )
    seen = any_cloud.reports(job)["algo-1"]
    assert seen["refusal"] in ("Read-only file system", "Permission denied")
    assert "USERS_SECRET" not in seen["variables"]
    assert "OPENBLAS_CORETYPE" in seen["variables"]
    assert (
        seen["variables"]["AWS_ACCESS_KEY_ID"]
        == ServerSettings.load(any_cloud.backend.scratch).job_keys["light"]
    )
    assert seen["variables"]["AWS_EC2_METADATA_DISABLED"] == "true"
    assert any_cloud.processes_marked(f"TRAINING_JOB_NAME={job['TrainingJobName']}") == []


def test_a_vendored_wheel_is_installed_for_its_job_alone(any_cloud, light_runtime):
    files = {"requirements.txt": "--no-index\n-f .\nvendored\nnumpy", "vendored-1-py3-none-any.whl": wheel()}
    job = any_cloud.run("import vendored; report(answer=vendored.ANSWER)", files=files)
    assert any_cloud.reports(job) == {"algo-1": {"answer": 42}}
    assert not list(toolkit.site_packages(light_runtime, toolkit.prefix(light_runtime)).glob("vendored*"))


@pytest.mark.parametrize(
    ("requirements", "reason"),
    [
        ("absent", "LocalBackendError: The job's requirements need absent from the network"),
        ("--no-index\nabsent", "AlgorithmError: InstallRequirementsError"),
    ],
)
def test_only_a_requirement_that_needs_the_network_is_a_backend_error(cloud, requirements, reason):
    assert cloud.run(files={"requirements.txt": requirements})["FailureReason"].startswith(reason)


@pytest.mark.parametrize(
    "job",
    [
        {"script": "open('/opt/ml/absent/model', 'w')"},
        {"script": "assert os.path.exists('/opt/ml/input/config')"},
        {"program": "run.sh", "files": {"run.sh": "#!/bin/sh\ncat /opt/ml/input/absent"}},
        {"hosts": 2, "settings": {"sagemaker_parameter_server_enabled": True}},
    ],
    ids=["write", "read", "shell", "ports"],
)
def test_a_job_that_plain_processes_cannot_run_is_a_backend_error(process_cloud, job):
    reason = process_cloud.run(**job)["FailureReason"]
    assert reason.startswith("LocalBackendError: Plain processes cannot run this job")
    assert reason.endswith("Unset RELGATE_HOSTS, so that hosts get namespaces.")


def test_plain_processes_refuse_addresses_beyond_loopback(process_cloud):
    """The script only raises the audit events of a connection and a look-up, so nothing is ever sent."""
    job = process_cloud.run(
        """
        refused = []
        for target in ("127.0.0.2", "192.0.2.1"):
            for event in (("socket.connect", None, (target, 80)), ("socket.gethostbyname", target)):
                try:
                    sys.audit(*event)
                except OSError:
                    refused.append(target)
        report(refused=refused)
        """
    )
    assert process_cloud.reports(job) == {"algo-1": {"refused": ["192.0.2.1"] * 2}}


def test_a_scripts_failure_is_never_a_backend_error(process_cloud):
    job = process_cloud.run("open(os.environ.get('SM_MODEL_DIR', '/opt/ml/model') + '/absent')")
    assert job["FailureReason"].startswith("AlgorithmError: ")
    assert "FileNotFoundError" in job["FailureReason"]


def test_only_gpu_types_see_the_gpus(light_runtime, connect, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nprintf 'GPU 0: a\\nGPU 1: b\\nGPU 2: c\\n'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,2")
    monkeypatch.setenv("RELGATE_HOSTS", "processes")
    groups = [
        {"InstanceGroupName": "gpu", "InstanceType": "ml.g4dn.xlarge", "InstanceCount": 1},
        {"InstanceGroupName": "cpu", "InstanceType": "ml.c5.xlarge", "InstanceCount": 1},
    ]
    with LocalServer(folder=tmp_path, runtimes={"light": RuntimeSource(installed=light_runtime)}) as backend:
        cloud = connect(backend.environment("light"))
        job = cloud.run(
            'report(count=os.environ["SM_NUM_GPUS"], visible=os.environ["CUDA_VISIBLE_DEVICES"])',
            ResourceConfig={"InstanceGroups": groups, "VolumeSizeInGB": 1},
        )
        assert list(cloud.reports(job).values()) == [
            {"count": "2", "visible": "0,2"},
            {"count": "0", "visible": ""},
        ]
