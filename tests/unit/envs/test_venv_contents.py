"""Telling a damaged venv from a changed one, and both from one that was only used or copied."""

import os
import zipfile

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
        ("fork/__init__.py", "", [], ["fork/"]),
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


def test_only_data_can_have_been_rewritten_by_its_library(tmp_path, site):
    names = ["lib/code.py", "lib/libfast.so.1", "lib/table.json", "../../../tool"]
    for text in ("before", "afterwards"):
        contents.record(tmp_path)
        for name in names:
            (site / name).write_text(text)
    (site / "fork").mkdir()
    (site / "fork/data.json").touch()
    assert contents.compare(tmp_path).changed_data == [f"{SITE}/lib/table.json"]
    contents.stop_comparing(tmp_path, [f"{SITE}/lib/table.json"])
    assert (len(contents.compare(tmp_path).changed), contents.compare(tmp_path).changed_data) == (4, [])


@pytest.mark.parametrize(
    ("files", "modules"),
    [
        (
            {"acme/__init__.py": "__path__ = pkgutil.extend_path(__path__, __name__)", "acme/b.py": ""},
            ["acme.b"],
        ),
        ({"lib/__init__.py": "__path__ = extend_path(__path__, __name__)\nf = 1", "lib/b.py": ""}, ["lib"]),
        (
            {
                "acme/__init__.py": "from __future__ import annotations\n__all__ = []\nextend_path()",
                "acme/b.py": "",
            },
            ["acme.b"],
        ),
        ({"acme/__init__.py": "pkg_resources.declare_namespace(__name__)"}, ["acme"]),
        ({"lib/__init__.py": "", "hook.py": "", "lib.pth": "import hook; hook.start()"}, ["lib"]),
        ({"k/__init__.py": "", "other.py": "", "k.pth": "import k"}, ["k", "other"]),
        ({"hook.py": "", "hook.pth": "import hook"}, ["hook"]),
    ],
)
def test_a_module_that_is_imported_for_other_reasons_is_left_out(tmp_path, files, modules):
    assert import_log.modules_of(wheel(tmp_path, "k", files=files)) == modules


def test_a_package_is_unlike_its_wheel_unless_only_its_metadata_differs(tmp_path):
    with zipfile.ZipFile(wheel(tmp_path, "k", files={"k/table.json": "{}"})) as archive:
        archive.extractall(tmp_path / SITE)
    (tmp_path / SITE / "k-9.0.dist-info/WHEEL").write_text("edited")
    assert contents.packages_unlike_their_wheels(tmp_path) == set()
    (tmp_path / SITE / "k/table.json").write_text("[]")
    assert contents.packages_unlike_their_wheels(tmp_path) == {"k"}


def test_the_venv_is_told_which_modules_an_importable_wheel_needs(tmp_path):
    code = """
        import os, one.sub, two as second  # comment
        from three.sub import name, other
        from . import sibling
        from .relative import name
        try: import four
        except ImportError: pass
        import tests.helpers
        "from here on, nothing is imported"
    """
    import_log.install(tmp_path, {str(wheel(tmp_path, "k", code)): "abc"}, preferred=True)
    assert "prefer(['k'], ['four', 'one', 'three', 'two'])" in (tmp_path / "relgate-imports.pth").read_text()
