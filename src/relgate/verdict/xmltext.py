"""Text into and out of XML, which forbids characters that test output is full of."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from relgate import files
from relgate.text import (
    FORBIDDEN_IN_XML,
    xml_safe,
)

_CHUNK = 1 << 18
_REFERENCE = re.compile(r"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,10}));")
_DECLARATION = re.compile(r"\A[\s\ufeff]*(?:<\?xml\s[^>]*\?>)?")
_LONGEST_REFERENCE = 13


def chunks(file: BinaryIO) -> Iterator[str]:
    """The file as text that expat accepts, with its lines where they were.

    Tools write control characters into their reports, and editors change an encoding but not its
    declaration. Neither makes a report any less true.
    """
    data = file.read(_CHUNK)
    decoder = codecs.getincrementaldecoder(_encoding(data))("relgate-windows")
    text = _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), decoder.decode(data))
    while data := file.read(_CHUNK):
        cut = text.rfind("&", max(len(text) - _LONGEST_REFERENCE, 0))
        ready, held = (text[:cut], text[cut:]) if cut >= 0 else (text, "")
        yield _tolerable(ready)
        text = held + decoder.decode(data)
    yield _tolerable((text + decoder.decode(b"", final=True)).rstrip("\x1a"))


def _tolerable(text: str) -> str:
    return xml_safe(_REFERENCE.sub(_reference, text) if "&#" in text else text)


def _reference(found: re.Match[str]) -> str:
    number = int(found[1], 16) if found[1] else int(found[2])
    if number > 0x10FFFF:
        return "\ufffd"
    return chr(number) if FORBIDDEN_IN_XML.match(chr(number)) else found[0]


def _encoding(head: bytes) -> str:
    if sniffed := files.sniff_encoding(head):
        return sniffed
    declared = re.match(rb"\s*<\?xml[^>]*encoding\s*=\s*[\"']([\w.:-]+)", head)
    try:
        name = declared[1].decode() if declared else "utf-8"
        return name if b"<?xml".decode(name) == "<?xml" else "utf-8"
    except (LookupError, UnicodeError):
        return "utf-8"


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("relgate-windows", _as_windows)
