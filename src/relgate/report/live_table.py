"""The live table. It is apart from `progress` so that only a run in a terminal imports rich."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from relgate.report import progress, terminal
from relgate.report.progress import ShardProgress
from relgate.text import duration, terminal_safe
from relgate.verdict.model import Outcome

_UNDER_WAY = {progress.RUNNING: "cyan", progress.WAITING: "yellow", progress.QUEUED: "dim"}
_STYLES = (
    {outcome.value: terminal.colour(outcome) for outcome in Outcome}
    | {progress.NOT_RUN: "yellow"}
    | _UNDER_WAY
)

Row = list[Text]


class LiveTable(progress.PlainLines):
    """Lines scroll by above the table, which gives way to the verdict. A lost terminal is no error."""

    period = 1.0
    logs_routine = False

    def __init__(self) -> None:
        self._console = Console(highlight=False, force_terminal=True, force_interactive=True)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            vertical_overflow="crop",
        )
        with contextlib.suppress(OSError):
            self._live.start()

    def write(self, lines: list[terminal.Line]) -> None:
        with contextlib.suppress(OSError):
            self._console.print(Text("\n").join(_text(*line) for line in lines))

    def draw(self, shards: list[ShardProgress], elapsed: float) -> None:
        with contextlib.suppress(OSError):
            self._live.update(Group(*self._parts(shards, elapsed)), refresh=True)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def _parts(self, shards: list[ShardProgress], elapsed: float) -> Iterator[RenderableType]:
        places = [(shard, region, counts) for shard in shards for region, counts in shard.counts().items()]
        total = sum((counts for _, _, counts in places), Counter[str]())
        under_way = [
            [_text(name), _text(state, "yellow" if state == progress.WAITING else "cyan"), _text(took)]
            for shard in shards
            for name, state, took in shard.activities(time.time())
        ]
        room = max(self._console.height - 6, 4)
        for_places = max(room - len(under_way), room // 2)
        if len(places) > for_places:
            places.sort(key=lambda place: _rank(place[2]))
        yield Text.assemble(f"\n{_done(total)} done after {duration(elapsed)}: ", _tally(total))
        rows = [_place(*place) for place in places]
        yield from self._table(["Suite", "Env", "Region", "Done", "Tests"], rows, for_places, shrinking=4)
        room -= min(len(rows), for_places)
        yield from self._table(["Under way", "State", "Time"], under_way, room, shrinking=0)

    def _table(
        self, head: list[str], rows: list[Row], room: int, *, shrinking: int
    ) -> Iterator[RenderableType]:
        """In a narrow terminal the column `shrinking` is cut first, so that each row stays one line."""
        if not rows:
            return
        shown = rows if len(rows) <= room else rows[: room - 1]
        table = Table(box=None, pad_edge=False)
        for number, title in enumerate(head):
            table.add_column(title, no_wrap=number != shrinking, overflow="crop")
        for row in shown:
            row[shrinking].no_wrap = True
            table.add_row(*row)
        yield table
        if len(shown) < len(rows):
            yield Text(f"and {len(rows) - len(shown)} more", "dim")


def _place(shard: ShardProgress, region: str, counts: Counter[str]) -> Row:
    tally = _tally(counts)
    if counts[progress.QUEUED]:
        tally.append(f" ({shard.why_queued()})", "dim")
    return [*map(_text, (shard.suite, shard.env, region, _done(counts))), tally]


def _rank(counts: Counter[str]) -> tuple[bool, ...]:
    """Sort places with failures first, and then those with running tests."""
    return tuple(not counts[state] for state in (Outcome.FAILED, *_UNDER_WAY))


def _done(counts: Counter[str]) -> str:
    return f"{counts.total() - sum(counts[state] for state in _UNDER_WAY)}/{counts.total()}"


def _tally(counts: Counter[str]) -> Text:
    states = sorted(_STYLES, key=lambda state: state != Outcome.FAILED)
    return Text(", ").join(
        Text(f"{counts[state]} {state}", _STYLES[state]) for state in states if counts[state]
    )


def _text(line: str, style: str = "") -> Text:
    return Text(terminal.printable(terminal_safe(line)), style)
