"""The comparison accepts a correct result from the gate, and detects each way in which one can be wrong."""

from dataclasses import replace

import pytest

from differential import gate_project
from differential.comparison import SESSION_TEARDOWN, disagreements
from differential.expectation import expect
from differential.gate_project import OLDEST, GateResult
from differential.oracle import Oracle
from differential.suite_generator import FOLDER, REGIONS, Suite, files_with
from harness import Run

MODULE = f"{FOLDER}/test_sample.py"
SAMPLE = """
import pytest
import effects

@pytest.fixture(scope="session", autouse=True)
def server():
    effects.set_up("server", "session", "pass")
    yield
    effects.tear_down("server", "session", {teardown!r})

class TestSteps:
    @pytest.fixture(scope="class", autouse=True)
    def model(self):
        effects.set_up("model", "class", "pass")

    def test_first(self):
        effects.call("test_first", "pass")

    def test_second(self):
        effects.call("test_second", {second!r}, after="test_first")
"""
FIRST, SECOND = "TestSteps::test_first", "TestSteps::test_second"
BOTH_PASS = {FIRST: "passed", SECOND: "passed"}


def expectation_of(folder, sources, **settings):
    suite = Suite(files=files_with(sources), **settings)
    repo = gate_project.create(folder / "project", suite, OLDEST)
    return suite, expect(suite, Oracle(gate_project.installed_python(OLDEST), repo.root, folder / "pytest"))


def sample(folder, *, teardown="pass", second="pass", conftest="", **settings):
    sources = {"test_sample.py": SAMPLE.format(teardown=teardown, second=second), "conftest.py": conftest}
    return expectation_of(folder, sources, **settings)


def categories(suite, expected, decision, outcomes, *, steps=None, code=None):
    """Compare a made-up result, and return the categories that disagree. `steps` defaults to pytest's."""
    results = [
        {
            "test": test if test == SESSION_TEARDOWN else f"{MODULE}::{test}",
            "region": region,
            "outcome": outcome,
        }
        for test, outcome in outcomes.items()
        for region in suite.regions or [""]
    ]
    code = {"GO": 0, "NO-GO": 1, "INCOMPLETE": 3}[decision] if code is None else code
    run = Run(code, "", {"decision": decision, "reasons": [], "results": results})
    gate = GateResult(run, expected.first_round.steps if steps is None else steps)
    return {disagreement.category for disagreement in disagreements(suite, expected, gate)}


@pytest.fixture(scope="module")
def green(tmp_path_factory):
    return sample(tmp_path_factory.mktemp("green"))


def test_a_correct_result_agrees(green):
    assert categories(*green, "GO", BOTH_PASS) == set()


@pytest.mark.parametrize(
    ("decision", "outcomes", "category"),
    [
        ("NO-GO", BOTH_PASS, "false NO-GO"),
        ("GO", {FIRST: "passed", SECOND: "flaky"}, "outcome"),
        ("GO", {FIRST: "passed"}, "absent result"),
        ("GO", BOTH_PASS | {"test_other": "passed"}, "extra result"),
        ("GO", BOTH_PASS | {SESSION_TEARDOWN: "failed"}, "extra result"),
    ],
)
def test_a_wrong_verdict_disagrees(green, decision, outcomes, category):
    assert categories(*green, decision, outcomes) == {category}


def test_a_wrong_exit_code_or_no_verdict_disagrees(green):
    assert categories(*green, "GO", BOTH_PASS, code=1) == {"exit code"}
    found = disagreements(*green, GateResult(Run(2, "", {}), []))
    assert [disagreement.category for disagreement in found] == ["no verdict"]


def test_one_worker_must_take_exactly_the_steps_of_pytest(green):
    steps = green[1].first_round.steps
    for wrong in (steps[::-1], steps[:-1], steps * 2):
        assert categories(*green, "GO", BOTH_PASS, steps=wrong) == {"order"}


def test_regions_must_run_one_after_the_other(green):
    suite, expected = replace(green[0], regions=REGIONS), green[1]
    west, east = ([step._replace(region=region) for step in expected.first_round.steps] for region in REGIONS)
    assert categories(suite, expected, "GO", BOTH_PASS, steps=west + east) == set()
    assert categories(suite, expected, "GO", BOTH_PASS, steps=west + west) == {"regions"}
    assert categories(suite, expected, "GO", BOTH_PASS, steps=west) == {"order"}


