"""summary.md: the verdict for a CI page or a pull request, the most important first."""

import html
from collections.abc import Iterable, Iterator

from relgate.report import links, wording
from relgate.report.digest import Digest, Group, Groups
from relgate.report.markdown import code, fenced, plain, table
from relgate.text import (
    clipped,
    listed,
    short_name,
    tail,
    terminal_safe,
)
from relgate.verdict import reasons
from relgate.verdict.model import Outcome, Result, Verdict

_MOST_BYTES = 60_000  # so that it also fits a comment on a pull request
_MOST_ITEMS = 30
_MOST_CAUSES = 10
_MOST_MEMBERS = 5
_CUT = "Some of this summary did not fit. index.html and verdict.json have more.\n"


def fitted(parts: list[str], room: int = _MOST_BYTES) -> bytes:
    """As many whole blocks as fit, so that no cut leaves a code block open."""
    encoded = [f"{part}\n\n".encode() for part in parts]
    if sum(map(len, encoded)) <= min(room, _MOST_BYTES):
        return b"".join(encoded)
    kept, room = b"", min(room, _MOST_BYTES) - len(_CUT)
    for part in encoded:
        if len(kept) + len(part) > room:
            break
        kept += part
    return kept + _CUT.encode() if kept else b""


def blocks(verdict: Verdict, digest: Digest) -> Iterator[str]:
    yield from _head(verdict)
    yield from _places(digest)
    yield from _causes("What blocks", digest.blocking, verdict)
    gaps = (
        plain(reasons.for_gap(gap) + (f" Accepted: {gap.accepted}" if gap.accepted else ""))
        for gap in verdict.not_covered
    )
    yield from _listing("Not covered", gaps)
    waivers = (
        f"{code(each.test)}: {plain(f'{each.reason} ({each.owner}, until {each.expires})')}"
        for each in verdict.waivers
    )
    yield from _listing("Waivers", waivers)
    yield from _causes("What went wrong but does not block", digest.tolerated, verdict)
    yield from _listing("Notes from the tests", map(_note, digest.notes.largest_first()))


def _head(verdict: Verdict) -> Iterator[str]:
    yield f"## {verdict.decision}" + (f" ({verdict.backend})" if verdict.backend else "")
    yield wording.meaning(verdict)
    if caveat := wording.caveat(verdict):
        yield "> **{}.** {}".format(*caveat)
    yield _bullets(map(plain, verdict.reasons))
    if verdict.next_command:
        yield f"Next:\n\n{fenced(verdict.next_command, 'sh')}"
    about = [f"{plain(wording.subject(verdict))}, run {code(verdict.run_id)}"] if verdict.run_id else []
    about += [
        f"{label} {code(name)} {plain(more)}".strip() for label, name, more in wording.candidate(verdict)
    ]
    yield from _listing("Candidate", about)
    yield from _listing("Notices", map(plain, verdict.notices))
    counts = wording.tally({each: verdict.counts[each] for each in Outcome}) or "None"
    yield f"### Results\n\n{counts}. {plain(wording.cost(verdict))}".strip()


def _places(digest: Digest) -> Iterator[str]:
    rows = list(digest.places.items())[:_MOST_ITEMS]
    used = [column for column in range(3) if any(place[column] for place, _ in rows)]
    if rows:
        yield table(
            [*(("Suite", "Env", "Region")[column] for column in used), "Results"],
            (
                [*(clipped(place[column], 100) for column in used), wording.tally(counts)]
                for place, counts in rows
            ),
        )
    if digest.place_count > len(rows):
        yield f"And {digest.place_count - len(rows):,} more."


def _causes(title: str, kinds: dict[Outcome, Groups], verdict: Verdict) -> Iterator[str]:
    if kinds:
        yield f"### {title}"
    for outcome, groups in kinds.items():
        shown = groups.largest_first()[:_MOST_CAUSES]
        for group in shown:
            yield f"**{group.count:,} {outcome}:** {code(group.title) or 'no message'}"
            yield _bullets((_member(each, verdict) for each in group.members[:_MOST_MEMBERS]), group.count)
            yield from _evidence(group.members[0])
        if rest := groups.count - sum(group.count for group in shown):
            yield f"And {rest:,} more {outcome}, for other causes."


def _member(result: Result, verdict: Verdict) -> str:
    where = "; ".join(filter(None, (result.place, wording.remark(result))))
    found = [link for job in result.jobs[-1:] for link in links.on_aws(job)] if verdict.real_aws else []
    return " ".join([code(result.test), f"({plain(where)})", *(f"[{name}]({url})" for name, url in found)])


def _evidence(result: Result) -> Iterator[str]:
    for title, part in [("Traceback", wording.traceback(result)), *wording.host_logs(result)[:1]]:
        if part:
            label = html.escape(terminal_safe(title))
            yield f"<details><summary>{label}</summary>\n\n{fenced(tail(part, 25, 200))}\n\n</details>"
    if result.detail.rerun:
        yield fenced(result.detail.rerun, "sh")


def _note(group: Group) -> str:
    names = list(dict.fromkeys(short_name(each.test) for each in group.members))
    return f"{plain(group.title)} ({plain(listed(names))})"


def _listing(title: str, items: Iterable[str]) -> Iterator[str]:
    if bullets := _bullets(items):
        yield f"### {title}\n\n{bullets}"


def _bullets(items: Iterable[str], total: int = 0) -> str:
    every = list(items)
    shown = every[:_MOST_ITEMS]
    rest = (total or len(every)) - len(shown)
    return "\n".join(f"- {item}" for item in [*shown, *([f"and {rest:,} more"] if rest else [])])
