"""Parse the text of a single value. Each function is an argparse type, or returns one."""

from __future__ import annotations

import json
from argparse import ArgumentTypeError
from fractions import Fraction
from typing import Any, Callable, Collection, Mapping, TypeVar

import yaml
from errors import Refusal

T = TypeVar("T")

_TRUE = ("true", "t", "1", "yes", "y", "on")
_FALSE = ("false", "f", "0", "no", "n", "off")


def boolean(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise ArgumentTypeError(f"must be {'/'.join(_TRUE)} or {'/'.join(_FALSE)}, not {text!r}")
    return text.lower() in _TRUE


def fraction(text: str) -> Fraction:
    """Parse a number exactly, so that 0.29 epochs of 100 updates are 29 updates and not 28."""
    try:
        number = Fraction(text)
        float(number)
    except (ValueError, ArithmeticError):
        raise ArgumentTypeError(f"must be a finite number or a/b, not {text!r}") from None
    if number < 0:
        raise ArgumentTypeError(f"must not be negative, but is {text}")
    return number


def proportion(text: str) -> float:
    if fraction(text) > 1:
        raise ArgumentTypeError(f"must be from 0 to 1, but is {text}")
    return float(fraction(text))


def percentage(text: str) -> float:
    if not 0 < fraction(text) <= 100:
        raise ArgumentTypeError(f"must be above 0 and at most 100, but is {text}")
    return float(fraction(text))


def whole_number(minimum: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or not minimum <= int(text) < 2**31:
            raise ArgumentTypeError(f"must be a whole number from {minimum} to {2**31 - 1}, not {text!r}")
        return int(text)

    return read


def mapping(text: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except json.JSONDecodeError as error:
        try:
            found = yaml.safe_load(text)
        except (yaml.YAMLError, ValueError):
            raise ArgumentTypeError(f"is malformed JSON ({error}), and not YAML either: {text!r}") from None
    if not isinstance(found, dict):
        raise ArgumentTypeError(f'must be a JSON object such as {{"key": 1}}, not {text!r}')
    return found


class Fields:
    """The JSON object that a flag was given, which must have exactly the expected keys."""

    def __init__(self, flag: str, given: Mapping[str, Any], keys: Collection[str]) -> None:
        problems = [f"has the unknown key {key!r}" for key in given if key not in keys]
        problems += [f"lacks the key {key!r}" for key in keys if key not in given]
        if problems:
            raise Refusal(f"{flag} {problems[0]}; here it takes {' and '.join(keys)}")
        self._flag = flag
        self._given = given

    def one(self, key: str, read: Callable[[str], T]) -> T:
        return self._read(key, self._given[key], read)

    def many(self, key: str, read: Callable[[str], T]) -> list[T]:
        if not isinstance(self._given[key], list):
            raise Refusal(f"{self._flag}: {key} must be a list, not {self._given[key]!r}")
        return [self._read(key, item, read) for item in self._given[key]]

    def _read(self, key: str, value: object, read: Callable[[str], T]) -> T:
        try:
            return read(str(value))
        except ArgumentTypeError as error:
            raise Refusal(f"{self._flag}: {key} {error}") from None
