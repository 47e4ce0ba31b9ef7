"""A lock is stale if its .in file, or its env's Python, no longer asks for what it has."""

import pytest

from packages import wheel
from relgate import files
from relgate.envs import lockfiles, requirements

PINS = "my-lib==1.0 \\\n    --hash=sha256:00\nsix==1.16.0 \\\n    --hash=sha256:00\n"
HEADER = "# Lock, format 2, for Python 3.9. Rewrite it with: relgate lock\n# from: my-lib==1.0\n# from: six\n"


def why_stale(folder, source, header="", python="3.9"):
    (folder / "sdk.in").write_text(source)
    (folder / "sdk.txt").write_text(header + PINS)
    return lockfiles.why_stale(folder / "sdk.txt", python)


@pytest.mark.parametrize("header", ["", HEADER], ids=["format 1", "format 2"])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("my-lib==1.0\nsix", ""),
        (
            "\ufeff# Why.\r\n\r\n  six  # a comment\r\nMy_Lib == \\\r\n 1.0\r\n",
            "",
        ),
        ("my-lib==2.0\nsix", "it has my-lib 1.0, not my-lib==2.0"),
        ("my-lib==1.0\nsix\nrich", "it has no rich"),
        ("my-lib==1.0\nsix\nstream-zip", "it has no stream-zip"),
        ("my-lib==1.0\nsix\nrich; python_version < '3.10'", "it has no rich"),
        ("my-lib @ https://example.com/my_lib-1.0-py3-none-any.whl\nsix", "from another address"),
    ],
)
def test_each_format_of_lock_is_checked_against_its_pins(tmp_path, header, source, cause):
    why = why_stale(tmp_path, source, header)
    assert (cause in why, why.endswith("Rewrite it with: relgate lock")) == (True, bool(cause))


@pytest.mark.parametrize(
    ("source", "python", "cause"),
    [
        ("my-lib==1.0", "3.9", "it was locked with six"),
        ("my-lib[extra]==1.0\nsix", "3.9", "it was not locked with my-lib[extra]==1.0"),
        ("my-lib==1.0\nsix\n-i https://example.com/cpu", "3.9", "it was locked with other indexes"),
        ("my-lib==1.0\nsix", "3.10", "it is for Python 3.9"),
    ],
)
def test_a_header_shows_what_the_pins_alone_cannot(tmp_path, source, python, cause):
    assert why_stale(tmp_path, source, python=python) == ""
    assert cause in why_stale(tmp_path, source, HEADER, python)


def test_included_files_count(tmp_path):
    (tmp_path / "base.in").write_text("my-lib==1.0\n-c limits.txt")
    (tmp_path / "limits.txt").write_text("rich<2\nsix<2\nunused @ https://example.com/unused.whl")
    assert why_stale(tmp_path, "-r base.in") == ""
    (tmp_path / "limits.txt").write_text("six<1")
    assert "it has six 1.16.0, not six<1" in why_stale(tmp_path, "-r base.in")
    assert "includes itself" in why_stale(tmp_path, "--requirement=sdk.in")
    assert "sdk.in includes vendor/base.in, which does not exist" in why_stale(tmp_path, "-r vendor/base.in")


@pytest.mark.parametrize(
    "line",
    [
        "./{}",
        "{}[extra] ; python_version > '3'",
        "my-lib @ file://{folder}/{}",
        "file://${{PROJECT_ROOT}}/{}",
    ],
)
def test_a_wheel_on_this_machine_must_have_the_hash_in_the_lock(tmp_path, line):
    path = wheel(tmp_path, "my_lib")
    (tmp_path / "sdk.in").write_text(line.format(path.name, folder=tmp_path))
    (tmp_path / "sdk.txt").write_text(f"my-lib @ {path.as_uri()} \\\n    --hash=sha256:{files.sha256(path)}")
    assert lockfiles.why_stale(tmp_path / "sdk.txt", "3.9") == ""
    wheel(tmp_path, "my_lib", "VALUE = 2")
    assert f"it has the hash of another {path.name}" in lockfiles.why_stale(tmp_path / "sdk.txt", "3.9")


def test_the_hash_of_the_options_depends_on_neither_the_folder_nor_a_password(tmp_path):
    hashes = set()
    for name, option in (("one", "-f "), ("two", "--find-links=")):
        files.write(tmp_path / name / "sdk.in", f"{option}../wheels\n-i https://me:{name}@example.com")
        hashes.add(requirements.read(tmp_path / name / "sdk.in").options_hash())
    assert len(hashes) == 1


def test_a_summary_has_no_credentials(tmp_path):
    (tmp_path / "sdk.in").write_text("-i https://me:secret@example.com\nx @ https://secret@example.com/x.whl")
    assert requirements.read(tmp_path / "sdk.in").summary() == ["x @ https://[redacted]@example.com/x.whl"]
