"""Following hosts to their end, and sharing cores. The hosts here are fakes."""

import io
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from relgate.backends.local.errors import JobCancelled, JobFailure, LocalBackendError
from relgate.backends.local.hosts.base import HostSpec
from relgate.backends.local.hosts.cluster import HostPool, run_cluster


def run(folder, output, *, exit_code=0, limitation=None):
    """Run one host that writes `output`, and return the lines that the listener got."""
    lines = []
    host = SimpleNamespace(output=io.BytesIO(output), wait=lambda: exit_code, kill=lambda: None)
    hosts = SimpleNamespace(start=lambda *_: nullcontext([host]), diagnose=lambda *_: limitation)
    listener = SimpleNamespace(
        on_wait=None,
        on_start=lambda: None,
        on_output=lambda _, new: lines.extend(new),
        should_stop=lambda: False,
    )
    cluster = SimpleNamespace(
        hosts=[HostSpec(name="algo-1", folder=folder, environment={}, gpu=False)], isolated=False
    )
    assert run_cluster(hosts, cluster, listener, logs=folder, grace=0)
    return lines


def test_a_long_line_is_split_and_the_log_is_exact(tmp_path):
    text = "x" + "\u00fc" * 100_000
    lines = run(tmp_path, text.encode())
    assert "".join(lines) == text
    assert max(map(len, lines)) <= 60_000
    assert (tmp_path / "algo-1.log").read_bytes() == text.encode()


def test_a_failure_has_the_last_traceback(tmp_path):
    traceback = "Traceback (most recent call last):\n  File x\nValueError: cause"
    with pytest.raises(JobFailure) as caught:
        run(tmp_path, f"start\n{traceback}\nend\n".encode(), exit_code=3)
    assert (caught.value.code, str(caught.value)) == ("AlgorithmError", f"{traceback}, exit code: 3")


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_limitation_of_the_hosts_is_never_the_jobs_result(tmp_path, exit_code):
    with pytest.raises(LocalBackendError, match="no namespaces"):
        run(tmp_path, b"", exit_code=exit_code, limitation="no namespaces")


def test_a_cancelled_wait_for_cores_holds_up_nobody(tmp_path):
    def cancel(reason):
        raise JobCancelled(reason)

    pool = HostPool(SimpleNamespace(scratch=tmp_path, cores=2))
    with pool.reserve_cores(1, cancel):
        with pytest.raises(JobCancelled, match="waiting for 2 of"), pool.reserve_cores(9, cancel):
            pass
        with pool.reserve_cores(1, cancel):
            pass
