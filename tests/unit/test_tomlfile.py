"""Reading a TOML file as typed objects, and the message that each mistake earns."""

from pathlib import Path
from typing import Annotated, Literal

import pytest
from msgspec import Meta, Struct

from relgate import tomlfile
from relgate.errors import GateError


class Step(Struct):
    name: Annotated[str, Meta(min_length=1)]


class Recipe(Struct):
    title: str = ""
    enabled: bool = True
    retries: Annotated[int, Meta(ge=0)] = 0
    timeout: Annotated[float, Meta(ge=1)] | None = None
    speed: Literal["fast", "slow"] = "fast"
    words: list[str] = []
    quotas: dict[str, int] = {}
    steps: list[Step] = []


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(text, encoding="utf-8"):
        Path("r.toml").write_bytes(text.encode(encoding))
        return tomlfile.load(tmp_path / "r.toml", Recipe)

    return write_and_load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_becomes_typed_objects_however_an_editor_saved_it(load, encoding):
    recipe = load('timeout = 5\r\n[[steps]]\r\nname = "café"\r\n', encoding)
    assert recipe == Recipe(timeout=5.0, steps=[Step("café")])


def test_another_encoding_is_refused_with_its_line(load):
    with pytest.raises(GateError, match="line 2: the byte 0xE9 is not UTF-8"):
        load('\ntitle = "café"', "cp1252")


def test_an_infinite_limit_becomes_one_that_json_can_store(load):
    assert load("timeout = inf").timeout == 1e9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("timout = 5", 'the top level has no setting "timout". Did you mean "timeout"?'),
        ("title = 1", "title must be text in quotes, not 1."),
        ('enabled = "yes"', "enabled must be true or false, not 'yes'."),
        ("retries = true", "retries must be a whole number, not True."),
        ("retries = 1.5", "retries must be a whole number, not 1.5."),
        ("retries = -1", "retries is -1, but must be at least 0."),
        ('timeout = "5m"', "timeout must be a number, not '5m'."),
        ("timeout = nan", "timeout is nan, but must be at least 1."),
        ('speed = "fsat"', 'speed cannot be "fsat". Did you mean "fast"?'),
        ('speed = "medium"', 'speed cannot be "medium". Choose from: fast, slow.'),
        ('words = "a"', "words must be a list in [brackets], not 'a'."),
        ('words = ["a", 2]', "words number 2 must be text in quotes, not 2."),
        ("quotas = 4", "quotas must be a table, not 4."),
        (
            "[quotas]\nml.c5.xlarge = 4",
            'quotas.ml must be a number, not a table. If it is a name with dots, put the name in "quotes".',
        ),
        ('[steps]\nname = "a"', "steps is a list of tables. Start each with [[steps]], in double brackets."),
        ("[[steps]]", "steps number 1 lacks name. Add it."),
        ('[[steps]]\nname = " "', "name of steps number 1 is empty. Fill it in."),
    ],
)
def test_a_value_that_does_not_fit_is_named_as_the_file_names_it(load, text, message):
    with pytest.raises(GateError) as refusal:
        load(text)
    assert str(refusal.value) == f"r.toml: {message}"


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("title = \u201ca\u201d", "It has typographic quotes: type plain ones."),
        ('title =\u00a0"a"', "It has a no-break or zero-width space: type a plain one."),
        (r'title = "C:\data"', "For a backslash, put the text in 'single quotes'."),
        ("title = a", "Correct it."),
    ],
)
def test_a_syntax_error_shows_its_line_and_its_likely_cause(load, line, hint):
    with pytest.raises(GateError, match=r"^r.toml is not valid TOML: .*line 2") as refusal:
        load(f"retries = 1\n{line}\n")
    assert str(refusal.value).endswith(f"{hint} {line}")


def test_endless_nesting_is_refused_without_a_traceback(load):
    with pytest.raises(GateError, match="nests its values too deeply"):
        load("words = " + "[" * 5000)
