"""Metrics against their rules, and the other changes since a baseline."""

import math
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from relgate.config import EnvConfig, GateConfig, MetricRule, SuiteConfig
from relgate.plan.model import Baseline, BaselineResult, Options
from unit.builders import (
    EAST,
    ENV,
    ON_AWS,
    WEST,
    a_plan,
    a_report,
    a_suite,
    a_try,
    a_waiver,
    judge,
    judge_reports,
    node_id,
    outcomes_of,
    required,
)


def a_rule(name="accuracy", tolerance=0.01, better="higher", **fields):
    return MetricRule(name=name, better=better, tolerance=tolerance, **fields)


def before(name="test_a", outcome="passed", region=WEST, machine="", **metrics):
    place = {"suite": "demo", "env": "py39", "region": region}
    return BaselineResult(test=node_id(name), outcome=outcome, metrics=metrics, machine=machine, **place)


def a_baseline(*results, **fields):
    defaults = {"folder": "reports/run-0", "run_id": "run-0", "plan_hash": "0", "sha256": "0", "commit": ""}
    return Baseline(results=[*results], **defaults | {"has_metrics": True, "packages": {}} | fields)


def planned(*tests, rules=None, baseline=None, other_suites=(), **fields):
    suites = dict.fromkeys(["demo", *other_suites], SuiteConfig(envs=["py39"]))
    gate = GateConfig(
        envs={"py39": EnvConfig(python="3.9")}, suites=suites, metrics=[a_rule()] if rules is None else rules
    )
    return a_plan(*tests or ["test_a"], gate=gate, baseline=baseline, **fields)


def gave(name="test_a", **metrics):
    return a_try(name, metrics=metrics)


def statuses(verdict):
    return [found.status for found in verdict.metrics]


@pytest.mark.parametrize(
    ("better", "tolerance", "earlier", "value", "decision"),
    [
        ("higher", 0.01, 0.9, 0.85, "NO-GO"),
        ("higher", 0.01, 0.9, 0.89, "GO"),
        ("higher", 0.01, 0.07, 0.06, "GO"),
        ("higher", 0.01, 0.9, 0.8899999, "NO-GO"),
        ("higher", 0.01, 0.9, 1.0, "GO"),
        ("higher", 0.3, 0.1 + 0.2, 0.0, "GO"),
        ("higher", 0, 0.9, 0.9, "GO"),
        ("lower", "25%", 100.0, 125.0, "GO"),
        ("lower", " 25 % ", 100.0, 125.1, "NO-GO"),
        ("lower", "25%", 100.0, 1.0, "GO"),
        ("lower", "25%", -100.0, -80.0, "GO"),
        ("lower", "25%", -100.0, -70.0, "NO-GO"),
        ("higher", "25%", -100.0, -130.0, "NO-GO"),
        ("lower", "25%", 0.0, 1e-20, "NO-GO"),
        ("higher", 0.01, 0.9, None, "NO-GO"),
    ],
)
def test_a_value_is_checked_against_its_tolerance(better, tolerance, earlier, value, decision):
    plan = planned(rules=[a_rule("x", tolerance, better)], baseline=a_baseline(before(x=earlier)))
    verdict = judge(plan, gave(x=value))
    assert (verdict.decision, outcomes_of(verdict)) == (decision, ["passed"])


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(*[st.floats(-1e9, 1e9)] * 2, st.floats(0, 1e3), st.sampled_from(["higher", "lower"]))
def test_only_a_value_that_is_worse_by_more_than_the_tolerance_is_no_go(earlier, value, tolerance, better):
    plan = planned(rules=[a_rule("x", tolerance, better)], baseline=a_baseline(before(x=earlier)))
    worse_by = earlier - value if better == "higher" else value - earlier
    is_no_go = judge(plan, gave(x=value)).decision == "NO-GO"
    is_at_the_limit = math.isclose(worse_by, tolerance, abs_tol=1e-11 * max(abs(earlier), abs(value)))
    assert is_no_go == (worse_by > tolerance) or is_at_the_limit


def test_the_reason_has_both_values_and_the_next_command_keeps_the_baseline():
    options = Options(baseline="reports/run-0")
    verdict = judge(planned(baseline=a_baseline(before(accuracy=0.95)), options=options), gave(accuracy=0.9))
    assert verdict.reasons == [
        "test_a (demo, py39, us-west-2): The metric accuracy has regressed to 0.9, from 0.95 in the "
        "baseline. Its tolerance of 0.01 allows no less than 0.94."
    ]
    assert verdict.next_command.endswith("-k test_a --baseline reports/run-0")


def test_a_narrow_breach_is_not_rounded_away():
    verdict = judge(planned(baseline=a_baseline(before(accuracy=0.95))), gave(accuracy=0.9399999))
    assert "to 0.9399999," in verdict.reasons[0]


