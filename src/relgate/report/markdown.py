"""summary.md: the verdict in GitHub's Markdown, for a CI page or a pull request."""

import html
import re
from collections.abc import Iterable, Iterator

from relgate.report import labels, links
from relgate.report.summary_model import Group, Groups, Summary
from relgate.text import clipped, listed, short_name, tail, terminal_safe
from relgate.verdict import explain
from relgate.verdict.model import Changes, Outcome, Result, Verdict

_MAX_BYTES = 60_000  # It then also fits a comment on a pull request.
_MAX_ITEMS = 30
_MAX_CAUSES = 10
_MAX_MEMBERS = 5
_CUT = "Some of this summary did not fit. index.html and verdict.json have more.\n"
_MARKUP = re.compile(r"[\\`*\[\]~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_NUMBERED = re.compile(r"^(\d+)([.)])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;"})


def fitted(parts: list[str], room: int = _MAX_BYTES) -> bytes:
    """Return as many whole blocks as fit, so that no cut leaves a code block open."""
    encoded = [f"{part}\n\n".encode() for part in parts]
    if sum(map(len, encoded)) <= min(room, _MAX_BYTES):
        return b"".join(encoded)
    kept, room = b"", min(room, _MAX_BYTES) - len(_CUT)
    for part in encoded:
        if len(kept) + len(part) > room:
            break
        kept += part
    return kept + _CUT.encode() if kept else b""


def blocks(verdict: Verdict, summary: Summary) -> Iterator[str]:
    """Yield the blocks of the summary, with the most important first."""
    yield from _head(verdict)
    yield from _places(summary)
    yield from _causes("What blocks", summary.blocking, verdict)
    yield from _metrics(verdict)
    yield from _changes(verdict.baseline) if verdict.baseline else ()
    gaps = (
        plain(explain.gap(gap) + (f" Accepted: {gap.accepted}" if gap.accepted else ""))
        for gap in verdict.not_covered
    )
    yield from _listing("Not covered", gaps)
    waivers = (
        f"{code(waiver.test)}: {plain(f'{waiver.reason} ({waiver.owner}, until {waiver.expires})')}"
        for waiver in verdict.waivers
    )
    yield from _listing("Waivers", waivers)
    yield from _causes("What went wrong but does not block", summary.tolerated, verdict)
    yield from _listing("Notes from the tests", map(_note, summary.notes.largest_first()))


def _head(verdict: Verdict) -> Iterator[str]:
    yield f"## {verdict.decision}" + (f" ({verdict.backend})" if verdict.backend else "")
    yield labels.meaning(verdict)
    if caveat := labels.caveat(verdict):
        yield "> **{}.** {}".format(*caveat)
    yield _bullets(map(plain, verdict.reasons))
    if verdict.next_command:
        yield f"Next:\n\n{fenced(verdict.next_command, 'sh')}"
    about = [f"{plain(labels.subject(verdict))}, run {code(verdict.run_id)}"] if verdict.run_id else []
    about += [
        f"{label} {code(name)} {plain(more)}".strip() for label, name, more in labels.candidate(verdict)
    ]
    yield from _listing("Candidate", about)
    yield from _listing("Notices", map(plain, verdict.notices))
    counts = labels.tally({outcome: verdict.counts[outcome] for outcome in Outcome}) or "None"
    yield f"### Results\n\n{counts}. {plain(labels.cost(verdict))}".strip()


def _places(summary: Summary) -> Iterator[str]:
    rows = list(summary.places.items())[:_MAX_ITEMS]
    used = [column for column in range(4) if any(place[column] for place, _ in rows)]
    if rows:
        yield table(
            [*(("Suite", "Env", "Region", "File")[column] for column in used), "Results"],
            (
                [*(clipped(place[column], 100) for column in used), labels.tally(counts)]
                for place, counts in rows
            ),
        )
    if summary.place_count > len(rows):
        yield f"And {summary.place_count - len(rows):,} more."


