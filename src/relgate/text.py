"""Helpers for the text that users read: short sentences, and test output that must stay only text."""

import re
from collections.abc import Sequence

FORBIDDEN_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_OVERWRITING = re.compile("[\x08\r]+")
_CONTROL_CHARACTER = re.compile("[\r\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WORKFLOW_COMMAND = re.compile(r"^([^\S\n]*):(?=:)|#(?=#\w*\[)", re.MULTILINE)


def short_name(test: str) -> str:
    """Return a test's id without its file and class."""
    name, bracket, parameters = test.partition("[")
    return (name.rpartition("::")[2] + bracket + parameters)[:200]


def listed(names: Sequence[str], *, separator: str = ", ", limit: int = 3) -> str:
    """Return the first few names, and how many more there are."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + more


def counted(number: int, noun: str) -> str:
    """Return, for example, "1 test" or "1,200 tests"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def sentence(text: str) -> str:
    """Return the text with a full stop, unless it already ends a sentence."""
    return text if text.endswith((".", "?", "!", "…")) else f"{text}."


def duration(seconds: float) -> str:
    if not seconds >= 59.5:
        return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 1 else 2}f} s"
    minutes, rest = divmod(round(min(seconds, 1e9)), 60)
    return f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def figure(value: float, digits: int = 5) -> str:
    """Return a metric's value with up to that many significant digits."""
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"


def clipped(text: str, limit: int = 300) -> str:
    """Shorten the text in the middle, since ids and errors tend to end with what sets them apart."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2) :]}"


def tail(text: str, lines: int, width: int = 300) -> str:
    """Return the last lines of the text, each clipped to the width."""
    kept = text.rstrip().rsplit("\n", lines)
    if len(kept) > lines:
        kept[0] = "…"
    return "\n".join(clipped(line, width) for line in kept)


def as_displayed(log: str) -> str:
    """Return a log without the earlier states of its progress bars, which a terminal overwrites."""
    if "\r" not in log and "\x08" not in log and "#01" not in log:
        return log
    return "\n".join(map(_last_state, log.split("\n")))


def _last_state(line: str) -> str:
    """CloudWatch spells a backspace as #010 and a carriage return as #015. A single one may be a number."""
    if line.startswith("#015") or line.count("#015") + line.count("#010") > 1:
        line = line.replace("#015", "\r").replace("#010", "\x08")
    return _OVERWRITING.split(line.rstrip("\x08\r"))[-1]


def xml_safe(text: str) -> str:
    """Return the text without colour codes, and with the characters that XML forbids spelled out."""
    if not FORBIDDEN_IN_XML.search(text):
        return text
    return FORBIDDEN_IN_XML.sub(_spell_out, _COLOUR_CODE.sub("", text))


def visible(text: str) -> str:
    """Return the text with every control character spelled out."""
    return _CONTROL_CHARACTER.sub(_spell_out, xml_safe(text.replace("\r\n", "\n")))


def terminal_safe(text: str) -> str:
    """Return the text so that neither a terminal nor a CI runner takes any of it for a command."""
    return _WORKFLOW_COMMAND.sub(lambda found: f"{found[0]} ", visible(text))


def _spell_out(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1]
