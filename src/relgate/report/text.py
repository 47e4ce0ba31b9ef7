"""Keeping what tests wrote from acting on a terminal or a CI runner."""

import re

from relgate.verdict import xmltext

_ACTIVE = re.compile("[\r\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WORKFLOW_COMMAND = re.compile(r"^(\s*):(?=:)|#(?=#\[|#vso\[)", re.MULTILINE)


def inert(text: str) -> str:
    """The text with control characters spelled out, and with no line that a CI runner would obey."""
    text = _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], xmltext.safe(text.replace("\r\n", "\n")))
    return _WORKFLOW_COMMAND.sub(lambda found: f"{found[0]} ", text)
