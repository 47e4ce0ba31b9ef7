"""Comparing a run's results with its baseline: each metric against its rules, and the tests and packages."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from pytest_relgate._protocol.metrics import ONLY_LOCAL
from relgate import patterns
from relgate.config import MetricRule
from relgate.errors import suggest
from relgate.plan.model import RELEASE, BaselineResult, Plan
from relgate.text import figure
from relgate.verdict.measurements import depends_on_machine, without_number
from relgate.verdict.model import (
    PASSES,
    Changes,
    Comparison,
    MetricStatus,
    Outcome,
    PackageChange,
    Problem,
    Result,
    Try,
)

NO_BASELINE = "the run has no baseline"
_BEST_FIRST = list(MetricStatus)


class _Earlier:
    """Finds a test's result in the baseline. One from another region will do, since tests fail over."""

    def __init__(self, plan: Plan) -> None:
        self.by_test: dict[tuple[str, str, str], dict[str, BaselineResult]] = {}
        results = plan.baseline.results if plan.baseline else []
        renamed = _renamed_envs(plan, results)
        for result in (result for result in results if result.outcome != Outcome.NOT_APPLICABLE):
            env = renamed.get((result.suite, result.env), result.env)
            self.by_test.setdefault((result.suite, env, result.test), {})[result.region] = result

    def of(self, result: Result) -> BaselineResult | None:
        by_region = self.by_test.get(_key(result), {})
        return by_region.get(result.region) or next(iter(by_region.values()), None)


def _renamed_envs(plan: Plan, earlier: list[BaselineResult]) -> dict[tuple[str, str], str]:
    """If a suite has lost one env and gained one, as for a newer Python, the new one takes its place."""
    places, renamed = {(result.suite, result.env) for result in earlier}, {}
    for name, suite in plan.gate.suites.items() if plan.gate else ():
        before = {env for of_suite, env in places if of_suite == name}
        lost = before - set(suite.envs)
        gained = [
            env for env in suite.envs if env not in before and plan.gate and not plan.gate.envs[env].optional
        ]
        if len(lost) == len(gained) == 1:
            renamed[name, lost.pop()] = gained[0]
    return renamed


def compare_metrics(plan: Plan, results: list[Result]) -> list[Comparison]:
    """Check each test that passed, and what one that failed had got, since a waiver may excuse its failure.

    Of several such tries, the worst counts.
    """
    earlier, comparisons = _Earlier(plan), list[Comparison]()
    for result in (
        result for result in results if plan.rules and result.outcome in (*PASSES, Outcome.FAILED)
    ):
        before, wanted = earlier.of(result), Outcome.PASSED if result.outcome in PASSES else Outcome.FAILED
        for rule in (
            rule for rule in plan.rules if not rule.test or patterns.matches(rule.test, result.test)
        ):
            worst: dict[str, Comparison] = {}
            for tried in (tried for tried in result.detail.tries if tried.outcome is wanted):
                for name in _names_to_check(rule, tried, before):
                    found = _compare(plan, rule, name, result, tried, before)
                    worst[name] = max(
                        worst.get(name, found), found, key=lambda one: _BEST_FIRST.index(one.status)
                    )
            comparisons += worst.values()
    return comparisons


def only_local(plan: Plan, rule: MetricRule) -> str:
    """Return why this run's jobs cannot give the rule's metric, with the remedy, or ""."""
    if rule.name not in ONLY_LOCAL or plan.is_local:
        return ""
    return f'A job on AWS has no metric {rule.name}. Add backend = "local" to its rule in gate.toml.'


def unused_rules(plan: Plan, results: list[Result], comparisons: list[Comparison]) -> Iterator[Problem]:
    """Yield a problem for each rule that checks nothing, unless its tests are known and did not pass."""
    used, earlier = {comparison.rule for comparison in comparisons}, _Earlier(plan)
    of_others: set[str] = set()
    for result in (result for result in results if result.outcome not in PASSES):
        before = earlier.of(result)
        of_others.update(before.metrics if before else (), *(tried.metrics for tried in result.detail.tries))
    for rule in (rule for rule in plan.rules if rule not in used):
        if not rule.test and rule.name not in of_others:
            names = sorted({without_number(name) for result in results for name in result.detail.metrics})
            nearest = f"{suggest(rule.name, names)} " if names else ""
            remedy = f"{nearest}If only tests that do not run here give it, name them in the rule's test."
            yield Problem(
                f"The metric {rule.name} is absent: gate.toml has a rule for it, but no test gave it. "
                f"{only_local(plan, rule) or remedy}"
            )
        elif rule.test in plan.unknown_tests and not any(
            patterns.matches(rule.test, result.test) for result in results
        ):
            yield Problem(
                f'The rule for the metric {rule.name} is about "{rule.test}", and no test matches that. '
                "Correct its test under [[metrics]] in gate.toml."
            )