def test_without_a_baseline_the_verdict_says_so_and_a_bad_value_still_blocks():
    verdict = judge(planned(), gave(accuracy=0.1))
    assert (verdict.decision, "Nothing was compared" in verdict.reasons[1]) == ("GO", True)
    assert judge(planned(), gave(accuracy=None)).decision == "NO-GO"


@pytest.mark.parametrize(
    ("rule", "baseline", "words"),
    [
        (a_rule(), a_baseline(before(accuracy=0.9)), "absent, and was 0.9"),
        (a_rule(test="test_*"), None, "test_a (demo, py39, us-west-2): The metric accuracy is absent."),
        (a_rule("acuracy"), None, 'no test gave it. Did you mean "accuracy"?'),
        (a_rule(test="test_gone"), None, "no test matches"),
    ],
)
def test_an_absent_metric_never_passes(rule, baseline, words):
    plan = planned("test_a", "test_b", rules=[rule], baseline=baseline, unknown_tests=["test_gone"])
    verdict = judge(plan, gave(), gave("test_b", accuracy=0.9))
    assert (verdict.decision, words in verdict.reasons[0]) == ("INCOMPLETE", True), verdict.reasons


def test_a_value_from_a_try_that_failed_does_not_stand_for_the_pass():
    failed = a_try("test_a", "failed", metrics={"accuracy": 0.9})
    assert judge(planned(suite=a_suite(retries=1)), failed, gave()).decision == "INCOMPLETE"


def test_a_rule_does_not_ask_for_tests_that_were_not_to_run():
    elsewhere = required("test_gpu", regions=[], why_not="needs a GPU")
    rules = [a_rule(test="test_gpu"), a_rule(test="test_nightly")]
    assert judge(planned("test_a", elsewhere, rules=rules), gave()).metrics == []
    assert judge(planned(rules=rules[1:]), gave()).decision == "GO"
    assert judge(planned(scope="demo", other_suites=["other"]), gave()).decision == "PASS"
    assert judge(planned(scope="demo"), gave()).decision == "INCOMPLETE"


def test_a_waived_failure_needs_no_metric():
    plan = planned("test_a", "test_b", baseline=a_baseline(before(accuracy=0.9)))
    assert (
        judge(plan, a_try("test_a", "failed"), gave("test_b"), waivers=[a_waiver("test_a")]).decision == "GO"
    )


@pytest.mark.parametrize(
    ("baseline", "why"),
    [
        (a_baseline(before("test_old", accuracy=0.9)), "the test is new"),
        (a_baseline(before(), has_metrics=False), "the baseline is from before relgate recorded metrics"),
        (a_baseline(before(accuracy=None)), "the baseline has no value"),
        (a_baseline(before(outcome="failed")), "the test did not pass in the baseline"),
    ],
)
def test_what_the_baseline_lacks_is_listed_as_not_compared(baseline, why):
    verdict = judge(planned(baseline=baseline), gave(accuracy=0.1))
    assert (verdict.decision, verdict.notices) == (
        "GO",
        [f"Not compared, because {why}: accuracy of test_a."],
    )
    assert "Nothing was compared" in verdict.reasons[1]


def test_a_test_is_compared_in_its_own_region_or_else_in_any():
    both = a_baseline(before(region=EAST, accuracy=0.9), before(accuracy=0.5))
    assert statuses(judge(planned(baseline=both), gave(accuracy=0.5))) == ["within"]
    elsewhere = a_baseline(before(region=EAST, accuracy=0.9))
    assert statuses(judge(planned(baseline=elsewhere), gave(accuracy=0.5))) == ["regressed"]


def test_each_of_several_jobs_is_compared():
    baseline = a_baseline(before(**{"accuracy": 0.9, "accuracy #2": 0.5}))
    verdict = judge(planned(baseline=baseline), gave(**{"accuracy": 0.9, "accuracy #2": 0.4}))
    assert statuses(verdict) == ["within", "regressed"]
    assert statuses(judge(planned(baseline=baseline), gave(accuracy=0.9))) == ["within", "absent"]


@pytest.mark.parametrize("values", [(0.5, 0.9), (0.9, 0.5)])
def test_running_a_test_again_does_not_erase_a_regression(values):
    plan = planned(baseline=a_baseline(before(accuracy=0.9)))
    reports = [a_report(plan, gave(accuracy=value), number=number) for number, value in enumerate(values)]
    assert judge_reports(plan, *reports).decision == "NO-GO"


