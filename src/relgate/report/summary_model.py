"""A verdict's results, counted and grouped for the reports. It stays small however many there are."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from operator import attrgetter

from relgate.report.labels import WORST_FIRST
from relgate.verdict.explain import cause
from relgate.verdict.model import NO_DETAIL, Outcome, Result, Verdict

_MAX_PLACES = 100
_MAX_CAUSES = 40  # For each outcome.
_MAX_MEMBERS = 25
_MAX_NOTES = 1000
QUIET = (Outcome.PASSED, Outcome.NOT_APPLICABLE)

Place = tuple[str, str, str, str]  # The suite, the env, the region, and another tool's file.


@dataclass
class Group:
    """The results that share a cause or a note: how many they are, and the first of them."""

    title: str
    count: int = 0
    members: list[Result] = field(default_factory=list)

    def add(self, result: Result) -> None:
        self.count += 1
        if len(self.members) < _MAX_MEMBERS:
            self.members.append(result)


@dataclass
class Groups:
    """Up to `limit` groups, by their titles."""

    limit: int
    by_title: dict[str, Group] = field(default_factory=dict)
    count: int = 0
    rest: int = 0  # The results for whose group there was no room.

    def add(self, title: str, result: Result) -> None:
        self.count += 1
        if title not in self.by_title and len(self.by_title) < self.limit:
            self.by_title[title] = Group(title)
        if title in self.by_title:
            self.by_title[title].add(result)
        else:
            self.rest += 1

    def largest_first(self) -> list[Group]:
        return sorted(self.by_title.values(), key=lambda group: -group.count)


@dataclass(frozen=True)
class Summary:
    places: dict[Place, dict[Outcome, int]]  # If there are many, the worst come first.
    place_count: int
    blocking: dict[Outcome, Groups]  # By cause, with the worst outcome first.
    tolerated: dict[Outcome, Groups]  # What went wrong but does not block.
    notes: Groups


def summarize(verdict: Verdict) -> Summary:
    wrong: defaultdict[tuple[bool, Outcome], Groups] = defaultdict(lambda: Groups(_MAX_CAUSES))
    notes = Groups(_MAX_NOTES)
    for result in verdict.results:
        if result.outcome not in QUIET:
            wrong[result.blocks, result.outcome].add(cause(result.detail.message, result.jobs), result)
        if result.detail is not NO_DETAIL and result.detail.tries:
            for note in notes_of(result):
                notes.add(note, result)
    blocking, tolerated = (
        {outcome: wrong[blocks, outcome] for outcome in WORST_FIRST if (blocks, outcome) in wrong}
        for blocks in (True, False)
    )
    return Summary(*_places(verdict.results), blocking, tolerated, notes)


def notes_of(result: Result) -> list[str]:
    """Return what the test, and the backend that ran its jobs, want the reader to know."""
    written = [note for tried in result.detail.tries for note in (*tried.notes, *tried.warnings)]
    written += [str(job.ran.get("note") or "") for job in result.jobs]
    return list(dict.fromkeys(filter(None, written)))


def _places(results: list[Result]) -> tuple[dict[Place, dict[Outcome, int]], int]:
    counts = Counter(map(attrgetter("suite", "env", "region", "file", "outcome"), results))
    worst_rank = dict.fromkeys((key[:4] for key in counts), WORST_FIRST.index(Outcome.PASSED))
    if len(worst_rank) > _MAX_PLACES // 4:
        for key in counts:
            worst_rank[key[:4]] = min(worst_rank[key[:4]], WORST_FIRST.index(key[4]))
    shown = heapq.nsmallest(_MAX_PLACES, worst_rank, key=worst_rank.__getitem__)
    places = {
        place: {outcome: counts[*place, outcome] for outcome in WORST_FIRST if (*place, outcome) in counts}
        for place in shown
    }
    return places, len(worst_rank)
