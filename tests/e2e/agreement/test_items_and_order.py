"""The gate runs pytest's own items, in pytest's order and within pytest's fixture scopes."""

import os
import subprocess

import pytest
from projects import expect_outcome

from harness import MODULE

ITEMS = """
import pytest
import events

def stacked(test):
    test = pytest.mark.parametrize("left", ["a", "a-b"])(test)
    return pytest.mark.parametrize("right", ["b-c", "c"])(test)

@stacked
def test_first_fails(left, right): assert (left, right) != ("a", "b-c"), "the first twin"

@stacked
def test_second_fails(left, right): assert (left, right) != ("a-b", "c"), "the second twin"

@stacked
def test_both_pass(left, right): events.log(left, right)

@pytest.fixture(scope="session")
def datasets(request):
    return {mark.args[0] for item in request.session.items for mark in item.iter_markers("dataset")}

@pytest.mark.dataset("digits")
def test_reads_the_markers_of_all_items(datasets): assert datasets == {"digits", "reviews"}

@pytest.mark.dataset("reviews")
def test_sees_only_pytests_items(request):
    assert {type(item) for item in request.session.items} == {pytest.Function}
    assert any(item is request.node for item in request.session.items)
    assert len(request.session.items) == 14
"""


@pytest.fixture(scope="module", params=[1, 2], ids=["one worker", "two workers"])
def items(new_project, request):
    project = new_project().build(ITEMS, {"pytest.ini": "[pytest]\nmarkers = dataset"})
    return project, project.relgate("run", "--workers", request.param)


@pytest.mark.xdist_group("items")
class TestItems:
    @pytest.mark.parametrize(
        ("test", "outcome", "cause"),
        [
            ("test_first_fails[a-b-c]", "failed", "the first twin"),
            ("test_first_fails[a-b-c] #2", "passed", ""),
            ("test_second_fails[a-b-c]", "passed", ""),
            ("test_second_fails[a-b-c] #2", "failed", "the second twin"),
        ],
    )
    def test_two_tests_of_one_node_id_each_have_their_outcome(self, items, test, outcome, cause):
        assert expect_outcome(items[1].expect("NO-GO"), test, outcome, cause)["test"] == f"{MODULE}::{test}"

    def test_two_tests_of_one_node_id_each_run_once(self, items):
        assert sorted(items[0].events()) == ["a b-c", "a c", "a-b b-c", "a-b c"]

    @pytest.mark.parametrize("test", ["test_reads_the_markers_of_all_items", "test_sees_only_pytests_items"])
    def test_the_session_holds_pytests_own_items(self, items, test):
        expect_outcome(items[1], test, "passed")


def test_a_second_test_of_one_node_id_is_required_and_retried_by_itself(project):
    tests = """
        import os, pytest, events
        @pytest.mark.parametrize("right", ["b-c"] if "FEWER" in os.environ else ["b-c", "c"])
        @pytest.mark.parametrize("left", ["a", "a-b"])
        def test_twin(left, right):
            assert (left, right) != ("a-b", "c") or not events.first_time("twin")
        """
    project.build(tests, {"pytest.ini": "[pytest]\naddopts = --dist loadgroup"}, suite="retries = 1")
    run = project.relgate("run", "--workers", 2).expect("GO")
    expect_outcome(run, "test_twin[a-b-c]", "passed")
    expect_outcome(run, "test_twin[a-b-c] #2", "flaky")
    project.variables["FEWER"] = "1"
    expect_outcome(project.relgate("run").expect("INCOMPLETE"), "test_twin[a-b-c] #2", "missing")


def test_an_id_that_looks_like_the_inventorys_own_syntax_is_kept(project):
    ids = ["a | needs: gpu", "a  | labels: x", "a | needs: x | labels: y", "a@b", "a #2", "] # [", "a::b"]
    project.build(f"import pytest\n@pytest.mark.parametrize('text', {ids})\ndef test_odd(text): pass")
    results = project.relgate("run").expect("GO").verdict["results"]
    assert {result["test"]: result["outcome"] for result in results} == {
        f"{MODULE}::test_odd[{text}]": "passed" for text in ids
    }
    assert not any(result["detail"].get("unplanned") for result in results)