def changes(plan: Plan, results: list[Result], *, narrowed: bool) -> Changes | None:
    """Return what differs from the baseline. A narrowed run cannot tell which tests were removed."""
    if not plan.baseline:
        return None
    earlier, new_failures, fixed, added = _Earlier(plan), [], [], []
    for result in (result for result in results if result.outcome is not Outcome.NOT_APPLICABLE):
        before, label = earlier.of(result), f"{result.test} ({result.place})"
        failed_before = bool(before and before.outcome == Outcome.FAILED)
        if before is None and result.is_test:
            added.append(label)
        if Outcome.FAILED in (result.outcome, result.detail.excused) and not failed_before:
            new_failures.append(label)
        elif result.outcome in PASSES and failed_before:
            fixed.append(label)
    present = {_key(result) for result in results if result.outcome is not Outcome.NOT_APPLICABLE}
    removed = [
        f"{test} ({', '.join(filter(None, (suite, env)))})"
        for suite, env, test in earlier.by_test
        if not narrowed and (suite, env, test) not in present and (plan.scope in (RELEASE, suite))
    ]
    return Changes(
        run_id=plan.baseline.run_id,
        plan_hash=plan.baseline.plan_hash,
        sha256=plan.baseline.sha256,
        commit=plan.baseline.commit,
        new_failures=new_failures,
        fixed=fixed,
        added=added,
        removed=removed,
        packages=list(_changed_packages(plan.baseline.packages, plan.packages())),
    )


def _names_to_check(rule: MetricRule, tried: Try, before: BaselineResult | None) -> list[str]:
    """A pass must give the metric if the rule names its test, and each value that it gave in the baseline."""
    names = [*tried.metrics]
    if tried.outcome is Outcome.PASSED:
        names += [*(before.metrics if before else ()), *([rule.name] if rule.test else ())]
    return [name for name in dict.fromkeys(names) if rule.name in (name, without_number(name))]


def _compare(
    plan: Plan, rule: MetricRule, name: str, result: Result, tried: Try, before: BaselineResult | None
) -> Comparison:
    value, earlier = tried.metrics.get(name), before.metrics.get(name) if before else None
    found = Comparison(
        suite=result.suite,
        env=result.env,
        region=result.region,
        test=result.test,
        name=name,
        rule=rule,
        status=MetricStatus.NOT_COMPARED,
        value=value,
        baseline=earlier,
        informing=result.detail.informing,
    )
    subject = f"The metric {name} is"
    in_baseline = "" if earlier is None else f", and was {figure(earlier)} in the baseline"
    if name not in tried.metrics:
        remedy = only_local(plan, rule) or "Have the test give it, or change the rule in gate.toml."
        return replace(found, status=MetricStatus.ABSENT, message=f"{subject} absent{in_baseline}. {remedy}")
    if value is None:
        return replace(found, status=MetricStatus.NOT_FINITE, message=f"{subject} not finite{in_baseline}.")
    if earlier is None or before is None:
        return replace(found, message=_why_no_value(plan, before))
    if depends_on_machine(name) and tried.machine != before.machine:
        message = (
            f"{subject} from {tried.machine or 'another machine'}, and cannot be compared with the "
            f"baseline's from {before.machine or 'another machine'}. Use a baseline from the same kind."
        )
        return replace(found, status=MetricStatus.OTHER_MACHINE, message=message)
    limit = rule.limit(earlier)
    is_worse = value < limit if rule.better == "higher" else value > limit
    if not is_worse or math.isclose(value, limit, rel_tol=1e-12, abs_tol=abs(earlier) * 1e-12):
        return replace(found, status=MetricStatus.WITHIN, limit=limit)
    return replace(
        found, status=MetricStatus.REGRESSED, limit=limit, message=_regression(name, rule, value, earlier)
    )


def _regression(name: str, rule: MetricRule, value: float, earlier: float) -> str:
    """Give the values with as many digits as it takes to tell the value from its limit."""
    limit = rule.limit(earlier)
    digits = next((count for count in range(5, 17) if figure(value, count) != figure(limit, count)), 17)
    return (
        f"The metric {name} has regressed to {figure(value, digits)}, "
        f"from {figure(earlier, digits)} in the baseline. "
        f"Its tolerance of {rule.tolerance_text} allows no {'less' if rule.better == 'higher' else 'more'} "
        f"than {figure(limit, digits)}."
    )


def _why_no_value(plan: Plan, before: BaselineResult | None) -> str:
    if not plan.baseline:
        return NO_BASELINE
    if not plan.baseline.has_metrics:
        return "the baseline is from before relgate recorded metrics"
    if not before:
        return "the test is new"
    return (
        "the baseline has no value" if before.outcome in PASSES else "the test did not pass in the baseline"
    )


def _changed_packages(
    before: dict[str, dict[str, str]], after: dict[str, dict[str, str]]
) -> Iterator[PackageChange]:
    for venv in sorted(before.keys() & after.keys()):
        for name in sorted(before[venv].keys() | after[venv].keys()):
            old, new = before[venv].get(name, ""), after[venv].get(name, "")
            if old != new:
                yield PackageChange(venv=venv, name=name, before=old, after=new)


def _key(result: Result) -> tuple[str, str, str]:
    return result.suite, result.env, result.test
