"""Turning a TOML file into typed objects, with errors that say where and what to do."""

import math
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from relgate import files
from relgate.errors import GateError, check_choice, suggest

T = TypeVar("T")

_LOOKALIKES = {
    "\u201c\u201d\u2018\u2019": "It has typographic quotes: type plain ones.",
    "\u00a0\u202f\u200b": "It has a no-break or zero-width space: type a plain one.",
    "\\": "For a backslash, put the text in 'single quotes'.",
}
_SCALARS = (inspect.StrType, inspect.IntType, inspect.FloatType)
_TYPE_NAMES = {"str": "text in quotes", "int": "a whole number", "float": "a number", "bool": "true or false"}
_TYPE_NAMES |= {"array": "a list in [brackets]", "object": "a table", "date": "a date such as 2027-01-31"}


def load(path: Path, kind: type[T]) -> T:
    """Return the file as an object of that type, or raise a GateError that names the first mistake."""
    return parse(files.read_text(path), kind, files.shown(path))


def parse(text: str, kind: type[T], place: str) -> T:
    try:
        data = tomllib.loads(text, parse_float=_finite)
        _check(data, inspect.type_info(kind), "")
        return msgspec.convert(data, kind)
    except tomllib.TOMLDecodeError as error:
        raise GateError(f"{place} is not valid TOML: {error}. {_syntax_hint(text, error)}") from error
    except (msgspec.ValidationError, GateError) as error:
        raise GateError(f"{place}: {error}") from error
    except RecursionError as error:
        raise GateError(f"{place} nests its values too deeply. Flatten them.") from error


def _finite(text: str) -> float:
    """Read TOML's `inf` as a limit that is never reached, since JSON could not store it in a plan."""
    return 1e9 if float(text) == math.inf else float(text)


def _syntax_hint(text: str, error: tomllib.TOMLDecodeError) -> str:
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    hints = [hint for characters, hint in _LOOKALIKES.items() if not set(characters).isdisjoint(line)]
    return f"{hints[0] if hints else 'Correct it.'} {line.strip()[:100]}".strip()


def _check(value: Any, expected: inspect.Type, place: str) -> None:
    """Refuse what msgspec would, but by the names in the file and with the nearest right word."""
    if isinstance(expected, inspect.UnionType):
        alternatives = [option for option in expected.types if not isinstance(option, inspect.NoneType)]
        if len(alternatives) == 1:
            _check(value, alternatives[0], place)
    elif isinstance(expected, inspect.StructType):
        _check_table(_as(dict, "object", value, place), expected, place)
    elif isinstance(expected, inspect.DictType):
        for key, item in _as(dict, "object", value, place).items():
            if isinstance(item, dict) and isinstance(expected.value_type, _SCALARS):
                is_text = isinstance(expected.value_type, inspect.StrType)
                raise GateError(
                    f"{place}.{key} must be {'text in quotes' if is_text else 'a number'}, not a table. "
                    'If it is a name with dots, put the name in "quotes".'
                )
            _check(item, expected.value_type, f"{place}.{key}")
    elif isinstance(expected, inspect.ListType):
        if isinstance(value, dict):
            raise GateError(f"{place} is a list of tables. Start each with [[{place}]], in double brackets.")
        for number, item in enumerate(_as(list, "array", value, place), 1):
            _check(item, expected.item_type, f"{place} number {number}")
    elif isinstance(expected, inspect.LiteralType | inspect.EnumType):
        choices = list(expected.values if isinstance(expected, inspect.LiteralType) else expected.cls)
        if isinstance(choices[0], int):
            _as(int, "int", value, place)
        if value not in choices:
            raise GateError(f'{place} cannot be "{value}". {suggest(str(value), map(str, choices))}')
    elif isinstance(expected, inspect.StrType):
        if not _as(str, "str", value, place).strip() and expected.min_length:
            raise GateError(f"{place} is empty. Fill it in.")
    elif isinstance(expected, inspect.BoolType):
        _as(bool, "bool", value, place)
    elif isinstance(expected, inspect.IntType | inspect.FloatType):
        whole = isinstance(expected, inspect.IntType)
        number = _as(int, "int", value, place) if whole else _as(int | float, "float", value, place)
        if expected.ge is not None and not number >= expected.ge:
            raise GateError(f"{place} is {number}, but must be at least {expected.ge:g}.")


def _check_table(table: dict[str, Any], expected: inspect.StructType, place: str) -> None:
    fields = {field.encode_name: field for field in expected.fields}
    for key, value in table.items():
        check_choice(key, fields, f'{place or "the top level"} has no setting "{key}".')
        in_list = " number " in place
        _check(value, fields[key].type, f"{key} of {place}" if in_list else f"{place}.{key}".lstrip("."))
    if absent := [name for name, field in fields.items() if field.required and name not in table]:
        raise GateError(f"{place or 'the top level'} lacks {', '.join(absent)}. Add it.")


def _as(kind: Any, name: str, value: Any, place: str) -> Any:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise GateError(f"{place} must be {_TYPE_NAMES[name]}, not {value!r}.")
    return value
