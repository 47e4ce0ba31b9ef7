"""Makes an env's runtime stand in for an image: a venv for each host, its variables and command."""

import os
import re
import shlex
import shutil
from pathlib import Path

import msgspec

from pytest_relgate._protocol import variables
from pytest_relgate._protocol.resources import Json
from pytest_relgate._protocol.runtime import Runtime
from relgate.backends.local.errors import USE_AWS, LocalBackendError
from relgate.backends.local.hosts import limitations
from relgate.backends.local.hosts.base import ClusterSpec, HostSpec, Task
from relgate.envs import import_log

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TRAIN = "import sys; del sys.path[0]; from sagemaker_training.cli.train import main; main()"
# The toolkit ends a line wherever a read ends, which would split an unbuffered print("loss", x) in two.
_LINE_BUFFERING = (
    "import sys; "
    "[s.reconfigure(line_buffering=True, write_through=False) for s in (sys.stdout, sys.stderr) if s]"
)
_INHERITED_VARIABLES = ("OPENBLAS_", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
# A hyperparameter that starts with one of these shows which framework a job is for.
_FRAMEWORK_HYPERPARAMETERS = {
    "pytorch": ("sagemaker_pytorch_", "sagemaker_torch_"),
    "tensorflow": ("sagemaker_parameter_server_", "sagemaker_multi_worker_mirrored_", "model_dir"),
}


def prefix(runtime: Runtime) -> Path:
    return Path(runtime.python).absolute().parent.parent


def site_packages(runtime: Runtime, venv: Path) -> Path:
    major, minor = runtime.version.split(".")[:2]
    return venv / "lib" / f"python{major}.{minor}" / "site-packages"


def make_home(runtime: Runtime, host: HostSpec, *, seen_as: Path) -> None:
    """Create the host's `home` folder: an empty venv that imports from the runtime, for pip to fill."""
    home = host.folder / "home"
    packages, runtime_packages = site_packages(runtime, home), site_packages(runtime, prefix(runtime))
    if not (Path(runtime.python).exists() and runtime_packages.is_dir()):
        raise LocalBackendError(
            f"The runtime of {runtime.env} is gone or damaged. Remove {prefix(runtime)} and run again."
        )
    interpreter = Path(runtime.python).resolve()
    packages.mkdir(parents=True)
    add_runtime = f"import site; site.addsitedir({str(runtime_packages)!a})"
    (packages / "runtime.pth").write_text(f"{add_runtime}\n{_LINE_BUFFERING}\n")
    (home / "pyvenv.cfg").write_text(f"home = {interpreter.parent}\ninclude-system-site-packages = false\n")
    (home / "bin").mkdir()
    for name in ("python", "python3", packages.parent.name):
        (home / "bin" / name).symlink_to(interpreter)
    _copy_python_scripts(prefix(runtime) / "bin", home / "bin", seen_as / "bin")
    pip = f'exec {shlex.quote(str(seen_as / "bin/python"))} -m pip "$@"'
    scripts = {"pip": pip, "pip3": pip}
    if nvidia_smi := shutil.which("nvidia-smi"):
        scripts["nvidia-smi"] = _wrap_nvidia_smi(shlex.quote(nvidia_smi), gpu=host.gpu)
    for name, script in scripts.items():
        (home / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (home / "bin" / name).chmod(0o755)


def _copy_python_scripts(source: Path, target: Path, seen_as: Path) -> None:
    """Have the runtime's commands run on the host's Python, which also sees what the job's pip adds.

    That matters for a launcher such as torchrun, which starts the job's script with its own Python.
    """
    old, new = os.fsencode(source / "python"), os.fsencode(seen_as / "python")
    for path in (path for path in source.iterdir() if path.is_file() and not path.is_symlink()):
        with path.open("rb") as file:
            start = file.readline(4096) + file.readline(4096)  # A long path is on the second line.
            if start.startswith(b"#!") and old in start:
                (target / path.name).write_bytes(start.replace(old, new) + file.read())
                (target / path.name).chmod(0o755)


def _wrap_nvidia_smi(program: str, *, gpu: bool) -> str:
    """Return a shell script that lists only the GPUs that the host may use.

    The toolkit counts the lines of `nvidia-smi --list-gpus`, which ignores CUDA_VISIBLE_DEVICES.
    """
    if not gpu:
        return "exit 6"  # nvidia-smi exits with this code when it finds no device.
    script = f'exec {program} "$@"'
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count = len([device for device in visible.split(",") if device and not device.startswith("-")])
        script = f'[ "$1" = --list-gpus ] && {{ {program} "$1" | head -n {count}; exit; }}\n{script}'
    return script


def command(runtime: Runtime, cluster: ClusterSpec, *, home: Path) -> list[str]:
    """Return the command of every host: the job's entrypoint, else the env's server or the toolkit."""
    limitations.refuse_mpi(cluster, search_path=f"{prefix(runtime)}/bin:{SYSTEM_PATH}")
    if cluster.entrypoint:
        return [*cluster.entrypoint, *cluster.arguments]
    if cluster.task is Task.SERVE:
        if not cluster.serve_command:
            raise LocalBackendError(
                f"The model's server is inside {cluster.image}, and the local backend runs the runtime of "
                f"{runtime.env} instead of that image. Under [envs.{runtime.env}] in gate.toml, say what "
                'starts a server, as in: serve = ["python", "/opt/ml/model/server.py"]'
            )
        return cluster.serve_command
    has_script = (
        "sagemaker_program" in cluster.hyperparameters or "SAGEMAKER_PROGRAM" in cluster.hosts[0].environment
    )
    if cluster.task is Task.PROCESS or not (has_script or _named_framework(cluster)):
        raise LocalBackendError(
            f"The job has no entry_point, so its program is inside {cluster.image}. "
            f"The local backend runs the runtime of {runtime.env} instead of that image. {USE_AWS}"
        )
    if not (site_packages(runtime, prefix(runtime)) / "sagemaker_training").is_dir():
        raise LocalBackendError(
            "The job runs under the training toolkit, as the trials of a tuning job do, but the runtime of "
            f"{runtime.env} lacks sagemaker-training. {limitations.ADD_TO_RUNTIME}."
        )
    return [str(home / "bin/python"), "-c", _TRAIN, *cluster.arguments]


def environment(runtime: Runtime, cluster: ClusterSpec, host: HostSpec, *, home: Path) -> dict[str, str]:
    """Return the host's variables, including those that an image would set."""
    defaults = {
        "PATH": f"{home}/bin:{prefix(runtime)}/bin:{SYSTEM_PATH}",
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this variable inverted.
        **{name: value for name, value in os.environ.items() if name.startswith(_INHERITED_VARIABLES)},
    }
    if runtime.wheels:
        defaults[variables.IMPORTS] = str(home / import_log.FILE)
    if cluster.task is Task.TRAIN and (framework := _framework(runtime, cluster)):
        defaults["SAGEMAKER_TRAINING_MODULE"] = f"sagemaker_{framework}_container.training:main"
    return cluster.variables(host, defaults)


def imports_of(cluster: ClusterSpec) -> Json:
    """Return what the hosts have imported of the candidate wheels, as a part of the job's evidence."""
    found = import_log.read(*(host.folder / "home" / import_log.FILE for host in cluster.hosts))
    return {"imports": msgspec.to_builtins(found)} if found else {}


def _framework(runtime: Runtime, cluster: ClusterSpec) -> str | None:
    """Return the framework whose toolkit starts the script: the job's, else the only one installed."""
    packages = site_packages(runtime, prefix(runtime))
    installed = [
        name for name in _FRAMEWORK_HYPERPARAMETERS if (packages / f"sagemaker_{name}_container").is_dir()
    ]
    if named := _named_framework(cluster):
        return named if named in installed else None
    return installed[0] if len(installed) == 1 else None


def _named_framework(cluster: ClusterSpec) -> str | None:
    """Return the framework that the job's image or hyperparameters point to."""
    if match := re.search("pytorch|tensorflow", cluster.image):
        return match[0]
    for framework, prefixes in _FRAMEWORK_HYPERPARAMETERS.items():
        if any(name.startswith(prefixes) for name in cluster.hyperparameters):
            return framework
    return None
