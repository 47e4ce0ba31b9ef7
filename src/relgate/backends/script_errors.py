"""Finding a training script's own error in a host's log, among those of the programs that started it.

SDK 3's driver reports only that its child has failed, and it strips the indentation from the child's lines.
"""

import re
import signal
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from relgate.text import as_displayed

# These are colours, the rank that torchrun and MPI put before a line, and the margin of an ExceptionGroup.
_DECORATION = re.compile(r"\x1b\[[\d;]*m|\A\s*(?:\[(?:rank|default)?\d+(?:,[\w:,-]+)?\](?:<std\w+>)?:|\| )")
_HEADING = "Traceback (most recent call last):"
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_LIBRARY = re.compile(r"\A(?:.*/(?:site|dist)-packages/|.*/lib/python[\d.]+/)")
_JOB_CODE = re.compile(r"\A.*/ml/(?:model/|input/data/|processing/input/)?code/")
# A line of source, such as `else:` or `LIMIT: int = 1`, does not start with a name like a class's.
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(?:_*[A-Z]+[a-z]\w*|(?<=\.)\w*(?:error|timeout))(?:: .*|:)?")
# After a frame's source, a name in capitals is a class's too, unless it is the level of a log's line.
_EXCEPTION_AFTER_SOURCE = re.compile(
    r"(?!(?:DEBUG|INFO|WARN|ERROR)\w*:)(?:[\w<>]+\.)*(?:[A-Z]\w+|(?<=__main__\.)\w+)(?:: .*|:)?"
)
_LOGGED = re.compile(r"\b(?:WARNING|ERROR|CRITICAL)\b")  # logging.exception puts this before a traceback.
_TOOLKIT_FAILED = "Reporting training FAILURE"
_TOOLKIT_EXIT = re.compile(r"ExitCode (-\d+)")
_IGNORED = "Exception ignored in"  # Python says so before a traceback that has not ended the script.
_OF_LAUNCHER = ("torch.distributed.elastic.", "sagemaker_training.errors.")
_DRIVER_FAILED = re.compile(r"Command failed with exit code (-?\d+)|\++ handle_error")
_BEFORE_SCRIPT = re.compile(r"Executing command: |\++ ")  # The second is Bash's trace of the command.
# Gloo, NCCL and TensorFlow say one of these when another host of the job has ended.
_LOST_PEER = re.compile(
    r"Connection (?:closed|reset) by (?:remote )?peer|remote process exited|Socket closed"
)
_OF_PYTHONS_SOCKET = re.compile(r"ConnectionResetError|\[Errno \d+\]")
_MAX_LENGTH = 1000


class ScriptError(NamedTuple):
    position: int  # That of its line in the log.
    text: str
    place: str = ""  # The file and the line, if the error is an exception.

    def __str__(self) -> str:
        return f"{self.text} ({self.place})" if self.place else self.text

    @property
    def is_lost_peer(self) -> bool:
        """Whether it may only be the result of another host's error. Python's own may be from any socket."""
        return bool(_LOST_PEER.search(self.text)) and not _OF_PYTHONS_SOCKET.search(self.text)


class _Traceback(NamedTuple):
    start: int
    exception: int  # The position of the line that names the exception.
    of_driver: bool
    frames: list[str]


def find(log: Sequence[str]) -> ScriptError | None:
    """Return why the script failed: a signal, else its last exception, else the last line that it wrote."""
    lines = [_DECORATION.sub("", as_displayed(line)).strip() for line in log]
    tracebacks = list(_tracebacks(lines))
    failures = {
        position: match for position, line in enumerate(lines) if (match := _DRIVER_FAILED.match(line))
    }
    exits = {
        position: match for position, line in enumerate(lines) if (match := _TOOLKIT_EXIT.fullmatch(line))
    }
    for position, failure in (failures | exits).items():
        if (number := -int(failure[1] or 0)) in set(signal.Signals):
            return ScriptError(position, f"It was killed by {signal.Signals(number).name}.")

    # The script's output ends where the driver's starts. Under a launcher, that place is not known.
    end = min([*failures, *(found.start for found in tracebacks if found.of_driver)], default=0)
    output = [] if any(line.startswith(_OF_LAUNCHER) for line in lines) else lines[:end]
    for found in reversed(tracebacks):
        if not found.of_driver and not lines[found.exception].startswith(_OF_LAUNCHER):
            following = output[found.exception + 1 :] or _before_toolkits_report(lines, found)
            summary = _summary(lines[found.exception], following)
            return ScriptError(found.exception, summary, _place(found.frames))
    return _last_words(output)


def _before_toolkits_report(lines: list[str], found: _Traceback) -> list[str]:
    """Return what follows an exception that has no message on its line, or that the script has only logged.

    After any other, the lines may be earlier output, since the toolkit passes standard output on late.
    """
    if lines[found.exception].endswith(":") or _LOGGED.search(lines[max(found.start - 1, 0)]):
        for position in range(found.exception, len(lines)):
            if lines[position].endswith(_TOOLKIT_FAILED):
                return lines[found.exception + 1 : position]
    return []


def _tracebacks(lines: list[str]) -> Iterator[_Traceback]:
    """Yield each traceback, except those that Python has ignored."""
    start, frames = 0, list[str]()
    for position, line in enumerate(lines):
        if line.endswith(_HEADING):
            start, frames = position, []
        elif _FRAME.match(line):
            if not frames and position != start + 1:  # A SyntaxError has a frame, but no heading.
                start = position
            frames.append(line)
        elif frames and _is_exception(line, after_source=lines[position - 1] != frames[-1]):
            if not lines[max(start - 1, 0)].startswith(_IGNORED):
                of_driver = "CalledProcessError" in line and "/sm_drivers/" in frames[0]
                yield _Traceback(start, position, of_driver, frames)
            frames = []


def _is_exception(line: str, *, after_source: bool) -> bool:
    return bool(_EXCEPTION.fullmatch(line) or (after_source and _EXCEPTION_AFTER_SOURCE.fullmatch(line)))


def _place(frames: list[str]) -> str:
    """Return the innermost line of the script's own files, after that of the package that it had called."""
    found = [(match[1], match[2]) for match in map(_FRAME.match, frames) if match and match[1][:1] != "<"]
    of_script = [frame for frame in found if not _LIBRARY.match(frame[0])]
    named = dict.fromkeys([*found[-1:], *of_script[-1:]])
    return ", from ".join(f"{_JOB_CODE.sub('', _LIBRARY.sub('', file))}, line {line}" for file, line in named)


def _summary(exception: str, following: list[str]) -> str:
    """What follows is the rest of the exception's message, or what the script wrote after handling it."""
    rest = []
    for line in following:
        if line.startswith((_IGNORED, "+-")):
            break
        rest += [line] if line else []
    return " ".join([exception, *(rest if len(rest) <= 3 else [rest[0], "…", rest[-1]])])[:_MAX_LENGTH]


def _last_words(lines: list[str]) -> ScriptError | None:
    """Return the last line before the driver saw the failure. pip explains its errors on further lines."""
    last = [ScriptError(position, line[:_MAX_LENGTH]) for position, line in enumerate(lines) if line][-5:]
    if not last or _BEFORE_SCRIPT.match(last[-1].text):
        return None
    return next((line for line in reversed(last) if line.text.startswith("ERROR: ")), last[-1])