def _metrics(verdict: Verdict) -> Iterator[str]:
    if not verdict.metrics:
        return
    rows = (
        [
            f"{short_name(found.test)} ({found.place})",
            found.name,
            *map(labels.metric_value, (found.baseline, found.value)),
            found.rule.tolerance_text,
            labels.metric_status(found),
        ]
        for found in labels.worst_first(verdict.metrics)[:_MAX_ITEMS]
    )
    yield f"### Metrics\n\n{table(['Test', 'Metric', 'Baseline', 'Now', 'Tolerance', 'Status'], rows)}"
    if len(verdict.metrics) > _MAX_ITEMS:
        yield f"And {len(verdict.metrics) - _MAX_ITEMS:,} more."


def _changes(changes: Changes) -> Iterator[str]:
    yield f"The baseline is the run {code(changes.run_id)}."
    for title, tests in labels.changed_tests(changes).items():
        yield from _listing(title, map(code, tests))
    packages = (
        plain(f"{change.name} in {change.venv}: {change.before or 'absent'} to {change.after or 'absent'}")
        for change in changes.packages
    )
    yield from _listing("Changed packages", packages)


def _causes(title: str, by_outcome: dict[Outcome, Groups], verdict: Verdict) -> Iterator[str]:
    if by_outcome:
        yield f"### {title}"
    for outcome, groups in by_outcome.items():
        shown = groups.largest_first()[:_MAX_CAUSES]
        for group in shown:
            yield f"**{group.count:,} {outcome}:** {code(group.title) or 'no message'}"
            yield _bullets((_member(result, verdict) for result in group.members[:_MAX_MEMBERS]), group.count)
            yield from _evidence(group.members[0])
        if rest := groups.count - sum(group.count for group in shown):
            yield f"And {rest:,} more {outcome}, for other causes."


def _member(result: Result, verdict: Verdict) -> str:
    where = "; ".join(filter(None, (result.place, labels.remark(result))))
    found = [link for job in result.jobs[-1:] for link in links.on_aws(job)] if verdict.real_aws else []
    return " ".join([code(result.test), f"({plain(where)})", *(f"[{name}]({url})" for name, url in found)])


def _evidence(result: Result) -> Iterator[str]:
    for title, part in [("Traceback", labels.traceback(result)), *labels.host_logs(result)[:1]]:
        if part:
            label = html.escape(terminal_safe(title))
            yield f"<details><summary>{label}</summary>\n\n{fenced(tail(part, 25, 200))}\n\n</details>"
    if result.detail.rerun:
        yield fenced(result.detail.rerun, "sh")


def _note(group: Group) -> str:
    names = list(dict.fromkeys(short_name(result.test) for result in group.members))
    return f"{plain(group.title)} ({plain(listed(names))})"


def _listing(title: str, items: Iterable[str]) -> Iterator[str]:
    if bullets := _bullets(items):
        yield f"### {title}\n\n{bullets}"


def _bullets(items: Iterable[str], total: int = 0) -> str:
    all_items = list(items)
    shown = all_items[:_MAX_ITEMS]
    rest = (total or len(all_items)) - len(shown)
    return "\n".join(f"- {item}" for item in [*shown, *([f"and {rest:,} more"] if rest else [])])


def plain(text: str) -> str:
    """Return the text as one line in which nothing is markup."""
    line = _MARKUP.sub(r"\\\g<0>", _line(text, 1000))
    return _NUMBERED.sub(r"\1\\\2", line).translate(_ENTITIES)


def code(text: str) -> str:
    line = _line(text, 500)
    ticks, gap = _ticks(line, 1), " " if "`" in line else ""
    return f"{ticks}{gap}{line}{gap}{ticks}" if line else ""


def fenced(text: str, language: str = "text") -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{terminal_safe(text)}\n{ticks}"


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *([plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _line(text: str, limit: int) -> str:
    return terminal_safe(" ".join(clipped(text, limit).split()))


def _ticks(text: str, minimum: int) -> str:
    return "`" * max([minimum, *(len(run) + 1 for run in re.findall("`+", text))])
