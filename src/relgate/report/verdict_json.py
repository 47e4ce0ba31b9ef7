"""verdict.json."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from relgate import files
from relgate.verdict.model import Verdict

_BATCH = 2000


def write(verdict: Verdict, path: Path) -> None:
    """The head is indented for people; the results follow one to a line, a batch at a time."""
    encoder = msgspec.json.Encoder()
    head = msgspec.json.format(encoder.encode(replace(verdict, results=[])), indent=2)
    with files.replacing(path) as file:
        file.write(head[: head.rindex(b"]")])
        for start in range(0, len(verdict.results), _BATCH):
            lines = encoder.encode_lines(verdict.results[start : start + _BATCH])
            file.write((b",\n" if start else b"\n") + lines.rstrip().replace(b"\n", b",\n"))
        file.write(b"\n]}\n")
