"""Small wheels, and projects whose envs install in a second or two."""

import base64
import hashlib
import re
import zipfile

PYTEST = (
    "pytest pytest-xdist execnet pluggy iniconfig packaging pygments tomli exceptiongroup typing-extensions"
)


def wheel(folder, package, code="VALUE = 1", *metadata, tag="py3-none-any", version="9.0", files=None):
    """Write a wheel with these files, or else with one module that is named after the package."""
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{package}-{version}-{tag}.whl", f"{package}-{version}.dist-info"
    contents = {
        **({f"{package}.py": code} if files is None else files),
        f"{info}/METADATA": "\n".join(
            ["Metadata-Version: 2.1", f"Name: {package}", f"Version: {version}", *metadata, ""]
        ),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in contents.items():
            archive.writestr(name, text)
        record = [f"{name},sha256={_digest(text)},{len(text)}\n" for name, text in contents.items()]
        archive.writestr(f"{info}/RECORD", "".join([*record, f"{info}/RECORD,,\n"]))
    return path


def unbuildable(
    folder, build="print('first line of the build', *range(99), sep='\\n'); raise AttributeError('too old')"
):
    """Write a source archive that can be locked, and whose build runs this code. Return its path."""
    settings = '[project]\nname = "old"\nversion = "1"\ndependencies = []\n'
    settings += '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    with zipfile.ZipFile(folder / "old-1.zip", "w") as archive:
        archive.writestr("old-1/pyproject.toml", settings)
        archive.writestr("old-1/backend.py", build)
    return str(folder / "old-1.zip")


def _digest(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def slim(repo, tests, tmp_path, **settings):
    """Create a project whose env has only pytest and a tiny runtime, in a private folder of venvs.

    Its locks have no header, like those of the first release.
    """
    repo.create(tests, **settings).variables["RELGATE_ENVS_DIR"] = str(tmp_path / "envs")
    entries = re.split(r"\n(?=\S)", (repo.root / "envs/py39/sdk.txt").read_text())
    for role, names, asked in (
        ("sdk", PYTEST.split(), "pytest\npytest-xdist\n"),
        ("runtime", ["iniconfig"], "iniconfig\n"),
    ):
        repo.write(f"envs/py39/{role}.in", asked)
        repo.write(
            f"envs/py39/{role}.txt",
            "\n".join(entry for entry in entries if entry.partition("==")[0] in names),
        )
    return repo