LOGGING_FIXTURES = """
import pytest
import events

def logging_fixture(name, **settings):
    @pytest.fixture(name=name, **settings)
    def fixture(request):
        events.log("set up", name, getattr(request, "param", ""))
        yield
        events.log("tear down", name, getattr(request, "param", ""))
    return fixture

account = logging_fixture("account", scope="session")
framework = logging_fixture("framework", scope="session", params=["torch", "keras"])
data = logging_fixture("data", scope="module")
model = logging_fixture("model", scope="module")
client = logging_fixture("client", scope="class")
folder = logging_fixture("folder")

@pytest.fixture(autouse=True)
def log_the_test(request):
    events.log("run", request.node.nodeid)

@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.name != "test_moved_to_the_front")
"""
# Later tests are slower, so that "longest first" would turn each order around.
ORDERED = {
    "conftest.py": LOGGING_FIXTURES,
    "pytest.ini": "[pytest]\npythonpath = suites/demo",
    "suites/demo/test_more.py": """
        import time, pytest
        def test_data(data, model): time.sleep(0.05)
        @pytest.mark.xdist_group("apart")
        def test_model(data, model, account): time.sleep(0.3)
        def test_framework(framework): pass
        def test_moved_to_the_front(folder): pass
        """,
}
IN_ORDER = """
import time, pytest
@pytest.mark.xdist_group("apart")
def test_quick(data, model): pass
def test_alone(): time.sleep(0.1)
class TestSteps:
    state = []
    def test_create(self, client): self.state.append("created")
    def test_use(self, client, data, folder):
        time.sleep(0.2)
        assert self.state == ["created"]
def test_slow(data, model): time.sleep(0.4)
def test_framework(framework, account): pass
"""


def test_one_worker_keeps_the_order_of_plain_pytest_also_once_durations_are_known(project, light_sdk):
    project.build(IN_ORDER, ORDERED)
    subprocess.run(
        [light_sdk, "-B", "-m", "pytest", "-p", "no:cacheprovider", "suites/demo"],
        cwd=project.root,
        env={"PATH": os.environ["PATH"], **project.variables},
        check=True,
    )
    plain = project.take_events()
    for _ in range(2):
        project.relgate("run", "--workers", 1).expect("GO")
        assert project.take_events() == plain


# Each step is slower than the one before it, and passes only if all earlier steps ran in its process.
STEPS = """
import time
DONE = {}

def step(name, number):
    time.sleep(0.05 * number)
    assert DONE.setdefault(name, []) == list(range(number))
    DONE[name].append(number)
"""
TOGETHER = """
import unittest, pytest
from steps import step

class TestClass:
    @pytest.mark.parametrize("number", range(3))
    def test_class(self, number): step("class", number)

class TestCase(unittest.TestCase):
    def test_unittest_0(self): step("unittest", 0)
    def test_unittest_1(self): step("unittest", 1)
    def test_unittest_2(self): step("unittest", 2)

@pytest.mark.xdist_group("shared")
def test_group_0(): step("group", 0)
def test_between(): pass
@pytest.mark.xdist_group(name="shared")
def test_group_1(): step("group", 1)
"""
TOGETHER_FILES = {
    "pytest.ini": "[pytest]\npythonpath = suites/demo\naddopts = --dist loadgroup",
    "suites/demo/steps.py": STEPS,
    "suites/demo/test_group.py": """
        import pytest
        from steps import step
        pytestmark = pytest.mark.xdist_group("shared")
        def test_group_2(): step("group", 2)
        """,
    "suites/demo/test_module.py": """
        import pytest, events
        from steps import step
        @pytest.fixture(scope="module")
        def model(): events.log("module")
        def test_module_0(model): step("module", 0)
        def test_module_1(): step("module", 1)
        class TestInside:
            def test_module_2(self, model): step("module", 2)
        """,
    "suites/demo/package/__init__.py": "",
    "suites/demo/package/conftest.py": """
        import pytest, events
        @pytest.fixture(scope="package")
        def endpoint(): events.log("package")
        """,
    **{
        f"suites/demo/package/test_{number}.py": f"""
            from steps import step
            def test_package_{number}(endpoint): step("package", {number})
            """
        for number in range(3)
    },
}


