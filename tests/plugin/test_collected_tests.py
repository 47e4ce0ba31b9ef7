"""What the journal says about collection, and which of the collected tests run."""

import platform

import pytest

THREE_TESTS = """
    def test_a(): pass
    def test_b(): pass
    def test_c(): pass
"""


def test_markers_and_fixtures_become_labels_and_needs(run_shard):
    source = """
        import pytest

        @pytest.mark.release
        @pytest.mark.model("resnet 50")
        @pytest.mark.multinode(2)
        @pytest.mark.needs_gpu
        @pytest.mark.envs("py38", "py39")
        @pytest.mark.needs_feature("spot")
        @pytest.mark.parametrize("size", [1])
        def test_a(size, instance_type, feature_smdebug_present): pass
    """
    entry = run_shard(source, "--collect-only").history.collected["test_demo.py::test_a[1]"]
    assert entry.labels == ["model=resnet_50", "multinode=2", "release"]
    assert entry.needs == ["envs=py38|py39", "feature=spot", "gpu", "image=smdebug", "type=instance_type"]


def test_a_test_that_does_not_apply_is_collected_and_neither_runs_nor_skips(run_shard):
    run = run_shard("""
        import pytest

        @pytest.mark.regions("us-west-2")
        def test_here(): pass

        @pytest.mark.regions("us-east-1")
        def test_elsewhere(): pass

        @pytest.mark.needs_gpu
        def test_gpu(): pass
    """)
    run.result.assert_outcomes(passed=1, deselected=2)
    assert (run.names, len(run.history.collected)) == (["test_here"], 3)


def test_what_the_gates_keyword_left_out_is_told_from_what_the_suite_deselected(run_shard):
    run = run_shard(THREE_TESTS, "--deselect=test_demo.py::test_b", keyword="not test_c")
    by_command_line = {test: event.by_command_line for test, event in run.history.deselected.items()}
    assert by_command_line == {"test_demo.py::test_b": False, "test_demo.py::test_c": True}
    assert run.names == ["test_a"]


def test_a_test_that_is_done_does_not_run_and_one_that_the_driver_does_not_know_does(run_shard):
    run = run_shard(THREE_TESTS, planned={"test_demo.py::test_a": [], "test_demo.py::test_b": ["us-west-2"]})
    assert run.names == ["test_b", "test_c"]


def test_a_retry_in_a_class_runs_the_tests_before_it_too(run_shard):
    planned = {f"test_demo.py::TestSteps::test_{letter}": [] for letter in "abc"}
    planned["test_demo.py::TestSteps::test_b"] = ["us-west-2"]
    source = """
        class TestSteps:
            def test_a(self): pass
            def test_b(self): pass
            def test_c(self): pass
    """
    assert run_shard(source, planned=planned).names == ["test_a", "test_b"]


def test_a_module_that_gives_an_error_or_a_skip_is_recorded_and_the_others_run(run_shard, pytester):
    pytester.makepyfile(
        test_broken="raise ImportError('no torch')",
        test_skipped="import pytest; pytest.skip('no data', allow_module_level=True)",
    )
    run = run_shard("def test_a(): pass")
    problems = {
        node: (problem.skipped, problem.message) for node, problem in run.history.collection_problems.items()
    }
    assert problems == {
        "test_broken.py": (False, "ImportError: no torch"),
        "test_skipped.py": (True, "no data"),
    }
    assert run.names == ["test_a"]


def test_the_python_and_packages_that_pytest_had_are_recorded(run_shard):
    environment = run_shard("").history.environment
    assert (environment.python, environment.packages["pytest"]) == (
        platform.python_version(),
        pytest.__version__,
    )


def test_the_time_limit_marker_overrides_the_suites_limit(run_shard):
    source = """
        import pytest

        @pytest.mark.time_limit(5)
        def test_a(): pass

        def test_b(): pass
    """
    assert [attempt.started.time_limit for attempt in run_shard(source, time_limit=60).attempts] == [5, 60]


def test_the_backends_and_retries_markers_are_recorded(run_shard):
    source = """
        import pytest

        pytestmark = pytest.mark.retries(5)

        @pytest.mark.backends("aws")
        @pytest.mark.retries(2)
        def test_a(): pass
    """
    run = run_shard(source)
    entry = run.history.collected["test_demo.py::test_a"]
    assert (entry.retries, entry.needs, run.names) == (2, ["backends=aws"], [])


@pytest.mark.parametrize("marker", ["backends('AWS')", "backends()", "retries(-1)", "retries('twice')"])
def test_with_other_arguments_those_markers_are_the_suites_own_labels(run_shard, marker):
    run = run_shard(f"import pytest\n@pytest.mark.{marker}\ndef test_a(): pass")
    entry = run.history.collected["test_demo.py::test_a"]
    assert (run.names, entry.needs, entry.retries) == (["test_a"], [], None)
    assert entry.is_selected(marker.partition("(")[0])


def test_a_test_needs_the_instance_type_that_it_really_gets(run_shard):
    source = """
        import pytest

        @pytest.mark.parametrize("instance_type", ["ml.m5.large", "local"])
        def test_parameter(instance_type): pass

        class TestOwnFixture:
            @pytest.fixture
            def instance_type(self): return "ml.m5.large"
            def test_it(self, instance_type): pass
    """
    collected = run_shard(source, "--collect-only").history.collected
    assert [entry.needs for entry in collected.values()] == [["type=ml.m5.large"], [], []]
