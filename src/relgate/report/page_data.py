"""Every result as JSON inside index.html, where the page's script lists and searches them."""

from collections.abc import Iterator
from typing import Any

import msgspec
from markupsafe import Markup

from relgate.report import labels, summary_model
from relgate.report.links import Links
from relgate.text import as_displayed, tail, visible
from relgate.verdict import explain
from relgate.verdict.model import NO_DETAIL, Result, Verdict

_BATCH = 2000
# While the texts so far have fewer than so many characters, each keeps so many lines.
_LINE_LIMITS = ((8 << 20, 200), (16 << 20, 30))
_FEWEST_LINES = 8


def chunks(verdict: Verdict, links: Links) -> Iterator[Markup]:
    """Yield the parts of one JSON object, with `rows` and `places`. No part can end a script element.

    A row is a test, its outcome, its place's position, its seconds, and perhaps an object with its details.
    """
    places: dict[tuple[str, ...], int] = {}
    details = _Details(links)
    yield Markup('{"rows":[')
    for start in range(0, len(verdict.results), _BATCH):
        rows = []
        for result in verdict.results[start : start + _BATCH]:
            place = places.setdefault((result.suite, result.env, result.region, result.file), len(places))
            test = result.test if result.test.isprintable() else visible(result.test)
            if result.detail is NO_DETAIL:
                rows.append([labels.readable(test), result.outcome, place, result.seconds])
            else:
                seconds = round(result.running_seconds, 3)
                rows.append([labels.readable(test), result.outcome, place, seconds, details.of(result)])
        yield Markup(("," if start else "") + _json(rows)[1:-1])
    names = [visible(", ".join(filter(None, place))) for place in places]
    yield Markup(f'],"places":{_json(names)}}}')


class _Details:
    def __init__(self, links: Links) -> None:
        self._links = links
        self._characters = 0

    def of(self, result: Result) -> dict[str, Any]:
        detail = result.detail
        lines = next((lines for size, lines in _LINE_LIMITS if self._characters < size), _FEWEST_LINES)
        cause, traceback = explain.cause(detail.message, result.jobs), labels.traceback(result)
        texts = [
            ("Message", "" if detail.message == cause or detail.message in traceback else detail.message),
            *(("Further error", message) for message in detail.also[:20]),
            ("Traceback", traceback),
            *labels.host_logs(result)[:8],
            ("The test's output", as_displayed(detail.output)),
            ("Jobs", "\n".join(f"{job.name}: {labels.job_state(job)}" for job in result.jobs)),
            ("Notes", "\n".join(summary_model.notes_of(result))),
        ]
        kept = [(visible(title), visible(tail(text, lines, 400))) for title, text in texts if text]
        self._characters += sum(len(text) for _, text in kept)
        found = {
            "message": visible(cause),
            "remark": visible(labels.remark(result)),
            "rerun": visible(detail.rerun),
            "texts": kept,
            "links": [link for job in result.jobs[-3:] for link in self._links.of_job(job)],
        }
        return {name: value for name, value in found.items() if value}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")
