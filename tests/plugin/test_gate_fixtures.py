"""The plugin's fixtures, under the gate and under a plain pytest."""

from pytest_relgate._protocol.shard_config import ImageUris
from relgate.verdict import measurements


def test_fixtures_give_what_the_driver_has_set(run_shard):
    source = """
        def test_a(backend, region, sagemaker_regions, execution_role, ecr_image, gate_value):
            assert (backend, region) == ("local", "us-west-2")
            assert sagemaker_regions == ["us-west-2", "us-east-1"]
            assert (execution_role, ecr_image) == ("Trainer", "repo:1")
            assert gate_value("epochs", "3") == "3"
    """
    images = {"": {"us-west-2": ImageUris("repo:1", "repo@sha256:new")}}
    run = run_shard(
        source, regions=["us-west-2", "us-east-1"], failover=True, values={"role": "Trainer"}, images=images
    )
    run.result.assert_outcomes(passed=1)


def test_a_value_that_gate_toml_lacks_fails_the_test_with_the_remedy(run_shard):
    run = run_shard("def test_a(framework_version): pass")
    run.result.assert_outcomes(errors=1)
    assert 'gate.toml gives no "framework_version". Set it in [values]' in run.messages("test_a")[0]


def test_notes_and_properties_are_recorded_with_their_test(run_shard):
    attempt = run_shard("""
        def test_a(note, record_property, record_testsuite_property):
            note("TorchScript stood in for XLA")
            record_property("accuracy", 0.9)
            record_testsuite_property("dataset", "mnist")
    """).attempt("test_a")
    properties = {event.name: (event.value, event.of_suite) for event in attempt.properties}
    assert properties == {"accuracy": ("0.9", False), "dataset": ("mnist", True)}
    assert attempt.notes == ["TorchScript stood in for XLA"]


def test_outside_the_gate_the_markers_are_known_and_leave_out_nothing(run_pytest, pytester):
    source = """
        import os, pytest

        @pytest.mark.release
        @pytest.mark.needs_gpu
        @pytest.mark.regions("eu-west-1")
        def test_a(record_testsuite_property):
            record_testsuite_property("dataset", "mnist")
            assert "RELGATE_JOURNAL" not in os.environ
    """
    run_pytest(source, "--junitxml=plain.xml").assert_outcomes(passed=1, warnings=0)
    assert '<property name="dataset" value="mnist"' in (pytester.path / "plain.xml").read_text()


def test_outside_the_gate_its_fixtures_say_how_to_run_the_suite(run_pytest):
    result = run_pytest("def test_a(region): pass")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["This fixture needs the gate. Run the suite with: nox -s SUITE*"])


METRICS = """
    import decimal, pytest

    @pytest.fixture(scope="module")
    def untrained(record_metric):
        record_metric("accuracy", 0.1)

    @pytest.fixture(scope="module")
    def trained(untrained, record_metric):
        record_metric("accuracy", 0.9)
        yield
        record_metric("size", 2)

    def test_a(trained, record_metric):
        record_metric("loss", decimal.Decimal("0.5"))
        record_metric("gradient", float("-inf"))

    def test_b(): pass
    def test_c(trained): pass

    @pytest.mark.parametrize("arguments", [("loss", None), ("loss", [1]), ("loss", "low"), (0.5, "loss")])
    def test_refused(record_metric, arguments):
        with pytest.raises(TypeError, match="record_metric needs"):
            record_metric(*arguments)
"""


def test_a_metric_of_a_wider_fixture_counts_for_each_test_that_uses_it(run_shard):
    run = run_shard(METRICS)
    run.result.assert_outcomes(passed=7)
    assert [measurements.of_attempt(run.attempt(name)) for name in ("test_a", "test_b", "test_c")] == [
        {"accuracy": 0.9, "size": 2, "loss": 0.5, "gradient": None},
        {},
        {"accuracy": 0.9, "size": 2},
    ]


def test_outside_the_gate_a_test_that_records_metrics_still_runs(run_pytest):
    run_pytest(METRICS).assert_outcomes(passed=7)
