"""Finding a training script's own error in a host's log, among those of the programs that started it.

SDK 3's driver reports only that its child has failed, and it strips the indentation from the child's lines.
"""

import re
from collections.abc import Sequence

# These are colours, and the rank that torchrun and MPI put before a line.
_DECORATION = re.compile(r"\x1b\[[\d;]*m|\A\s*\[(?:rank|default)?\d+(?:,[\w:,-]+)?\](?:<std\w+>)?:")
_TRACEBACK = "Traceback (most recent call last):"
_FRAME = re.compile(r'File ".*", line \d+')
# A line of source, such as `else:` or `LIMIT: int = 1`, does not start with a name like a class's.
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(?:_*[A-Z]+[a-z]\w*|(?<=\.)\w*(?:error|timeout))(?:: .*|:)?")
_OF_LAUNCHER = re.compile(r"(?:torch\.distributed\.elastic|sagemaker_training\.errors)\.")
_DRIVERS = "/sm_drivers/"
_DRIVER_STARTS, _DRIVER_FAILS = "Executing command: ", "Command failed with exit code "
_MAX_LENGTH = 1000


def find(log: Sequence[str]) -> tuple[int, str] | None:
    """Return the position and text of the line that says why the script failed.

    That is the end of the script's last traceback. If it has none, it is the last line that the script
    wrote before SDK 3's driver saw it fail.
    """
    lines = [_DECORATION.sub("", line).strip() for line in log]
    position = _last_exception(lines)
    if position is None:
        position = _last_line_of_script(lines)
    return None if position is None else (position, lines[position][:_MAX_LENGTH])


def _last_exception(lines: list[str]) -> int | None:
    found = None
    frames: list[str] = []  # Those of the traceback that has not ended yet.
    for position, line in enumerate(lines):
        if line.endswith(_TRACEBACK):
            frames = []
        elif _FRAME.match(line):  # A SyntaxError has a frame, but no heading.
            frames.append(line)
        elif frames and _EXCEPTION.fullmatch(line):
            is_of_driver = "CalledProcessError" in line and _DRIVERS in frames[0]
            if not is_of_driver and not _OF_LAUNCHER.match(line):
                found = position
            frames = []
    return found


def _last_line_of_script(lines: list[str]) -> int | None:
    end = next((position for position, line in enumerate(lines) if line.startswith(_DRIVER_FAILS)), None)
    if end is None:
        return None
    last = next((position for position in reversed(range(end)) if lines[position]), None)
    return None if last is None or lines[last].startswith(_DRIVER_STARTS) else last
