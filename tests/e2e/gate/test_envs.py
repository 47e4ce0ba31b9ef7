"""Tests that a venv is what its lock says, and a lock what its .in file says."""

import base64
import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from packages import slim, wheel

USES_X = "def test_a(run_in_runtime): run_in_runtime(['-c', 'import x; assert x.VALUE == 2']).succeeded()"


@pytest.fixture
def project(repo, tmp_path):
    """Return a project whose test needs the version 2.0 of x, of which the env's folder has wheels."""
    for version in (1, 2):
        wheel(repo.root / "wheels", "x", f"VALUE = {version}", version=f"{version}.0")
    slim(repo, USES_X, tmp_path).write("envs/py39/runtime.in", "--find-links ../../wheels\nx==2.0")
    return repo


@pytest.fixture
def private_index(project):
    """Serve the project's wheels on loopback, to the user `me` with the password `s3cret-word`."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers.get("Authorization") != f"Basic {base64.b64encode(b'me:s3cret-word').decode()}":
                return self.send_error(401)
            return super().send_head()

    shutil.copytree(project.root / "wheels", project.root.parent / "index/x")
    handler = functools.partial(Handler, directory=project.root.parent / "index")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def lock(repo):
    done = repo.relgate("lock", "py39")
    assert done.code == 0, done.output
    return repo


def site_packages(tmp_path, role):
    [folder] = (tmp_path / "envs").glob(f"*-{role}-*/lib/*/site-packages")
    return folder


def test_a_changed_pin_blocks_until_it_is_locked(project):
    lock(project).relgate("run").expect("GO")
    project.write("envs/py39/runtime.in", "--find-links ../../wheels\nx==1.0")
    run = project.commit().relgate("run").expect("INCOMPLETE", "it has x 2.0, not x==1.0")
    assert run.verdict["next_command"] == "relgate lock"
    assert [project.relgate(command).code for command in ("doctor", "install")] == [3, 3]
    lock(project).relgate("run").expect("NO-GO")


@pytest.mark.parametrize("settings", ['override-dependencies = ["x==1.0"]', 'required-version = "==0.1"'])
def test_the_repositorys_uv_settings_change_nothing(project, settings):
    project.write("pyproject.toml", f'[project]\nname = "ours"\nversion = "1"\n[tool.uv]\n{settings}')
    project.write("envs/uv.toml", settings)
    project.variables["UV_OVERRIDE"] = str(project.write("overrides.txt", "x==1.0"))
    lock(project).relgate("run").expect("GO")


def test_another_index_installs_and_its_credentials_reach_no_lock_or_report(project, private_index, tmp_path):
    project.write("envs/py39/runtime.in", f"--extra-index-url http://me:s3cret-word@{private_index}\nx==2.0")
    outputs = [lock(project).relgate("-v", "run").expect("GO").output]
    shutil.rmtree(tmp_path / "index/x")
    shutil.rmtree(site_packages(tmp_path, "runtime"))
    project.variables["UV_NO_CACHE"] = "1"
    outputs.append(project.relgate("-v", "run").expect("INCOMPLETE", "could not be installed").output)
    written = [*project.root.glob("envs/*/*.txt"), *project.root.glob("reports/2*/**/*")]
    for text in [*outputs, *(path.read_text() for path in written if path.is_file())]:
        assert "s3cret-word" not in text


def test_the_address_of_a_wheel_takes_its_password_from_a_variable(project, private_index):
    requirement = f"x @ http://me:{{}}@{private_index}/x/x-2.0-py3-none-any.whl"
    project.write("envs/py39/runtime.in", requirement.format("s3cret-word"))
    assert "s3cret-word" not in project.relgate("lock", "py39").refused("would hold the credentials").output
    project.write("envs/py39/runtime.in", requirement.format("${WORD}"))
    project.variables["WORD"] = "s3cret-word"
    lock(project).relgate("run").expect("GO")
    assert "s3cret-word" not in (project.root / "envs/py39/runtime.txt").read_text()


@pytest.mark.parametrize("requirement", ["x @ git+file:///absent/x.git", "../../x", "-e ../../x"])
def test_a_requirement_without_a_hash_is_refused_and_the_lock_is_kept(project, requirement):
    before = (project.root / "envs/py39/runtime.txt").read_text()
    project.write("x/pyproject.toml", '[project]\nname = "x"\nversion = "2.0"\ndependencies = []')
    project.write("envs/py39/runtime.in", requirement)
    project.relgate("lock", "py39").refused("has no hash", "Build a wheel")
    assert (project.root / "envs/py39/runtime.txt").read_text() == before


def test_a_venv_is_reused_until_its_lock_changes_or_it_is_damaged(repo, tmp_path):
    assert (
        "Installing py39 (sdk)"
        in slim(repo, "def test_a(): pass", tmp_path).relgate("run").expect("GO").output
    )
    assert "Installing" not in repo.relgate("run").expect("GO").output
    assert not list((tmp_path / "envs").glob("*runtime*/bin")), "nothing needed the runtime"
    packages = site_packages(tmp_path, "sdk")
    shutil.rmtree(packages / "pluggy")
    assert "Installing" in repo.relgate("run").expect("GO").output
    with (repo.root / "envs/py39/sdk.txt").open("a") as file:
        file.write("\n# changed")
    assert "Installing" in repo.relgate("run").expect("GO").output
    assert not packages.exists(), "the earlier lock's env is pruned"


@pytest.mark.parametrize("name", ["x/__init__.py", "x/value.txt"])
def test_an_edited_package_blocks_and_is_fetched_again_though_uvs_cache_has_the_edit(project, tmp_path, name):
    code = "exec(open(__path__[0] + '/value.txt').read())"
    wheel(
        project.root / "wheels", "x", version="2.0", files={"x/__init__.py": code, "x/value.txt": "VALUE = 1"}
    )
    project.variables["UV_CACHE_DIR"] = str(tmp_path / "cache")
    assert lock(project).relgate("install").code == 0
    (site_packages(tmp_path, "runtime") / name).write_text("VALUE = 2")
    assert f"because of {name}" in project.relgate("doctor").output
    run = project.relgate("run").expect("INCOMPLETE", f"because of {name}")
    output = project.relgate(*run.verdict["next_command"].split()[1:]).output
    assert ("edited copy of x" in output) == name.endswith(".py"), "only code is linked to the cache"
    project.relgate("run").expect("NO-GO")


def test_the_remedy_rebuilds_a_candidates_venv_in_noxs_envdir(repo, tmp_path):
    slim(repo, "def test_a(): import sagemaker", tmp_path).variables["RELGATE_ENVS_DIR"] = ""
    arguments = "--envdir", tmp_path / "a b", "--", "--sdk", wheel(tmp_path, "sagemaker")
    assert repo.nox(*arguments).decision == "GO"
    (site_packages(tmp_path / "a b", "sdk-candidate") / "fork.py").touch()
    for _ in range(2):  # A run leaves the change for its owner to look at.
        run = repo.nox(*arguments)
        assert "because of fork.py" in run.reasons
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(run.verdict["next_command"], shell=True, cwd=repo.root, env=variables, check=True)
    assert repo.nox(*arguments).decision == "GO"


@pytest.mark.parametrize("first", ["run", "debug"])
def test_a_library_may_rewrite_its_own_data_but_the_next_run_starts_afresh(project, first):
    code = "f = open(__path__[0] + '/value.txt', 'r+'); VALUE = int(f.read()); f.write('0'); f.close()"
    wheel(project.root / "wheels", "x", version="2.0", files={"x/__init__.py": code, "x/value.txt": "2"})
    assert lock(project).relgate(first, "demo").code == 0
    for _ in range(2):
        assert "Installing" not in project.relgate("run").expect("GO").output


def test_install_rebuilds_a_shared_venv_after_the_project_that_installed_it_has_moved_on(project, tmp_path):
    assert lock(project).relgate("install").code == 0
    (fork := site_packages(tmp_path, "runtime") / "fork.pth").touch()
    other = project.copy(tmp_path / "other")
    other.variables = project.variables
    project.write("envs/py39/runtime.txt", "")
    assert other.relgate("install").code == 0
    assert not fork.exists()


def test_install_leaves_the_changed_venv_of_another_project(project, tmp_path):
    assert lock(project).relgate("install").code == 0
    (fork := site_packages(tmp_path, "runtime") / "fork.pth").touch()
    other = project.copy(tmp_path / "other")
    other.variables = project.variables
    other.write("envs/py39/runtime.in", "--find-links ../../wheels\nx==1.0")
    assert lock(other).relgate("install").code == 0
    assert fork.exists()


def test_a_candidate_wheel_installs_offline(repo, tmp_path):
    assert slim(repo, "def test_a(): import sagemaker", tmp_path).relgate("install").code == 0
    repo.variables["UV_OFFLINE"] = "1"
    repo.relgate("run", "--sdk", wheel(tmp_path, "sagemaker")).expect("GO")


def test_uvs_variables_may_name_relative_folders_and_symbolic_links(project, tmp_path):
    project.write("envs/py39/runtime.in", "x==2.0")
    project.variables |= {"UV_FIND_LINKS": "wheels", "UV_LINK_MODE": "symlink", "UV_NO_ENV_FILE": "1"}
    lock(project).relgate("run").expect("GO")
    assert not (site_packages(tmp_path, "runtime") / "x.py").is_symlink()


def test_another_index_or_a_rebuilt_wheel_makes_the_lock_stale(project):
    wheel(project.root / "other wheels", "x", "VALUE = 2", version="2.0+gpu")
    lock(project).write("envs/py39/runtime.in", '--find-links "../../other wheels"\nx==2.0')
    project.relgate("run").expect("INCOMPLETE", "other indexes")
    lock(project).relgate("run").expect("GO")
    assert "2.0+gpu" in (project.root / "envs/py39/runtime.txt").read_text()

    project.write("envs/py39/runtime.in", "../../wheels/x-2.0-py3-none-any.whl")
    lock(project).relgate("run").expect("GO")
    wheel(project.root / "wheels", "x", "VALUE = 3", version="2.0")
    project.relgate("run").expect("INCOMPLETE", "the hash of another x-2.0")
    lock(project).relgate("run").expect("NO-GO")


def test_a_lock_is_compiled_after_one_that_it_includes(project):
    project.write("envs/py39/sdk.in", "-c runtime.txt\n--find-links ../../wheels\npytest\npytest-xdist\nx")
    for version in ("1.0", "2.0"):
        project.write("envs/py39/runtime.in", f"--find-links ../../wheels\nx=={version}")
        assert f"\nx=={version}" in (lock(project).root / "envs/py39/sdk.txt").read_text()
    project.write("envs/py39/runtime.in", "-c sdk.txt")
    project.relgate("lock", "py39").refused("cannot be compiled from itself")


def test_a_token_in_the_path_of_an_index_reaches_no_report(project, private_index):
    address = f"http://{private_index}/${{TOKEN}}/x-2.0-py3-none-any.whl?key=${{TOKEN}}"
    project.write("envs/py39/runtime.in", f"x @ {address}")
    project.write("envs/py39/runtime.txt", f"x @ {address} --hash=sha256:{'0' * 64}")
    project.variables["TOKEN"] = "s3cret-word"
    run = project.relgate("run").expect("INCOMPLETE", "could not be installed")
    assert f"http://{private_index}/.../x-2.0-py3-none-any.whl" in str(run.verdict)
    assert "s3cret-word" not in str(run) + project.relgate("lock", "py39").refused().output


def test_a_fork_that_a_test_installs_invalidates_the_passes(repo, tmp_path):
    tests = """
        import pathlib, sysconfig
        def test_a(): pathlib.Path(sysconfig.get_path("purelib"), "fork.pth").write_text("/src")
        """
    run = slim(repo, tests, tmp_path).relgate("run").expect("INCOMPLETE", "because of fork.pth")
    assert run.outcomes() == {"test_a": "missing"}


@pytest.mark.parametrize("arguments", [[], ["-s", "demo", "verdict", "lock", "--", "--backend", "aws"]])
def test_install_only_installs_and_runs_nothing(repo, tmp_path, arguments):
    slim(repo, "def test_a(): pass", tmp_path)
    before = (repo.root / "envs/py39/sdk.txt").read_text()
    done = repo.nox("--install-only", *arguments)
    assert done.code == 0, done.output
    assert not (repo.root / "reports").exists()
    assert (repo.root / "envs/py39/sdk.txt").read_text() == before
    assert (site_packages(tmp_path, "runtime") / "iniconfig").exists()
    repo.variables["UV_OFFLINE"] = "1"
    assert "Installing" not in repo.relgate("run").expect("GO").output


def test_the_venvs_go_into_noxs_envdir(repo, tmp_path):
    slim(repo, "def test_a(): pass", tmp_path).variables["RELGATE_ENVS_DIR"] = ""
    assert repo.nox("--install-only", "--envdir", tmp_path).code == 0
    assert (site_packages(tmp_path, "sdk") / "pytest").exists()
