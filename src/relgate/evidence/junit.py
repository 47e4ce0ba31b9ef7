"""Reading JUnit files, ours and any other tool's.

This uses expat directly. That gives line numbers, refuses a DTD before it costs anything, and keeps
memory from growing with the size of a file.
"""

import copy
import functools
import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from msgspec import Struct

from relgate import files
from relgate.evidence import xml_text
from relgate.verdict.model import Outcome, SuiteText

MAX_BYTES = 2 << 30
MAX_DEPTH = 200
MAX_TAG = 64 << 20  # Bytes in one tag, with its attributes.
_MAX_SUITE_TEXTS = 20
_MAX_MESSAGES = 1000  # For one case.
# While the text that is kept takes less than so many bytes, each piece may have so many characters.
_TEXT_LIMITS = ((20 << 20, 100_000), (40 << 20, 2000), (60 << 20, 200))
NOT_KEPT = "(Its text was not kept, because the reports hold too much.)"
COLLECTION_ERROR = "collection failure"  # This is pytest's message for one, which no waiver excuses.

_MARKUP = re.compile(rb"""<!--.*?-->|<\?.*?\?>|<(?![!?])(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""", re.DOTALL)
_PLACE_PROPERTIES = ("env", "region", "relgate.env", "relgate.region", "relgate.test")
_SKIP_COUNTS = ("skipped", "skips", "skip", "disabled", "ignored", "pending")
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

    def __init__(self, message: str, remedy: str = "Fetch or write the file again.") -> None:
        super().__init__(message)
        self.remedy = remedy


class TextBudget:
    """Bounds the memory that messages and tracebacks take, by keeping less of each as they add up."""

    def __init__(self) -> None:
        self.limit = _TEXT_LIMITS[0][1]  # How many characters of the next piece to keep.
        self._spent = 0

    def spend(self, text: str) -> str:
        self._spent += sys.getsizeof(text) if text else 0
        self.limit = next((limit for size, limit in _TEXT_LIMITS if self._spent < size), 0)
        return text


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
class _Counts:
    failed: int = 0
    skipped: int = 0


@dataclass
class _Suite:
    name: str
    claimed: _Counts  # What its header says.
    shown_before: _Counts
    says_it_failed: bool = False
    texts: list[tuple[str, str]] = field(default_factory=list)  # Each has the name of its element.


