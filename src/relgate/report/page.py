"""index.html: one file that needs no network."""

import base64
import contextlib
import hashlib
from pathlib import Path

import jinja2

from relgate import files
from relgate.report import digest, grid, timeline, wording
from relgate.report.links import Links
from relgate.text import (
    clipped,
    counted,
    duration,
    listed,
    short_name,
    tail,
    visible,
)
from relgate.verdict import reasons, spending
from relgate.verdict.model import Verdict

_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_VALUE = 40_000


def write(verdict: Verdict, gist: digest.Digest, links: Links, path: Path) -> None:
    script, style = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("page.js", "page.css"))
    shown = grid.chosen(verdict.results)
    in_groups = (
        result
        for kinds in (gist.blocking, gist.tolerated)
        for groups in kinds.values()
        for group in groups.by_title.values()
        for result in group.members
    )
    environment = _environment()
    environment.globals.update(
        verdict=verdict,
        links=links,
        anchors={id(result): f"result-{number}" for number, result in enumerate(in_groups)},
        id=id,
        notes_of=digest.notes_of,
        wording=wording,
        reasons=reasons,
        counted=counted,
        listed=listed,
        short_name=short_name,
        spending=spending,
    )
    parts = environment.get_template("index.html").generate(
        digest=gist,
        grids=grid.grids(shown),
        unlisted=len(verdict.results) - len(shown),
        timeline=timeline.of(verdict),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with files.replacing(path) as file:
        file.writelines(part.encode() for part in parts)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        bytecode_cache=_cache(),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(clipped=clipped, tail=tail, duration=duration, number="{:,}".format)
    return environment


def _as_text(value: object) -> object:
    """Every value passes through here before it is escaped."""
    return visible(clipped(value, _LONGEST_VALUE)) if type(value) is str else value


def _cache() -> jinja2.BytecodeCache | None:
    try:
        return _Cache()
    except (OSError, RuntimeError):  # there is no private temporary folder
        return None


class _Cache(jinja2.FileSystemBytecodeCache):
    """Compiling the templates costs more than rendering them. A cache that fails costs only that time."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError):
            super().dump_bytecode(bucket)
