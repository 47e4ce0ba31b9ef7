"""Holding the plan against the admitted reports: one result for each test that is owed or that ran."""

from collections import defaultdict

from msgspec.structs import replace

from pytest_relgate._aws import cost
from pytest_relgate._protocol.shard_config import NO_REGION
from relgate.plan.matrix import shard_name
from relgate.plan.model import RELEASE, Plan, Required
from relgate.verdict import spending
from relgate.verdict.model import LEFT_OUT, Detail, Outcome, Result, Try
from relgate.verdict.shardfile import ShardReport

Key = tuple[str, str, str, str]

_BEST_FIRST = (Outcome.PASSED, Outcome.SKIPPED, Outcome.INFRA, Outcome.MISSING)


def results(plan: Plan, reports: list[ShardReport], damaged: dict[str, str]) -> tuple[list[Result], int]:
    """The results, and how many tests -k and -m left out of a run that is no release."""
    tries: defaultdict[Key, list[Try]] = defaultdict(list)
    python: dict[tuple[str, str], str] = {}
    for report in reports:
        suite, env = report.stamp.suite, report.stamp.env
        python[suite, env] = report.stamp.python or python.get((suite, env), "")
        for each in report.tries if suite in plan.suites else ():
            in_each = plan.suites[suite].spread == "all" and each.kind != "collection"
            tries[suite, env, each.region if in_each else NO_REGION, each.test].append(each)
    planned = {each.key: each for each in plan.required}
    invocations = {report.stamp.id: report.stamp.invocation or report.stamp.id for report in reports}
    found, left_out = [], 0
    narrowed = bool(reports) and all(report.stamp.narrowed for report in reports)
    for key in [*planned, *sorted(tries.keys() - planned.keys())]:
        ran = tries.get(key, [])
        if (
            ran
            and all(each.kind == "left out" for each in ran)
            and (plan.scope != RELEASE or key not in planned)
        ):
            left_out += 1
        else:
            result = _result(
                plan,
                key,
                planned.get(key),
                ran,
                invocations,
                _why_absent(key, damaged, narrowed) if not ran else "",
            )
            found.append(replace(result, python=python.get(key[:2], "")))
    return found, left_out


def _result(
    plan: Plan,
    key: Key,
    required: Required | None,
    tries: list[Try],
    invocations: dict[str, str],
    why_absent: str,
) -> Result:
    suite, env, region, test = key
    if tries:
        outcome, telling = _settle(tries, plan.suites[suite].retries, invocations)
    elif required and not required.regions:
        outcome, telling = (
            Outcome.NOT_APPLICABLE,
            Try(test=test, outcome=Outcome.NOT_APPLICABLE, message=required.why_not),
        )
    else:
        outcome, telling = Outcome.MISSING, Try(test=test, outcome=Outcome.MISSING, message=why_absent)
    hours = cost.instance_hours(job for each in tries for job in each.jobs)
    messages = [
        message for each in tries if each.outcome is outcome for message in (each.message, *each.also)
    ]
    detail = Detail(
        message=telling.message,
        also=[message for message in dict.fromkeys(messages) if message != telling.message],
        text=telling.text,
        output=telling.output,
        labels=required.labels if required else [],
        tries=[replace(each, text="", output="") if each is telling else each for each in tries],
        unplanned=required is None and telling.kind == "test",
        informing=not plan.suites[suite].blocking,
        cost=spending.cost_of(hours, plan.prices) if hours else None,
        waivable=all(each.kind != "collection" and not each.fixture_teardown for each in tries),
    )
    passes = [each for each in tries if each.outcome is Outcome.PASSED]
    return Result(
        suite=suite,
        env=env,
        region=region or (passes[-1] if outcome is Outcome.FLAKY else telling).region,
        test=test,
        outcome=outcome,
        seconds=round(sum(each.seconds for each in tries), 3),
        jobs=tuple(job for each in tries for job in each.jobs),
        detail=detail,
    )


def _why_absent(key: Key, damaged: dict[str, str], narrowed: bool) -> str:
    suite, env, region, _ = key
    for name, why in sorted(damaged.items()):
        if name.startswith(f"{shard_name(suite, env)}."):
            return why
    return LEFT_OUT if narrowed else f"there is no report from the shard {shard_name(suite, env, region)}"


def _settle(tries: list[Try], retries: int, invocations: dict[str, str]) -> tuple[Outcome, Try]:
    """The outcome, and the try that explains it. Only a retry by the same command redeems a failure."""
    by_command: defaultdict[str, list[Try]] = defaultdict(list)
    for each in tries:
        by_command[invocations[each.shard]].append(each)
    redeemed = None
    for own in by_command.values():
        failures = [each for each in own if each.outcome is Outcome.FAILED]
        if final := next((each for each in failures if each.fixture_teardown), None):
            return Outcome.FAILED, final
        decisive = [each.outcome for each in own if each.outcome in (Outcome.FAILED, Outcome.PASSED)]
        if failures and (len(failures) > retries or decisive[-1] is Outcome.FAILED):
            return Outcome.FAILED, failures[0]
        redeemed = failures[0] if failures else redeemed
    if redeemed:
        return Outcome.FLAKY, redeemed
    best = min(reversed(tries), key=lambda each: (_BEST_FIRST.index(each.outcome), each.kind == "left out"))
    return best.outcome, best