class Reader:
    """Iterating yields the cases of one file. `properties` and `failures` are complete only after that.

    Other tools' files share a `budget`. A report of our own has none: its messages and properties stay whole.
    """

    def __init__(self, path: Path, budget: TextBudget | None = None) -> None:
        self.path = path
        self._is_ours = budget is None
        self._budget = budget or TextBudget()
        self.properties: dict[str, str] = {}
        self.failures: list[str] = []  # Those that belong to no case.
        self.suite_texts: list[SuiteText] = []  # Those of the suites in which something failed.
        self._parser = expat.ParserCreate()
        self._depth = 0
        self._suites: list[_Suite] = []
        self._case: Case | None = None
        self._case_depth = 0
        self._status_counted_as_skip = False  # The case's first <skipped> then says the same again.
        self._done: list[Case] = []
        self._shown = _Counts()
        self._text = ""

    def __iter__(self) -> Iterator[Case]:
        parser = self._parser
        parser.buffer_text = True
        # `_feed` defers the parsing of a long tag itself, because it must know expat's position.
        if hasattr(parser, "SetReparseDeferralEnabled"):
            parser.SetReparseDeferralEnabled(False)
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
        if not size:
            raise Unreadable(f"{files.shown(self.path)} is empty")
        if size > MAX_BYTES:
            raise Unreadable(
                f"{files.shown(self.path)} is over the limit of 2 GiB", "Split it into several files."
            )
        # `unparsed` starts at the byte `position`, and expat has been given its first `fed` bytes.
        unparsed, position, fed, next_check = bytearray(), 0, 0, 0
        with self.path.open("rb") as file:
            for chunk in xml_text.chunks(file):
                unparsed += chunk.encode()
                # expat starts an unfinished tag over with each feed, so a long one is held until it is whole.
                if fed > xml_text.CHUNK:
                    if len(unparsed) < next_check:
                        continue
                    if not _MARKUP.match(unparsed, 0, MAX_TAG):
                        self._refuse_long_tag(unparsed)
                        next_check = min(2 * len(unparsed), MAX_TAG)
                        continue
                self._parse(unparsed, fed, is_last=False)
                parsed = max(self._parser.CurrentByteIndex - position, 0)
                del unparsed[:parsed]
                position, fed, next_check = position + parsed, len(unparsed), 0
                yield from self._done
                self._done.clear()
        self._parse(unparsed, fed, is_last=True)
        yield from self._done

    def _parse(self, unparsed: bytearray, fed: int, *, is_last: bool) -> None:
        if fed > xml_text.CHUNK and not self._is_ours and (long_tag := _MARKUP.match(unparsed)):
            xml_text.shorten_attributes(unparsed, start=fed, end=long_tag.end())
        self._parser.Parse(memoryview(unparsed)[fed:], is_last)

    def _refuse_long_tag(self, unfinished: bytearray) -> None:
        if len(unfinished) >= MAX_TAG:
            remedy = "Have the tool write shorter messages and properties."
            raise self._unreadable("one tag is over the limit of 64 MiB", remedy)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag = _plain(name)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self._unreadable(
                f"it nests elements deeper than the limit of {MAX_DEPTH}", "Have the tool write flat suites."
            )
        if self._depth == 1 and tag not in _SUITES:
            raise self._unreadable(
                f"it is not a JUnit report, since it starts with <{name[:100]}>",
                "Convert it to JUnit, or name only the other files.",
            )
        if not _is_plain(*attributes):
            attributes = {_plain(key): value for key, value in attributes.items()}
        if self._case:
            self._start_in_case(self._case, tag, attributes)
        elif tag == "testcase":
            self._start_case(attributes)
        elif tag in _SUITES:
            self._start_suite(attributes)
        elif tag in _FAILURES:
            self._shown.failed += 1
            what = self._kept(attributes.get("message") or attributes.get("type") or "no message")
            self.failures.append(f'the suite "{self._suites[-1].name}" itself has an error: {what}')
            self._keep_suite_text()
        elif tag in _OUTPUTS:
            self._keep_suite_text()
        elif tag == "skipped":
            self._shown.skipped += 1
            suite = self._suites[-1].name
            self._done.append(
                Case(suite, suite, 0, Outcome.SKIPPED, self._kept(attributes.get("message", "")))
            )
        elif tag == "property":
            key, value = attributes.get("name", ""), attributes.get("value", "")
            # This is all that Ginkgo writes about a package that does not compile.
            self._suites[-1].says_it_failed |= (key, value.lower()) == ("SuiteSucceeded", "false")
            if self._is_ours:
                self.properties[key] = value

    def _start_suite(self, attributes: dict[str, str]) -> None:
        status = _status(attributes.get("status") or attributes.get("result"))
        claimed = _Counts(
            failed=_count(attributes.get("failures")) + _count(attributes.get("errors"))
            or status is Outcome.FAILED,
            # Some tools count one test under several of these names.
            skipped=max(status is Outcome.SKIPPED, *(_count(attributes.get(key)) for key in _SKIP_COUNTS)),
        )
        inherited = self._suites[-1].name if self._suites else ""
        self._suites.append(_Suite(attributes.get("name") or inherited, claimed, copy.copy(self._shown)))

    def _kept(self, message: str) -> str:
        if self._is_ours or message in ("", COLLECTION_ERROR):
            return message
        return self._budget.spend(message[: self._budget.limit]) or NOT_KEPT

    def _start_case(self, attributes: dict[str, str]) -> None:
        name, group = attributes.get("name", ""), attributes.get("classname")
        test = f"{group}::{name}" if group and group != name else name
        case = self._case = Case(self._suites[-1].name, test, _seconds(attributes.get("time")))
        self._case_depth = self._depth
        for key in ("status", "result"):
            if key in attributes and (outcome := _status(attributes[key])) is not Outcome.PASSED:
                self._shown.failed += outcome is Outcome.FAILED
                _worsen(case, outcome, f'{key}="{attributes[key][:200]}"')
        self._status_counted_as_skip = case.outcome is Outcome.SKIPPED
        self._shown.skipped += self._status_counted_as_skip
        if not name.strip():
            case.test += "(no name)"

    def _start_in_case(self, case: Case, tag: str, attributes: dict[str, str]) -> None:
        if tag == "property":
            if (key := attributes.get("name", "")) in _PLACE_PROPERTIES or self._is_ours:
                case.properties = case.properties or {}
                case.properties[key] = attributes.get("value", "")
            return
        if tag in _FAILURES or tag in _FLAKES:
            self._shown.failed += 1
            outcome = Outcome.FAILED if tag in _FAILURES else Outcome.FLAKY
            _worsen(case, outcome, self._kept(attributes.get("message", "")))
        elif tag == "skipped":
            self._shown.skipped += not self._status_counted_as_skip
            self._status_counted_as_skip = False
            _worsen(case, Outcome.SKIPPED, self._kept(attributes.get("message", "")))
        elif tag == "testcase":
            raise self._unreadable("a <testcase> lies inside another")
        if self._depth == self._case_depth + 1 and case.outcome is not Outcome.PASSED and self._budget.limit:
            self._parser.CharacterDataHandler = self._keep_text

    def _keep_suite_text(self) -> None:
        if self._budget.limit:
            self._parser.CharacterDataHandler = self._keep_text

    def _keep_text(self, text: str) -> None:
        self._text = (self._text + text)[-self._budget.limit :]

    def _end(self, name: str) -> None:
        self._depth -= 1
        case = self._case
        if case is None:
            if self._parser.CharacterDataHandler and _plain(name) in (*_FAILURES, *_OUTPUTS):
                self._parser.CharacterDataHandler = None
                self._suites[-1].texts.append((_plain(name), self._text.strip()))
                del self._suites[-1].texts[:-_MAX_SUITE_TEXTS]
                self._text = ""
            elif _plain(name) in _SUITES:
                self._end_suite(self._suites.pop())
        elif self._depth < self._case_depth:
            if case.outcome is Outcome.PASSED and case.test.endswith("(no name)"):
                case.outcome, case.message = Outcome.MISSING, "a case with no name and no result is no pass"
            if case.text and (not case.message or case.message.startswith(("status=", "result="))):
                case.message = self._kept(case.text.partition("\n")[0])
            if case.outcome is not Outcome.PASSED:
                self._budget.spend(case.text)
                self._budget.spend(case.output)
            self._done.append(case)
            self._case = None
        elif self._depth == self._case_depth and self._parser.CharacterDataHandler:
            self._parser.CharacterDataHandler = None
            part = "output" if _plain(name) in _OUTPUTS else "text"
            setattr(case, part, f"{getattr(case, part)}\n{self._text}".strip()[-self._budget.limit :])
            self._text = ""

    def _end_suite(self, suite: _Suite) -> None:
        """Add what the suite claims but no case shows. The headers around it then do not repeat that."""
        failed = self._shown.failed - suite.shown_before.failed
        if suite.claimed.failed > failed:
            self._shown.failed += suite.claimed.failed - failed
            counts = f"counts {suite.claimed.failed:d} failed, but its cases show {failed}"
            self.failures.append(f'the header of "{suite.name}" {counts}')
        elif suite.says_it_failed and not failed:
            self._shown.failed += 1
            self.failures.append(
                f'the suite "{suite.name}" has SuiteSucceeded=false, but no case that failed'
            )
        for title, text in suite.texts if self._shown.failed > suite.shown_before.failed else ():
            if text and self._budget.limit:
                kept, file = self._budget.spend(text), files.shown(self.path)
                self.suite_texts.append(SuiteText(file=file, suite=suite.name, title=title, text=kept))
        skipped = self._shown.skipped - suite.shown_before.skipped
        if suite.claimed.skipped > skipped and not self.failures:
            self._shown.skipped += suite.claimed.skipped - skipped
            message = f"the header counts {suite.claimed.skipped:d} skipped, but the cases show {skipped}"
            test = "::".join(filter(None, (suite.name, "(skipped without a case)")))
            self._done.append(Case(suite.name, test, 0, Outcome.SKIPPED, message))

    def _refuse_doctype(self, *_: object) -> None:
        raise self._unreadable("it has a DTD, and DTDs and entities are refused", "Remove its <!DOCTYPE>.")

    def _unreadable(self, cause: str, *remedy: str) -> Unreadable:
        return Unreadable(
            f"{files.shown(self.path)}, line {self._parser.CurrentLineNumber}: {cause}", *remedy
        )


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
        case.outcome, case.message = outcome, message
    elif outcome is case.outcome and message and case.message.startswith(("status=", "result=")):
        case.message = message
    elif (
        outcome is case.outcome is Outcome.FAILED
        and message != case.message
        and len(case.also) <= _MAX_MESSAGES
    ):
        # The last one stands for all the rest, so that a waiver for the others' message cannot excuse them.
        case.also += (message if len(case.also) < _MAX_MESSAGES else NOT_KEPT,)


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
