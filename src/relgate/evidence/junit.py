"""Reading JUnit files, ours and any other tool's.

This uses expat directly. That gives line numbers, refuses a DTD before it costs anything, and keeps
memory from growing with the size of a file.
"""

import codecs
import functools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from xml.parsers import expat

from msgspec import Struct

from relgate import files
from relgate.text import FORBIDDEN_IN_XML, xml_safe
from relgate.verdict.model import Outcome

MAX_BYTES = 2 << 30
MAX_DEPTH = 200
MAX_TAG = 64 << 20  # Characters in one tag, with its attributes.
_KEPT_TEXT = 100_000
_KEPT_MESSAGES = 1000
_CHUNK = 1 << 18
_REFERENCE = re.compile(r"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,10}));")
_DECLARATION = re.compile(r"\A[\s\ufeff]*(?:<\?xml\s[^>]*\?>)?")
_MAX_REFERENCE_LENGTH = 13
_UNDECODED = re.compile("[\udc80-\udcff]+")

_SUITES = ("testsuite", "testsuites")
_FAILURES = ("failure", "error", "rerunfailure", "rerunerror")
_FLAKES = ("flakyfailure", "flakyerror", "rerun")
_OUTPUTS = ("system-out", "system-err")
_STATUS_WORDS = {
    Outcome.PASSED: "pass passed passing ok success successful succeeded "
    "run executed complete completed done xpass xpassed expected 0",
    Outcome.FLAKY: "flaky",
    Outcome.SKIPPED: "notrun disabled skip skipped ignored pending suppressed "
    "notexecuted untested todo xfail xfailed",
    Outcome.FAILED: "broken timeout timedout aborted crashed unexpected",
}
_STATUSES = {word: outcome for outcome, words in _STATUS_WORDS.items() for word in words.split()} | {
    "": Outcome.PASSED
}
WORST_LAST = (Outcome.PASSED, Outcome.FLAKY, Outcome.SKIPPED, Outcome.MISSING, Outcome.FAILED)


class Unreadable(Exception):
    """The file cannot be trusted as a JUnit report. The message names the file, the line and the cause."""


class Case(Struct, gc=False):
    suite: str
    test: str
    seconds: float
    outcome: Outcome = Outcome.PASSED
    message: str = ""
    also: tuple[str, ...] = ()  # The messages of its further failures.
    text: str = ""
    output: str = ""
    properties: dict[str, str] | None = None


@dataclass
class _Suite:
    name: str
    claimed: int  # The failures and errors that its header counts.
    shown_before: int