def test_time_and_memory_are_not_compared_across_machines():
    rules = [a_rule(), a_rule("cpu_seconds", "50%", "lower")]
    plan = planned(rules=rules, baseline=a_baseline(before(machine="EPYC", accuracy=0.9, cpu_seconds=9.0)))
    verdict = judge(plan, a_try("test_a", metrics={"accuracy": 0.9, "cpu_seconds": 1.0}, machine="Xeon"))
    assert (verdict.decision, statuses(verdict)) == ("INCOMPLETE", ["within", "other_machine"])
    assert "from Xeon" in verdict.reasons[0] and "from EPYC" in verdict.reasons[0]


@pytest.mark.parametrize("test", ["", "test_a"])
def test_a_rule_on_cpu_time_has_to_say_that_it_is_not_for_aws(test):
    verdict = judge(planned(rules=[a_rule("cpu_seconds", test=test)], options=ON_AWS), gave())
    assert (verdict.decision, 'Add backend = "local"' in verdict.reasons[0]) == ("INCOMPLETE", True)
    rules = [a_rule("cpu_seconds", test=test, backend="local")]
    assert judge(planned(rules=rules, options=ON_AWS), gave()).decision == "GO"
    assert judge(planned(rules=rules), gave()).decision == "INCOMPLETE"


def test_a_waiver_for_one_failure_does_not_hide_what_the_test_had_measured():
    failed = a_try("test_a", "failed", "a known bug", metrics={"accuracy": None})
    for message, decision in (("known bug", "NO-GO"), ("", "GO")):
        waivers = [a_waiver("test_a", message=message)]
        assert (
            judge(planned("test_a", "test_b"), failed, gave("test_b"), waivers=waivers).decision == decision
        )


def test_an_env_that_has_replaced_another_is_compared_with_that():
    baseline = a_baseline(replace(before(accuracy=0.9), env="py38"))
    verdict = judge(planned(baseline=baseline), gave(accuracy=0.5))
    assert (statuses(verdict), verdict.baseline.added, verdict.baseline.removed) == (["regressed"], [], [])


@pytest.mark.parametrize(
    ("fields", "decision"),
    [
        ({}, "GO"),
        ({"message": "The metric accuracy"}, "GO"),
        ({"message": "The metric loss"}, "NO-GO"),
        ({"region": EAST}, "NO-GO"),
        ({"expires": date(2026, 12, 31)}, "NO-GO"),
    ],
)
def test_a_regression_is_waived_like_a_failure(fields, decision):
    waiver = a_waiver("test_a", **fields)
    verdict = judge(planned(baseline=a_baseline(before(accuracy=0.9))), gave(accuracy=0.5), waivers=[waiver])
    assert (verdict.decision, verdict.waivers) == (decision, [waiver] if decision == "GO" else [])


def test_a_regression_in_a_suite_that_does_not_block_is_a_notice():
    baseline = a_baseline(replace(before(accuracy=0.9), suite="extra"))
    suites = {"demo": a_suite(), "extra": a_suite(blocking=False)}
    tests = "test_a", required("test_a", suite="extra")
    plan = planned(*tests, baseline=baseline, suites=suites, other_suites=["extra"])
    verdict = judge_reports(plan, a_report(plan, gave()), a_report(plan, gave(accuracy=0.5), suite="extra"))
    assert verdict.decision == "GO"
    assert verdict.notices[0].startswith("For information only: test_a (extra")


def test_the_changes_since_the_baseline():
    earlier = before("test_a"), before("test_b", "failed"), before("test_c", "failed"), before("test_old")
    packages = {
        "py39 sdk": {"boto3": "0.9", "six": "1"},
        "py39 runtime": {"numpy": "1"},
        "py38 sdk": {"x": "1"},
    }
    envs = {"py39": replace(ENV, runtime_pins={"numpy": "1"}, added={"scipy": "2"})}
    plan = planned(
        "test_a",
        "test_b",
        "test_c",
        "test_new",
        rules=[],
        envs=envs,
        baseline=a_baseline(*earlier, packages=packages),
    )
    tries = a_try("test_a", "failed"), a_try("test_b"), a_try("test_c", "failed"), a_try("test_new")
    changes = judge(plan, *tries).baseline
    lists = changes.new_failures, changes.fixed, changes.added, changes.removed
    assert [[test.split()[0] for test in tests] for tests in lists] == [
        [node_id(name)] for name in ("test_a", "test_b", "test_new", "test_old")
    ]
    assert [(change.venv, change.name, change.before, change.after) for change in changes.packages] == [
        ("py39 runtime", "scipy", "", "2"),
        ("py39 sdk", "boto3", "0.9", "1.0"),
        ("py39 sdk", "six", "1", ""),
    ]


def test_a_narrowed_run_calls_no_test_removed():
    plan = planned(rules=[], scope="demo", left_out=1, baseline=a_baseline(before(), before("test_b")))
    assert judge(plan, gave()).baseline.removed == []
