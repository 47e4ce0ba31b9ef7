"""What the renderings show of a verdict's results. It stays small however many there are."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from operator import attrgetter

from relgate.report.wording import WORST_FIRST
from relgate.verdict.causes import cause
from relgate.verdict.model import NO_DETAIL, Outcome, Result, Verdict

_MOST_PLACES = 100
_MOST_CAUSES = 40  # of each kind
_MOST_MEMBERS = 25
_MOST_NOTES = 1000
QUIET = (Outcome.PASSED, Outcome.NOT_APPLICABLE)

Place = tuple[str, str, str]  # suite, env, region


@dataclass
class Group:
    """The results that share a cause or a note: how many they are, and the first of them."""

    title: str
    count: int = 0
    members: list[Result] = field(default_factory=list)

    def add(self, result: Result) -> None:
        self.count += 1
        if len(self.members) < _MOST_MEMBERS:
            self.members.append(result)


@dataclass
class Groups:
    most: int
    by_title: dict[str, Group] = field(default_factory=dict)
    count: int = 0
    rest: int = 0  # results whose group found no room

    def add(self, title: str, result: Result) -> None:
        self.count += 1
        if title not in self.by_title and len(self.by_title) < self.most:
            self.by_title[title] = Group(title)
        if title in self.by_title:
            self.by_title[title].add(result)
        else:
            self.rest += 1

    def largest_first(self) -> list[Group]:
        return sorted(self.by_title.values(), key=lambda group: -group.count)


@dataclass(frozen=True)
class Digest:
    places: dict[Place, dict[Outcome, int]]  # the worst first, where there are many
    place_count: int
    blocking: dict[Outcome, Groups]  # by cause, the worst outcome first
    tolerated: dict[Outcome, Groups]  # what went wrong and does not block
    notes: Groups


def of(verdict: Verdict) -> Digest:
    wrong: defaultdict[tuple[bool, Outcome], Groups] = defaultdict(lambda: Groups(_MOST_CAUSES))
    notes = Groups(_MOST_NOTES)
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
    return Digest(*_places(verdict.results), blocking, tolerated, notes)


def notes_of(result: Result) -> list[str]:
    """What the test, and the backend that ran its jobs, want the reader to know."""
    written = [note for each in result.detail.tries for note in (*each.notes, *each.warnings)]
    written += [str(job.ran.get("note") or "") for job in result.jobs]
    return list(dict.fromkeys(filter(None, written)))


def _places(results: list[Result]) -> tuple[dict[Place, dict[Outcome, int]], int]:
    counts = Counter(map(attrgetter("suite", "env", "region", "outcome"), results))
    every = dict.fromkeys((key[:3] for key in counts), WORST_FIRST.index(Outcome.PASSED))
    if len(every) > _MOST_PLACES // 4:
        for key in counts:
            every[key[:3]] = min(every[key[:3]], WORST_FIRST.index(key[3]))
    shown = heapq.nsmallest(_MOST_PLACES, every, key=every.__getitem__)
    places = {
        place: {each: counts[*place, each] for each in WORST_FIRST if (*place, each) in counts}
        for place in shown
    }
    return places, len(every)
