"""The plugin under xdist, as in a real run: a worker for each region, and what becomes of the exit status."""


def test_each_region_has_a_process_that_knows_it_from_the_first_import(run_shard):
    source = """
        import os
        AT_IMPORT = os.environ["AWS_DEFAULT_REGION"]

        def test_a(region, note):
            note(f"{region} {AT_IMPORT}")
    """
    run = run_shard(source, regions=["us-west-2", "us-east-1"], xdist=True)
    run.result.assert_outcomes(passed=2)
    notes = {attempt.started.region: attempt.notes for attempt in run.attempts}
    assert notes == {"us-west-2": ["us-west-2 us-west-2"], "us-east-1": ["us-east-1 us-east-1"]}
    assert len({attempt.started.pid for attempt in run.attempts}) == 2


def test_failures_that_the_journal_has_are_taken_off_the_exit_status(run_shard, pytester):
    pytester.makepyfile(test_broken="raise ImportError")
    run = run_shard("def test_a(): assert False", xdist=True)
    run.result.assert_outcomes(failed=1, errors=1)
    assert (run.history.finished.exit_status, run.history.session_failure) == (0, "")


def test_a_hook_that_fails_the_session_is_not_hidden_by_a_failed_test(run_shard, pytester):
    pytester.makeconftest("""
        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput"):
                session.exitstatus = 1
    """)
    history = run_shard("def test_a(): assert False", xdist=True).history
    assert (history.finished.exit_status, history.session_failure) == (1, "pytest ended with status 1")


def test_stopping_at_the_first_failure_is_recorded_as_the_reason_for_the_rest(run_shard):
    run = run_shard("def test_a(): assert False\ndef test_b(): pass", "-x", xdist=True)
    assert (run.names, run.history.session_failure) == (["test_a"], "")
    assert run.history.cut_short == "pytest stopped early: stopping after 1 failures"


def test_a_crash_fails_its_test_and_a_new_worker_runs_the_rest(run_shard):
    run = run_shard("import os\ndef test_a(): os._exit(0)\ndef test_b(): pass", xdist=True)
    assert run.phases("test_a") == {"crash": "failed"}
    assert run.phases("test_b")["call"] == "passed"


def test_the_controller_gets_every_event_of_a_pass_in_order_and_with_its_values(run_shard, pytester):
    pytester.makeconftest("""
        import os

        def show(*words):
            if "PYTEST_XDIST_WORKER" not in os.environ:
                print("\\nseen", *words)

        def pytest_runtest_logstart(): show("start")
        def pytest_runtest_logreport(report): show(report.when, *dict(report.user_properties).values())
        def pytest_runtest_logfinish(): show("finish")
    """)
    source = """
        import ctypes
        class Number(ctypes.c_double):
            def __eq__(self, other): raise TypeError
            def __repr__(self): return "Number"
        def test_plain(): pass
        def test_a(record_property): record_property("loss", 0.5)
        def test_b(record_property): record_property("loss", Number(0.5))
    """
    seen = [line[5:] for line in run_shard(source, xdist=True).result.outlines if line.startswith("seen ")]
    assert seen == [
        *("start", "setup", "call", "teardown", "finish"),
        *("start", "setup", "call 0.5", "teardown 0.5", "finish"),
        *("start", "setup", "call Number", "teardown Number", "finish"),
    ]
