"""Verdicts made by hand, for what a real run cannot cheaply give."""

from datetime import date

from msgspec.structs import replace

from pytest_relgate._protocol.events import Job
from relgate.verdict.decide import conclude
from relgate.verdict.model import Decision, Detail, Outcome, Result, Try

MARKUP = (
    '</pre></code><script>document.title="ran"</script><img src=x> [link](https://example.com) `tick` '
    "**bold** | 100%0A \x1b[2J\x1b]0;title\x07 \u202e\n```\n# heading\n::error::forged\n##[error]forged"
)


def job(name="job-1", **fields):
    return Job("attempt", "training", name, **{"region": "us-west-2", "status": "Failed", **fields})


def result(name, outcome="passed", *, region="us-west-2", jobs=(), notes=(), started=1000.0, **detail):
    test, outcome = f"suites/demo/test_demo.py::{name}", Outcome(outcome)
    only = Try(
        test=test, region=region, outcome=outcome, started=started, seconds=10, jobs=[*jobs], notes=[*notes]
    )
    return Result(
        suite="demo",
        env="py39",
        region=region,
        test=test,
        outcome=outcome,
        seconds=10,
        jobs=tuple(jobs),
        detail=Detail(tries=[only], **detail),
    )


def verdict(*results, **fields):
    judged = conclude([*results], [], success=Decision.GO, today=date(2027, 1, 1))
    planned = {"backend": "local", "scope": "release", "run_id": "run-1", "plan_hash": "a" * 64}
    return replace(judged, **planned | fields)


def full_of_markup():
    jobs = [job(MARKUP, log_tail=MARKUP)]
    texts = dict.fromkeys(("message", "text", "output", "rerun"), MARKUP)
    failed = result(f"test_a[{MARKUP}]", "failed", jobs=jobs, notes=[MARKUP], **texts)
    return verdict(replace(failed, suite=MARKUP, env=MARKUP), notices=[MARKUP], next_command=MARKUP)
