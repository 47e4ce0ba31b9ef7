"""Telling a damaged venv from a changed one, and both from one that was only used or copied."""

import os

import pytest

from packages import wheel
from relgate.envs import contents, import_log

SITE = "lib/python3.9/site-packages"


@pytest.fixture
def site(tmp_path):
    (tmp_path / SITE / "lib").mkdir(parents=True)
    (tmp_path / SITE / "lib/code.py").write_text("VALUE = 1")
    os.utime(tmp_path / SITE / "lib/code.py", (1, 1))
    contents.record(tmp_path)
    return tmp_path / SITE


@pytest.mark.parametrize(
    ("name", "text", "lost", "changed"),
    [
        ("lib/code.py", "VALUE = 1", [], []),
        ("lib/code.py", "VALUE = 2", [], ["lib/code.py"]),
        ("lib/code.py", "", ["lib/code.py"], []),
        ("fork.pth", "/src", [], ["fork.pth"]),
        ("fork/__init__.py", "", [], ["fork"]),
        ("lib/parser_table.py", "", [], []),
        ("__pycache__/six.pyc", "", [], []),
    ],
)
def test_what_a_written_file_makes_of_the_venv(tmp_path, site, name, text, lost, changed):
    (site / name).parent.mkdir(exist_ok=True)
    (site / name).write_text(text)
    found = contents.compare(tmp_path)
    assert [found.lost, found.changed] == [[f"{SITE}/{name}" for name in names] for names in (lost, changed)]


def test_a_removed_file_is_lost(tmp_path, site):
    (site / "lib/code.py").unlink()
    assert contents.compare(tmp_path) == contents.Differences([f"{SITE}/lib/code.py"], [])


def test_the_modules_of_a_wheel_are_its_outermost_ones(tmp_path):
    names = """
        pkg/__init__.py pkg/sub/__init__.py pkg/loose/x.py single.py space/inner/__init__.py space/module.py
        _fast.cpython-39-x86_64-linux-gnu.so pkg.libs/libz.so k-1.data/purelib/moved.py
        k-1.data/scripts/run.py tests/__init__.py data/table.json
    """
    path = wheel(tmp_path, "k", files=dict.fromkeys(names.split(), ""))
    assert import_log.modules_of(path) == ["_fast", "moved", "pkg", "single", "space.inner", "space.module"]
