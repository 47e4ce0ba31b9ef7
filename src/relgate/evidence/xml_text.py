"""Turning a report's bytes, as tools and editors really write them, into XML that expat accepts."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import BinaryIO

from relgate.text import FORBIDDEN_IN_XML, xml_safe

CHUNK = 1 << 18
_MAX_ATTRIBUTE = 1 << 20  # In bytes, which is more than is ever kept of a message.
_QUOTED = re.compile(b"\"[^\"]*+\"|'[^']*+'")
_REFERENCE = re.compile(r"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,10}));")
_DECLARATION = re.compile(r"\A[\s\ufeff]*(?:<\?xml\s[^>]*\?>)?")
_MAX_REFERENCE_LENGTH = 13
_UNDECODED = re.compile("[\udc80-\udcff]+")


def chunks(file: BinaryIO) -> Iterator[str]:
    """Yield the file as text that expat accepts, with the same line numbers.

    Tools write control characters into their reports, and editors change an encoding but not its
    declaration. Neither changes a result, and nor does a byte that cannot be decoded.
    """
    data = file.read(CHUNK)
    codec = codecs.lookup(_encoding(data))
    keeps_stray_bytes = codec.name in ("utf-8", "utf-8-sig", "ascii")
    decoder = codec.incrementaldecoder("surrogateescape" if keeps_stray_bytes else "replace")
    text = _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), decoder.decode(data))
    while data := file.read(CHUNK):
        cut = text.rfind("&", max(len(text) - _MAX_REFERENCE_LENGTH, 0))
        ready, held = (text[:cut], text[cut:]) if cut >= 0 else (text, "")
        yield _without_forbidden(ready)
        text = held + decoder.decode(data)
    # The decoder keeps back an incomplete last character, such as a newline byte appended to UTF-16.
    yield _without_forbidden(text.rstrip("\x1a"))


def shorten_attributes(markup: bytearray, *, start: int, end: int) -> None:
    """Cut the long values of the tag that ends at `end`. Bytes before `start` and line numbers stay the same.

    expat and Python would otherwise hold up to eight times the size of such a value.
    """
    if markup.startswith((b"<!", b"<?")):
        return
    long_values = [
        found.span()
        for found in _QUOTED.finditer(markup, 0, end)
        if found.end() - found.start() > _MAX_ATTRIBUTE
    ]
    for opening, after in reversed(long_values):
        cut, closing = max(opening + _MAX_ATTRIBUTE, start), after - 1
        # The cut must split neither a reference such as &amp; nor a character.
        if markup.rfind(b"&", opening, cut) > markup.rfind(b";", opening, cut):
            cut = markup.find(b";", cut, closing) + 1 or closing
        while cut < closing and markup[cut] & 0xC0 == 0x80:
            cut += 1
        if cut < closing:
            markup[cut:closing] = b"\n" * markup.count(b"\n", cut, closing)


def _without_forbidden(text: str) -> str:
    if not text.isascii():
        text = _UNDECODED.sub(_as_windows_text, text)
    return xml_safe(_REFERENCE.sub(_reference, text) if "&#" in text else text)


def _reference(found: re.Match[str]) -> str:
    number = int(found[1], 16) if found[1] else int(found[2])
    if number > 0x10FFFF:
        return "\ufffd"
    return chr(number) if FORBIDDEN_IN_XML.match(chr(number)) else found[0]


def _encoding(head: bytes) -> str:
    if (detected := json.detect_encoding(head)) != "utf-8":
        return detected
    declared = re.match(rb"\s*<\?xml[^>]*encoding\s*=\s*[\"']([\w.:-]+)", head)
    try:
        name = declared[1].decode() if declared else "utf-8"
        return name if b"<?xml".decode(name) == "<?xml" else "utf-8"
    except (LookupError, UnicodeError):
        return "utf-8"


def _as_windows_text(undecoded: re.Match[str]) -> str:
    """Bytes that the file's encoding does not have are nearly always from the one that Windows uses."""
    return undecoded[0].encode(errors="surrogateescape").decode("cp1252", "replace")