@pytest.fixture(scope="module")
def together(new_project):
    """Run the project twice on three workers. The second run knows the durations from the first."""
    project = new_project().build(TOGETHER, TOGETHER_FILES)
    return [(project.relgate("run", "--workers", 3), project.take_events()) for _ in range(2)]


@pytest.mark.xdist_group("together")
class TestSeveralWorkers:
    @pytest.mark.parametrize("batch", ["class", "unittest", "group", "module", "package"])
    def test_tests_that_share_state_stay_together_and_in_order(self, together, batch):
        for run, _ in together:
            outcomes = [
                outcome for name, outcome in run.outcomes().items() if name.startswith(f"test_{batch}")
            ]
            assert outcomes == ["passed"] * 3, run.output

    def test_a_module_or_package_fixture_is_set_up_once(self, together):
        assert [sorted(events) for _, events in together] == [["module", "package"]] * 2

    def test_an_id_gets_no_suffix_for_its_group(self, together):
        assert not [result["test"] for result in together[0][0].verdict["results"] if "@" in result["test"]]


WHOLE_FILE = "from steps import step\n" + "".join(
    f"def test_{number}(): step(__name__, {number})\n" for number in range(4)
)


@pytest.mark.parametrize(
    ("addopts", "suite"),
    [("-n 2 --dist loadfile", ""), ("", 'pytest_args = ["--dist=loadfile"]')],
    ids=["addopts", "pytest_args"],
)
def test_dist_loadfile_keeps_each_file_on_one_worker(project, addopts, suite):
    files = {"pytest.ini": f"[pytest]\naddopts = {addopts}", "suites/demo/steps.py": STEPS}
    project.build(WHOLE_FILE, files, suite=suite).relgate("run", "--workers", 3).expect("GO")


def test_a_suite_that_turns_xdist_off_gets_one_worker_for_each_region(project):
    tests = "import os, events\n" + "".join(
        f"def test_{number}(region): events.log(region, os.getpid(), {number})\n" for number in range(4)
    )
    project.build(tests, regions="all", suite='pytest_args = ["-n", "0"]')
    project.relgate("run", "--workers", 4).expect("GO", "8 tests passed")
    by_process = {}
    for region, pid, number in map(str.split, project.events()):
        by_process.setdefault(pid, []).append(f"{region} {number}")
    assert sorted(by_process.values()) == [
        [f"{region} {number}" for number in range(4)] for region in ("us-east-1", "us-west-2")
    ]


def test_hooks_are_called_only_for_real_items_and_the_last_has_no_nextitem(project):
    hooks = """
        import pytest, events
        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_runtest_protocol(item, nextitem):
            events.log(item.module.__name__, item.name, "last" if nextitem is None else "")
            yield
        """
    tests = "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass"
    project.build(tests, {"suites/demo/conftest.py": hooks}).relgate("run", "--workers", 2).expect("GO")
    expected = ["test_demo test_a ", "test_demo test_b ", "test_demo test_c last"]
    assert sorted(project.events()) == expected


def test_items_that_a_hook_changes_when_collection_finishes_run_as_it_left_them(project):
    hook = """
        import pytest
        def pytest_collection_finish(session):
            module = session.items[0].parent
            late = pytest.Function.from_parent(module, name="test_late", callobj=lambda: 1 / 0)
            session.items[:] = [late, *reversed(session.items)]
        """
    tests = "import events\ndef test_a(): events.log('a')\ndef test_b(): events.log('b')"
    run = project.build(tests, {"conftest.py": hook}).relgate("run", "--workers", 1).expect("NO-GO")
    assert run.outcomes() == {"test_a": "passed", "test_b": "passed", "test_late": "failed"}
    assert project.events() == ["b", "a"]
