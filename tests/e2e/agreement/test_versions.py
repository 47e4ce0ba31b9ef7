"""An unsupported version of pytest or pytest-xdist is refused, with a message that says how to fix it."""

import hashlib
import zipfile

import pytest

SUPPORTED = {"pytest": "8.4.2", "pytest-xdist": "3.8.0"}
UNSUPPORTED = [
    ("pytest", "6.2.5"),
    ("pytest", "10.0.0"),
    ("pytest-xdist", "4.0.0"),
    ("pytest", ""),
    ("pytest-xdist", ""),
]


def publish(index, package, version):
    """Put an empty wheel into the index, and return its hash."""
    stem = f"{package.replace('-', '_')}-{version}"
    path = index / package / f"{stem}-py3-none-any.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        with zipfile.ZipFile(path, "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
            wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
        with (path.parent / "index.html").open("a") as page:
            page.write(f'<a href="{path.name}">{path.name}</a>\n')
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def pin(project, tmp_path):
    """Return a function that writes sdk.in with these changed versions, and returns the text of its lock.

    The function also publishes each version to a local package index.
    """
    project.build("def test_a(): pass")
    for name in ("runtime.in", "runtime.txt"):
        project.write(f"envs/py39/{name}", "")
    index = tmp_path / "index"
    project.variables |= {
        "RELGATE_ENVS_DIR": str(tmp_path / "envs"),
        "UV_CACHE_DIR": str(tmp_path / "cache"),
        "UV_DEFAULT_INDEX": index.as_uri(),
    }

    def pin(changes):
        pins = {package: version for package, version in (SUPPORTED | changes).items() if version}
        project.write("envs/py39/sdk.in", "".join(f"{name}=={version}\n" for name, version in pins.items()))
        return "".join(
            f"{name}=={version} \\\n    --hash=sha256:{publish(index, name, version)}\n"
            for name, version in pins.items()
        )

    return pin


def expect_the_remedy(text, package, version):
    for fragment in (package, version, "sdk.in", "lock"):
        assert fragment in text


@pytest.mark.parametrize(("package", "version"), UNSUPPORTED)
def test_lock_refuses_an_unsupported_version_and_keeps_the_old_lock(project, pin, package, version):
    lock = project.write("envs/py39/sdk.txt", pin({}))
    before = lock.read_bytes()
    pin({package: version})
    expect_the_remedy(project.relgate("lock", "py39").refused().output, package, version)
    assert lock.read_bytes() == before


@pytest.mark.parametrize(("package", "version"), UNSUPPORTED)
def test_doctor_names_an_unsupported_version(project, pin, package, version):
    project.write("envs/py39/sdk.txt", pin({package: version}))
    doctor = project.relgate("doctor")
    assert doctor.code == 3, doctor.output
    expect_the_remedy(doctor.output, package, version)


@pytest.mark.parametrize(("package", "version"), UNSUPPORTED)
def test_a_run_with_an_unsupported_version_is_incomplete(project, pin, package, version):
    project.write("envs/py39/sdk.txt", pin({package: version}))
    expect_the_remedy(project.relgate("run").expect("INCOMPLETE").reasons, package, version)


@pytest.mark.parametrize("version", ["7.0.0", "9.99.0"])
def test_lock_and_doctor_accept_a_pytest_within_the_range(project, pin, version):
    pin({"pytest": version})
    for command in (["lock", "py39"], ["doctor"]):
        done = project.relgate(*command)
        assert done.code == 0, done.output
    assert f"pytest=={version}" in (project.root / "envs/py39/sdk.txt").read_text()