class Reader:
    """Iterating yields the cases of one file. `properties` and `failures` are complete only after that."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.properties: dict[str, str] = {}
        self.failures: list[str] = []  # Those that belong to no case.
        self._parser = expat.ParserCreate()
        self._depth = 0
        self._suites: list[_Suite] = []
        self._case: Case | None = None
        self._case_depth = 0
        self._done: list[Case] = []
        self._shown = 0
        self._text = ""

    def __iter__(self) -> Iterator[Case]:
        parser = self._parser
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.StartDoctypeDeclHandler = self._refuse_doctype
        try:
            yield from self._feed()
        except OSError as error:
            raise Unreadable(f"{files.shown(self.path)} cannot be read: {error.strerror}") from error
        except expat.ExpatError as error:
            cause = expat.ErrorString(error.code)
            cut = self._depth and cause in ("no element found", "unclosed token", "unclosed CDATA section")
            raise self._unreadable(
                "it is cut short" if cut else f"it is not well-formed XML ({cause})"
            ) from error
        finally:
            del self._parser  # Its handlers refer back to this object.

    def _feed(self) -> Iterator[Case]:
        if self.path.exists() and not self.path.is_file():
            raise Unreadable(f"{files.shown(self.path)} is not a regular file")
        size = self.path.stat().st_size
        if not size or size > MAX_BYTES:
            raise Unreadable(f"{files.shown(self.path)} is {'over the limit of 2 GiB' if size else 'empty'}")
        held: list[str] = []
        unparsed = 0
        with self.path.open("rb") as file:
            for chunk in _chunks(file):
                held.append(chunk)
                waiting = sum(map(len, held))
                if waiting < unparsed:
                    continue  # expat starts an unfinished tag over with each feed, so feed it less often.
                before = self._parser.CurrentByteIndex
                self._parser.Parse("".join(held), False)
                held.clear()
                unparsed = unparsed + waiting if self._parser.CurrentByteIndex == before else 0
                if unparsed > MAX_TAG:
                    raise self._unreadable("one tag is over the limit of 64 MiB")
                yield from self._done
                self._done.clear()
        self._parser.Parse("".join(held), True)
        yield from self._done

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag = _plain(name)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self._unreadable(f"it nests elements deeper than the limit of {MAX_DEPTH}")
        if self._depth == 1 and tag not in _SUITES:
            raise self._unreadable(f"it is not a JUnit report, since it starts with <{name}>")
        if not _is_plain(*attributes):
            attributes = {_plain(key): value for key, value in attributes.items()}
        if self._case:
            self._start_in_case(self._case, tag, attributes)
        elif tag == "testcase":
            self._start_case(attributes)
        elif tag in _SUITES:
            claimed = _count(attributes.get("failures")) + _count(attributes.get("errors"))
            claimed = (
                claimed or _status(attributes.get("status") or attributes.get("result")) is Outcome.FAILED
            )
            inherited = self._suites[-1].name if self._suites else ""
            self._suites.append(_Suite(attributes.get("name") or inherited, claimed, self._shown))
        elif tag in _FAILURES:
            self._shown += 1
            what = attributes.get("message") or attributes.get("type") or "no message"
            self.failures.append(f'the suite "{self._suites[-1].name}" itself has an error: {what}')
        elif tag == "skipped":
            suite = self._suites[-1].name
            self._done.append(Case(suite, suite, 0, Outcome.SKIPPED, attributes.get("message", "")))
        elif tag == "property":
            self.properties[attributes.get("name", "")] = attributes.get("value", "")

    def _start_case(self, attributes: dict[str, str]) -> None:
        name, group = attributes.get("name", ""), attributes.get("classname")
        test = f"{group}::{name}" if group and group != name else name
        case = self._case = Case(self._suites[-1].name, test, _seconds(attributes.get("time")))
        self._case_depth = self._depth
        for key in ("status", "result"):
            if key in attributes and (outcome := _status(attributes[key])) is not Outcome.PASSED:
                self._shown += outcome is Outcome.FAILED
                _worsen(case, outcome, f'{key}="{attributes[key]}"')
        if not name.strip():
            case.test += "(no name)"

    def _start_in_case(self, case: Case, tag: str, attributes: dict[str, str]) -> None:
        if tag == "property":
            case.properties = (case.properties or {}) | {
                attributes.get("name", ""): attributes.get("value", "")
            }
            return
        if tag in _FAILURES or tag in _FLAKES:
            self._shown += 1
            _worsen(
                case, Outcome.FAILED if tag in _FAILURES else Outcome.FLAKY, attributes.get("message", "")
            )
        elif tag == "skipped":
            _worsen(case, Outcome.SKIPPED, attributes.get("message", ""))
        elif tag == "testcase":
            raise self._unreadable("a <testcase> lies inside another")
        if self._depth == self._case_depth + 1 and case.outcome is not Outcome.PASSED:
            self._parser.CharacterDataHandler = self._keep_text

    def _keep_text(self, text: str) -> None:
        self._text = (self._text + text)[-_KEPT_TEXT:]

    def _end(self, name: str) -> None:
        self._depth -= 1
        case = self._case
        if case is None:
            if _plain(name) in _SUITES:
                self._end_suite(self._suites.pop())
        elif self._depth < self._case_depth:
            if case.outcome is Outcome.PASSED and case.test.endswith("(no name)"):
                case.outcome, case.message = Outcome.MISSING, "a case with no name and no result is no pass"
            if case.text and (not case.message or case.message.startswith(("status=", "result="))):
                case.message = case.text.partition("\n")[0]
            self._done.append(case)
            self._case = None
        elif self._depth == self._case_depth and self._parser.CharacterDataHandler:
            self._parser.CharacterDataHandler = None
            part = "output" if _plain(name) in _OUTPUTS else "text"
            setattr(case, part, f"{getattr(case, part)}\n{self._text}".strip()[-_KEPT_TEXT:])
            self._text = ""

    def _end_suite(self, suite: _Suite) -> None:
        shown = self._shown - suite.shown_before
        if suite.claimed > shown:
            self._shown += suite.claimed - shown  # The headers around it then do not repeat it.
            self.failures.append(
                f'the header of "{suite.name}" counts {suite.claimed} failed, but its cases show {shown}'
            )

    def _refuse_doctype(self, *_: object) -> None:
        raise self._unreadable("it has a DTD, and DTDs and entities are refused")

    def _unreadable(self, cause: str) -> Unreadable:
        return Unreadable(f"{files.shown(self.path)}, line {self._parser.CurrentLineNumber}: {cause}")


@functools.lru_cache(maxsize=256)
def _status(word: str | None) -> Outcome:
    """Return the outcome that a status attribute names. An unknown word is never a pass."""
    word = re.sub(r"[\W_]", "", word or "").lower()
    if word in _STATUSES:
        return _STATUSES[word]
    return Outcome.FAILED if re.search("fail|error", word) else Outcome.MISSING


def _worsen(case: Case, outcome: Outcome, message: str) -> None:
    """Keep the worse of the case's outcome and this one. A <skipped> explains an unknown status."""
    explains_status = case.outcome is Outcome.MISSING and outcome is Outcome.SKIPPED
    if explains_status or WORST_LAST.index(outcome) > WORST_LAST.index(case.outcome):
        case.outcome, case.message = outcome, message[:_KEPT_TEXT]
    elif outcome is case.outcome and message and case.message.startswith(("status=", "result=")):
        case.message = message[:_KEPT_TEXT]
    elif (
        outcome is case.outcome is Outcome.FAILED
        and message != case.message
        and len(case.also) < _KEPT_MESSAGES
    ):
        case.also += (message[:_KEPT_TEXT],)