def test_several_workers_must_keep_a_class_together_and_share_its_fixtures(green):
    suite, expected = replace(green[0], workers=2), green[1]
    server, model, first, second, end = expected.first_round.steps

    def categories_for(*steps):
        return categories(suite, expected, "GO", BOTH_PASS, steps=list(steps))

    assert categories_for(server, server._replace(process="other"), model, first, second, end) == set()
    assert categories_for(server, model, second, first, end) == {"split"}
    assert categories_for(server, model, first, second._replace(process="other"), end) == {"split"}
    assert categories_for(server, model, first, end) == {"calls"}
    assert categories_for(server, model, first, second, second, end) == {"calls"}
    assert categories_for(server, model, first, model, second, end) == {"set-ups"}
    assert categories_for(server, model, first, server, second, end) == {"set-ups"}


def test_a_retry_runs_after_the_earlier_members_in_a_new_process(tmp_path):
    suite, expected = sample(tmp_path, second="flake", retries=1)
    steps, outcomes = expected.first_round.steps, {FIRST: "passed", SECOND: "flaky"}
    retry = [step._replace(process="other") for step in steps]
    assert categories(suite, expected, "GO", outcomes, steps=steps + retry) == set()
    assert categories(suite, expected, "GO", outcomes, steps=steps + steps) == {"retry"}


@pytest.mark.parametrize(("excuse", "outcome"), [({"retries": 1}, "flaky"), ({"waived_share": 1}, "waived")])
def test_nothing_excuses_a_wider_fixtures_teardown_error(tmp_path, excuse, outcome):
    case = sample(tmp_path, teardown="flake", **excuse)
    assert categories(*case, "NO-GO", {FIRST: "passed", SECOND: "failed"}) == set()
    assert categories(*case, "GO", {FIRST: "passed", SECOND: outcome}) == {"false GO", "outcome"}


def test_with_several_workers_any_one_result_may_be_blamed_for_a_wider_teardown_error(tmp_path):
    case = sample(tmp_path, teardown="fail", workers=2)
    assert categories(*case, "NO-GO", BOTH_PASS | {SESSION_TEARDOWN: "failed"}) == set()
    assert categories(*case, "NO-GO", {FIRST: "failed", SECOND: "passed"}) == set()
    assert categories(*case, "NO-GO", {FIRST: "failed", SECOND: "failed"}) == {"outcome"}
    assert categories(*case, "GO", BOTH_PASS) == {"false GO"}


def test_a_waiver_does_not_explain_a_failed_session(tmp_path):
    conftest = """
        import effects

        def pytest_sessionfinish(session):
            if effects.fails_session(session, "always"):
                session.exitstatus = 1
    """
    case = sample(tmp_path, second="fail", conftest=conftest, waived_share=1)
    assert categories(*case, "INCOMPLETE", {FIRST: "passed", SECOND: "waived"}) == set()
    assert categories(*case, "GO", {FIRST: "passed", SECOND: "waived"}) == {"false GO"}


def test_repeated_ids_are_numbered_and_an_xfail_marker_excuses_only_the_call(tmp_path):
    source = """
        import pytest

        @pytest.mark.parametrize("right", ["b-c", "c"])
        @pytest.mark.parametrize("left", ["a", "a-b"])
        def test_pair(left, right):
            assert (left, right) != ("a", "b-c")

        @pytest.fixture
        def broken():
            raise OSError

        @pytest.mark.xfail
        def test_call(): raise OSError

        @pytest.mark.xfail
        def test_set_up(broken): pass
    """
    _, expected = expectation_of(tmp_path, {"test_sample.py": source})
    assert {test.partition("::")[2]: outcome for test, outcome in expected.outcomes.items()} == {
        "test_pair[a-b-c]": "failed",
        "test_pair[a-c]": "passed",
        "test_pair[a-b-b-c]": "passed",
        "test_pair[a-b-c] #2": "passed",
        "test_call": "skipped",
        "test_set_up": "failed",
    }
