"""Recognizes a job that fails, or would hang, for lack of something that it has on SageMaker.

Each `of_` function returns that lack with its remedy, or None.
"""

import re
import shutil
from pathlib import Path

from pytest_relgate._protocol.runtime import LOCAL_BACKEND_ERROR
from relgate.backends.local.errors import USE_AWS, LocalBackendError, no_such_bucket
from relgate.backends.local.hosts.base import OPT_ML, ClusterSpec, last_lines

ADD_TO_RUNTIME = "Add the package to the env's runtime.in and run `relgate lock`"
INSTALL_JAVA = "Install Java 17, which on Debian and Ubuntu is the package openjdk-17-jre-headless."
_SSHD = Path("/usr/sbin/sshd")  # The toolkits know no other place.
_MPI_HYPERPARAMETERS = ("sagemaker_mpi_enabled", "sagemaker_distributed_dataparallel_enabled")
_NO_NETWORK = re.compile(
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable"
    r"|Could not resolve host|unable to resolve host|Local jobs have no network|Tunnel connection failed",
    re.IGNORECASE,
)
# Some libraries print the network's error, and then raise one of their own.
_ABOUT_DOWNLOAD = re.compile(r"download|\bconnect|\bfetch|https?://|\b(curl|wget|git)\b", re.IGNORECASE)


def refuse_mpi(cluster: ClusterSpec, *, search_path: str) -> None:
    """Raise LocalBackendError if a runtime cannot run the job's MPI. Its hosts would wait an hour for SSH."""
    of_sdk_3 = cluster.hosts[0].read_start(f"{OPT_ML}/input/data/sm_drivers/sm_train.sh", 100_000)
    is_enabled = (cluster.hyperparameters.get(name, "").lower() == "true" for name in _MPI_HYPERPARAMETERS)
    if not any(is_enabled) and "mpi_driver.py" not in of_sdk_3:
        return
    if len(cluster.hosts) > 1 or not (_SSHD.exists() and shutil.which("mpirun", path=search_path)):
        raise LocalBackendError(
            f"The job uses MPI, and the local backend's hosts have no SSH server for it. {USE_AWS}"
        )


def of_any_host(cluster: ClusterSpec, script_error: str, log: list[str]) -> str | None:
    """Look at the error that ended the script. One that the script got over explains nothing."""
    if cluster.isolated:  # It has no network on SageMaker either.
        return None
    error = script_error or last_lines(log)
    if lacking := re.search(rf"\({LOCAL_BACKEND_ERROR}\) when calling.*", error):
        return f"The script failed with an error {lacking[0]}"
    if "NoSuchBucket" in error:
        return f"The script failed with {error[-500:].rstrip('.')}. {no_such_bucket()}"
    lines = [error, *(reversed(log[-200:]) if _ABOUT_DOWNLOAD.search(error) else ())]
    for line in (line for text in lines for line in text.splitlines() if _NO_NETWORK.search(line)):
        cause = script_error.splitlines()[-1] if script_error and line not in script_error else line.strip()
        return (
            f"The script needs the network, which local jobs do not have ({cause[-500:]}). "
            "Give it the data through a channel or [local.files] in gate.toml, or use --backend aws."
        )
    return None


def of_runtime(log: list[str]) -> str | None:
    if re.search(r"java not found|No such file or directory: 'java'", "\n".join(log)):
        return f"The model's server needs Java, which this machine does not have. {INSTALL_JAVA}"
    if script := re.search(r"can't open file '(?!\S*/ml/)(/[^']+)': \[Errno 2\]", "".join(log[-1:])):
        return f"The job runs {script[1]}, which only its image has. Give that image with --image."
    return of_pip(log, ADD_TO_RUNTIME)


def of_pip(log: list[str], remedy: str) -> str | None:
    """Explain that pip failed for lack of a network. A missing vendored wheel does not count."""
    text = "\n".join(log)
    if not re.search(r"Install(Requirements|Module)Error|CalledProcessError.*'pip', 'install'", text):
        return None
    missing = re.search(r"No matching distribution found for (\S+)", text)
    if missing and "Looking in indexes:" in text:
        needed = missing[1]
    elif re.search(r"NewConnectionError|ProxyError|Could not resolve host|CONNECT tunnel failed", text):
        needed = "a URL"
    else:
        return None
    return (
        f"The job's requirements need {needed} from the network, which local jobs do not have. "
        f"{remedy}, or put its wheel into source_dir and name it in requirements.txt, after --no-index."
    )
