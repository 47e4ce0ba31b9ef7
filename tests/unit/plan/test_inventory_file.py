"""Reading and writing inventory.txt."""

import pytest

from pytest_relgate._protocol.events import CollectedTest
from relgate.errors import GateError
from relgate.plan import inventory


@pytest.fixture
def path(tmp_path):
    return tmp_path / "inventory.txt"


def plain(test):
    return CollectedTest(test, [], [])


def test_it_is_written_in_order_with_one_line_for_each_test(path):
    tests = [CollectedTest("t.py::b", ["release", "model=mnist"], ["gpu"]), plain("t.py::a")]
    inventory.write(path, {"py39": tests, inventory.NO_ENV: [plain("lint")]})
    header, *lines = path.read_text().splitlines()
    assert header.startswith("# Inventory, format 1")
    assert lines == [
        "",
        "[py39]",
        "t.py::a",
        "t.py::b  | labels: release model=mnist  | needs: gpu",
        "",
        "[no env]",
        "lint",
    ]
    assert inventory.read(path, ["py39"]) == {"py39": tests[::-1], inventory.NO_ENV: [plain("lint")]}


@pytest.mark.parametrize("test", ["", "#1", "[py38]", "=======", " a", "a ", "a\nb", "a[x | needs: gpu]"])
def test_an_id_that_would_be_misread_is_quoted_and_comes_back_whole(path, test):
    tests = [CollectedTest(test, ["release"], []), plain('"quoted" already')]
    inventory.write(path, {"py39": tests})
    assert path.read_text().startswith("# Inventory, format 2")
    assert sorted(inventory.read(path, ["py39"])["py39"], key=repr) == sorted(tests, key=repr)


def test_comments_case_spacing_and_repeats_in_an_edited_file_do_no_harm(path):
    path.write_bytes(b"# Ours.\r\n[ PY39 ]\r\n  a | Needs: gpu \r\nb\r\n[py39]\r\nb\r\n")
    assert inventory.read(path, ["py39"]) == {"py39": [CollectedTest("a", [], ["gpu"]), plain("b")]}


def test_without_a_file_there_are_no_tests(path):
    assert inventory.read(path, ["py39"]) == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a", "line 1: a test comes before any [env] line."),
        ("[py39]\n<<<<<<< HEAD\na", "line 2: a merge conflict is left here."),
        ("[py39]\na  | needs: gpus", 'line 2: there is no need "gpus". Did you mean "gpu"?'),
        (
            '# Inventory, format 2\n[py39]\n"a',
            "line 3: the test's id cannot be read (its quotes are not closed).",
        ),
        ("# Inventory, format 3", "line 1: format 3 is from a newer relgate."),
    ],
)
def test_a_mistake_is_named_with_its_line(path, text, message):
    path.write_text(text)
    with pytest.raises(GateError) as refusal:
        inventory.read(path, ["py39"])
    assert message in str(refusal.value)
