"""An env's runtime in the place of an image: the job's own Python, its variables and its command."""

import os
import re
import shlex
import shutil
from pathlib import Path

from pytest_relgate._protocol.runtime import Runtime
from relgate.backends.local.errors import USE_AWS, LocalTrouble
from relgate.backends.local.hosts.base import ClusterSpec, HostSpec

_TRAIN = "import sys; del sys.path[0]; from sagemaker_training.cli.train import main; main()"
# The toolkit ends a line wherever a read ends, which would tear an unbuffered print("loss", x) apart.
_WHOLE_LINES = (
    "import sys; "
    "[s.reconfigure(line_buffering=True, write_through=False) for s in (sys.stdout, sys.stderr) if s]"
)
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_INHERITED = ("OPENBLAS_", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
_ADD_TO_RUNTIME = "Add the package to the env's runtime.in and run `relgate lock`"
_FRAMEWORK_SETTINGS = {
    "pytorch": ("sagemaker_pytorch_", "sagemaker_torch_"),
    "tensorflow": ("sagemaker_parameter_server_", "sagemaker_multi_worker_mirrored_", "model_dir"),
}


def prefix(runtime: Runtime) -> Path:
    return Path(runtime.python).absolute().parent.parent


def site_packages(runtime: Runtime, venv: Path) -> Path:
    major, minor = runtime.version.split(".")[:2]
    return venv / "lib" / f"python{major}.{minor}" / "site-packages"


def make_home(runtime: Runtime, host: HostSpec, *, seen_as: Path) -> None:
    """Make the host's `home` folder: an empty venv that imports from the runtime, and that pip fills."""
    home = host.folder / "home"
    shared = site_packages(runtime, prefix(runtime))
    if not (Path(runtime.python).exists() and shared.is_dir()):
        raise LocalTrouble(
            f"The runtime of {runtime.env} is gone or damaged. Remove {prefix(runtime)} and run again."
        )
    interpreter = Path(runtime.python).resolve()
    site_packages(runtime, home).mkdir(parents=True)
    start_up = f"import site; site.addsitedir({str(shared)!a})\n{_WHOLE_LINES}\n"
    (site_packages(runtime, home) / "runtime.pth").write_text(start_up)
    (home / "pyvenv.cfg").write_text(f"home = {interpreter.parent}\ninclude-system-site-packages = false\n")
    (home / "bin").mkdir()
    for name in ("python", "python3", site_packages(runtime, home).parent.name):
        (home / "bin" / name).symlink_to(interpreter)
    pip = f'exec {shlex.quote(str(seen_as / "bin/python"))} -m pip "$@"'
    for name, line in {"pip": pip, "pip3": pip, **_nvidia_smi(gpu=host.gpu)}.items():
        (home / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (home / "bin" / name).chmod(0o755)


def _nvidia_smi(*, gpu: bool) -> dict[str, str]:
    """The toolkit counts the lines of `nvidia-smi --list-gpus`, which ignores CUDA_VISIBLE_DEVICES."""
    if not (real := shutil.which("nvidia-smi")):
        return {}
    if not gpu:
        return {"nvidia-smi": "exit 6"}  # its code for finding no device
    line = f'exec {shlex.quote(real)} "$@"'
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count = len([device for device in visible.split(",") if device and not device.startswith("-")])
        line = f'[ "$1" = --list-gpus ] && {{ {shlex.quote(real)} "$1" | head -n {count}; exit; }}\n{line}'
    return {"nvidia-smi": line}


def command(runtime: Runtime, cluster: ClusterSpec, *, home: Path) -> list[str]:
    if cluster.entrypoint:
        return [*cluster.entrypoint, *cluster.arguments]
    has_script = "sagemaker_program" in cluster.hyperparameters
    if not (has_script or _named_framework(cluster) or "SAGEMAKER_PROGRAM" in cluster.hosts[0].environment):
        raise LocalTrouble(
            f"The job has no entry_point, so its program is inside {cluster.image}, "
            f"for which the runtime of {runtime.env} stands in here. {USE_AWS}"
        )
    return [str(home / "bin/python"), "-c", _TRAIN, *cluster.arguments]


def environment(runtime: Runtime, cluster: ClusterSpec, host: HostSpec, *, home: Path) -> dict[str, str]:
    defaults = {
        "PATH": f"{home}/bin:{prefix(runtime)}/bin:{SYSTEM_PATH}",
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one inverted
        **{name: value for name, value in os.environ.items() if name.startswith(_INHERITED)},
    }
    if framework := _framework(runtime, cluster):
        defaults["SAGEMAKER_TRAINING_MODULE"] = f"sagemaker_{framework}_container.training:main"
    return cluster.variables(host, defaults)


def _framework(runtime: Runtime, cluster: ClusterSpec) -> str | None:
    """The framework whose toolkit starts the script: the one that the job names, else the only one."""
    packages = site_packages(runtime, prefix(runtime))
    installed = [name for name in _FRAMEWORK_SETTINGS if (packages / f"sagemaker_{name}_container").is_dir()]
    if named := _named_framework(cluster):
        return named if named in installed else None
    return installed[0] if len(installed) == 1 else None


def _named_framework(cluster: ClusterSpec) -> str | None:
    if found := re.search("pytorch|tensorflow", cluster.image):
        return found[0]
    for framework, settings in _FRAMEWORK_SETTINGS.items():
        if any(name.startswith(settings) for name in cluster.hyperparameters):
            return framework
    return None


def offline_trouble(failure: str, remedy: str = _ADD_TO_RUNTIME) -> str | None:
    """Explain a failure that came from pip wanting the network. A missing vendored wheel is not one."""
    if not re.search(r"Install(Requirements|Module)Error", failure):
        return None
    missing = re.search(r"No matching distribution found for (\S+)", failure)
    if missing and "Looking in indexes:" in failure:
        wanted = missing[1]
    elif re.search(r"NewConnectionError|ProxyError|Could not resolve host|CONNECT tunnel failed", failure):
        wanted = "a URL"
    else:
        return None
    return (
        f"The job's requirements need {wanted} from the network, which local jobs do not have. "
        f"{remedy}, or put its wheel into source_dir "
        "and name it in requirements.txt, after --no-index."
    )
