"""Keeping what tests wrote short, and from acting on a terminal or a CI runner."""

import re

from relgate.verdict import xmltext

_ACTIVE = re.compile("[\r\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WORKFLOW_COMMAND = re.compile(r"^([^\S\n]*):(?=:)|#(?=#\[|#vso\[)", re.MULTILINE)


def visible(text: str) -> str:
    """The text with control characters spelled out."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], xmltext.safe(text.replace("\r\n", "\n")))


def inert(text: str) -> str:
    """The text as `visible` gives it, with no line that a CI runner would obey."""
    return _WORKFLOW_COMMAND.sub(lambda found: f"{found[0]} ", visible(text))


def clipped(text: str, most: int = 300) -> str:
    """Cut in the middle, since both a test's id and an error tend to end with what sets them apart."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}"


def tail(text: str, lines: int, width: int = 300) -> str:
    *earlier, last = text.rstrip().rsplit("\n", lines)
    kept = [*earlier, last]
    if len(kept) > lines:
        kept[0] = "…"
    return "\n".join(clipped(line, width) for line in kept)


def duration(seconds: float) -> str:
    if not seconds >= 59.5:
        return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 1 else 2}f} s"
    minutes, rest = divmod(round(min(seconds, 1e9)), 60)
    return f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"
