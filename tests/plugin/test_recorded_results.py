"""What the journal says about each way in which a test can end."""


def test_a_pass_is_recorded_with_its_call(run_shard):
    run = run_shard("def test_a(): pass")
    run.result.assert_outcomes(passed=1)
    attempt = run.attempt("test_a")
    assert run.phases("test_a") == {"call": "passed"}
    assert (attempt.started.test, attempt.started.region) == ("test_demo.py::test_a", "us-west-2")
    assert attempt.ended >= attempt.started.at


def test_a_failure_is_recorded_with_its_message_traceback_and_output(run_shard):
    run = run_shard("""
        def test_a():
            print("epoch", 1)
            raise ValueError("the loss is NaN")
    """)
    run.result.assert_outcomes(failed=1)
    [call] = run.attempt("test_a").phases
    assert (call.outcome, call.message, call.infra_error) == ("failed", "ValueError: the loss is NaN", False)
    assert "test_demo.py:3" in call.text
    assert "epoch 1" in call.output


def test_a_skip_is_recorded_with_its_reason(run_shard):
    run = run_shard("""
        import pytest

        @pytest.mark.skip(reason="not today")
        def test_marked(): pass

        def test_called(): pytest.skip("no data")
    """)
    run.result.assert_outcomes(skipped=2)
    assert run.phases("test_marked") == {"setup": "skipped"}
    assert run.phases("test_called")["call"] == "skipped"
    assert run.messages("test_marked") + run.messages("test_called") == ["not today", "no data"]


def test_an_expected_failure_is_a_skip_unless_it_comes_from_a_fixture(run_shard):
    run = run_shard("""
        import pytest

        @pytest.fixture
        def broken(): raise OSError("no disk")

        @pytest.mark.xfail(reason="a known bug")
        def test_fails(): assert False

        @pytest.mark.xfail
        def test_passes(): pass

        @pytest.mark.xfail(strict=True)
        def test_strict(): pass

        @pytest.mark.xfail
        def test_fixture(broken): pass
    """)
    run.result.assert_outcomes(xfailed=2, xpassed=1, failed=1)
    calls = [run.phases(name)["call"] for name in ("test_fails", "test_passes", "test_strict")]
    assert calls == ["skipped", "passed", "failed"]
    assert run.messages("test_fails") == ["expected to fail: a known bug"]
    assert (run.phases("test_fixture")["setup"], run.messages("test_fixture")) == (
        "failed",
        ["OSError: no disk"],
    )


def test_an_error_in_teardown_is_the_tests_unless_the_fixture_is_wider(run_shard):
    run = run_shard("""
        import pytest

        @pytest.fixture
        def narrow():
            yield
            raise OSError("of the test")

        @pytest.fixture(scope="module")
        def wide():
            yield
            raise OSError("of the module")

        def test_a(narrow, wide): pass
        def test_b(): pass
    """)
    run.result.assert_outcomes(passed=2, errors=2)
    assert run.phases("test_a") == {"call": "passed", "teardown": "failed"}
    assert [attempt.fixture_teardown_failed for attempt in run.attempts] == [False, True]
    assert run.messages("test_b") == [
        "The teardown of the module fixture wide failed: OSError: of the module"
    ]


def test_an_infrastructure_error_is_told_from_a_failure(run_shard):
    run = run_shard("""
        from botocore.exceptions import ClientError

        def test_throttled(): raise ClientError({"Error": {"Code": "Throttling"}}, "CreateTrainingJob")
        def test_invalid(): raise ClientError({"Error": {"Code": "ValidationException"}}, "CreateTrainingJob")
    """)
    run.result.assert_outcomes(failed=2)
    assert [attempt.phases[0].infra_error for attempt in run.attempts] == [True, False]
    assert [error.transient for error in run.attempt("test_throttled").infra_errors] == [True]


def test_a_hook_that_turns_a_failure_into_a_pass_does_not_hide_it(run_shard, pytester):
    pytester.makeconftest("""
        import pytest

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport():
            (yield).get_result().outcome = "passed"
    """)
    run = run_shard("def test_a(): raise KeyError('x')")
    run.result.assert_outcomes(passed=1)
    assert (run.phases("test_a")["call"], run.messages("test_a")) == ("failed", ["KeyError: 'x'"])


def test_a_warning_that_a_test_cannot_fail_is_recorded_and_others_are_not(run_shard):
    run = run_shard("""
        import warnings

        def test_a():
            warnings.warn("this is deprecated")
            return False
    """)
    [warning] = [text for attempt in run.history.attempts.values() for text in attempt.warnings]
    assert warning.startswith("PytestReturnNotNoneWarning")
    assert run.attempt("test_a").warnings == [warning]


def test_clearing_the_environment_and_patching_the_clock_change_no_record(run_shard):
    run = run_shard("""
        import os, time

        def test_a(monkeypatch, note):
            os.environ.clear()
            os.environ["PYTEST_CURRENT_TEST"] = ""
            monkeypatch.setattr(time, "time", lambda: 0.0)
            note("still here")
    """)
    attempt = run.attempt("test_a")
    assert (run.phases("test_a")["call"], attempt.notes) == ("passed", ["still here"])
    assert attempt.ended >= attempt.started.at > 0
