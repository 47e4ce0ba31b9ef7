"""Text into GitHub's Markdown, such that it stays text."""

import re
from collections.abc import Iterable

from relgate.text import clipped, terminal_safe

_MARKUP = re.compile(r"[\\`*\[\]~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_NUMBERED = re.compile(r"^(\d+)([.)])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;"})


def plain(text: str) -> str:
    line = _MARKUP.sub(r"\\\g<0>", _line(text, 1000))
    return _NUMBERED.sub(r"\1\\\2", line).translate(_ENTITIES)


def code(text: str) -> str:
    line = _line(text, 500)
    ticks, gap = _ticks(line, 1), " " if "`" in line else ""
    return f"{ticks}{gap}{line}{gap}{ticks}" if line else ""


def fenced(text: str, language: str = "text") -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{terminal_safe(text)}\n{ticks}"


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *([plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _line(text: str, most: int) -> str:
    return terminal_safe(" ".join(clipped(text, most).split()))


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