@functools.lru_cache(maxsize=256)
def _plain(name: str) -> str:
    return name.rpartition(":")[2].lower()


@functools.lru_cache(maxsize=256)
def _is_plain(*names: str) -> bool:
    return all(name == _plain(name) for name in names)


def _count(text: str | None) -> int:
    return int(_seconds(text))


def _seconds(text: str | None) -> float:
    """Read a number as any locale writes it. A time decides nothing, so what cannot be read is 0."""
    if not text:
        return 0.0
    try:
        number = float(text)
    except ValueError:
        number = _localised(text)
    return number if 0 < number < math.inf else 0.0


def _localised(text: str) -> float:
    digits = re.sub(r"[\s']|s$", "", text)
    point = "," if digits.rfind(",") > digits.rfind(".") and digits.count(",") == 1 else "."
    try:
        return float(digits.replace("." if point == "," else ",", "").replace(",", "."))
    except ValueError:
        return 0.0


def _chunks(file: BinaryIO) -> Iterator[str]:
    """Yield the file as text that expat accepts, with the same line numbers.

    Tools write control characters into their reports, and editors change an encoding but not its
    declaration. Neither changes a result, and nor does a byte that cannot be decoded.
    """
    data = file.read(_CHUNK)
    codec = codecs.lookup(_encoding(data))
    keeps_stray_bytes = codec.name in ("utf-8", "utf-8-sig", "ascii")
    decoder = codec.incrementaldecoder("surrogateescape" if keeps_stray_bytes else "replace")
    text = _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), decoder.decode(data))
    while data := file.read(_CHUNK):
        cut = text.rfind("&", max(len(text) - _MAX_REFERENCE_LENGTH, 0))
        ready, held = (text[:cut], text[cut:]) if cut >= 0 else (text, "")
        yield _without_forbidden(ready)
        text = held + decoder.decode(data)
    # The decoder keeps back an incomplete last character, such as a newline byte appended to UTF-16.
    yield _without_forbidden(text.rstrip("\x1a"))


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
