"""Which worker gets which batch, and when."""

from types import SimpleNamespace

from pytest_relgate._hooks.compat import END_OF_BATCH
from pytest_relgate._hooks.scheduling import BatchScheduler
from pytest_relgate._protocol.events import CollectionFinished
from pytest_relgate._protocol.shard_config import ShardConfig, WorkerSpec

TESTS = ["short", "first of two", "long", "second of two"]
BATCHES = [[0], [1, 3], [2]]
DURATIONS = {"short": 1, "first of two": 1, "second of two": 2, "long": 9}


class Node:
    shutting_down = False

    def __init__(self, region):
        self.spec, self.sent = WorkerSpec(region), []

    def send_runtest_some(self, indices):
        self.sent.append(["end" if index == END_OF_BATCH else TESTS[index] for index in indices])

    def shutdown(self):
        self.shutting_down = True


def start(*regions, workers=8):
    specs = [WorkerSpec(region) for region in regions]
    config = ShardConfig(
        "run", "s", "s", "local", "", {}, worker_specs=specs, durations=DURATIONS, workers=workers
    )
    collection = CollectionFinished("", "", TESTS, BATCHES)
    scheduler = BatchScheduler(config, lambda node: node.spec, lambda _: collection)
    return scheduler, [join(scheduler, region) for region in regions]


def join(scheduler, region):
    node = Node(region)
    scheduler.add_node(node)
    scheduler.add_node_collection(node, TESTS, None)
    scheduler.schedule()
    return node


def complete(scheduler, node):
    for test in node.sent[-1]:
        if test != "end":
            scheduler.mark_test_complete(node, TESTS.index(test))


def finish(scheduler, node):
    node.workeroutput = {}
    scheduler.remove_node(node)


def test_a_worker_that_is_alone_in_its_region_gets_pytests_own_order():
    _, nodes = start("west", "east")
    assert [(node.sent, node.shutting_down) for node in nodes] == [([TESTS], True)] * 2


def test_the_longest_batch_starts_first_and_none_waits_behind_a_running_one():
    scheduler, (busy, free) = start("west", "west")
    while not free.shutting_down:
        complete(scheduler, free)
    assert busy.sent == [["long", "end"]]
    assert free.sent == [["first of two", "second of two", "end"], ["short"]]
    complete(scheduler, free)
    assert not scheduler.tests_finished
    complete(scheduler, busy)
    assert scheduler.tests_finished


def test_with_one_worker_a_region_waits_until_the_one_before_has_ended_its_session():
    scheduler, (west, east) = start("west", "east", workers=1)
    complete(scheduler, west)
    assert east.sent == []
    finish(scheduler, west)
    assert east.sent == [TESTS]


def test_after_a_crash_the_replacement_gets_the_rest_of_the_tests():
    scheduler, (west, east) = start("west", "east", workers=1)
    scheduler.mark_test_complete(west, 0)
    scheduler.remove_node(west)
    assert (join(scheduler, "west").sent, east.sent) == ([TESTS[2:]], [])


def test_a_session_that_ends_early_does_not_hold_up_the_next_region():
    scheduler, (west, east) = start("west", "east", workers=1)
    finish(scheduler, west)
    complete(scheduler, east)
    assert scheduler.tests_finished


def hand_out(tests, durations, passed=lambda test: True):
    """Return what one of two workers gets at a time, if each test is quick."""
    specs = [WorkerSpec("west")] * 2
    config = ShardConfig("run", "s", "s", "local", "", {}, worker_specs=specs, durations=durations, workers=2)
    collection = CollectionFinished("", "", tests, [[index] for index in range(len(tests))])
    scheduler, node = BatchScheduler(config, lambda node: node.spec, lambda _: collection), Node("west")
    node.send_runtest_some = lambda indices: node.sent.append([at for at in indices if at != END_OF_BATCH])
    scheduler.add_node(node)
    scheduler.add_node_collection(node)
    scheduler.schedule()
    while not node.shutting_down:
        for index in node.sent[-1]:
            test = tests[index]
            scheduler.observe(SimpleNamespace(nodeid=test, when="call", passed=passed(test), duration=0.001))
            scheduler.mark_test_complete(node, index)
    assert sorted(index for batch in node.sent for index in batch) == list(range(len(tests)))
    return node.sent


def test_tests_that_were_quick_in_an_earlier_run_are_handed_out_together():
    durations = {f"quick {number}": 0.09 for number in range(100)} | {"slow": 0.4}
    assert hand_out([*durations, "new"], durations)[:4] == [[101], [100], [0, 1, 2], [3, 4, 5]]


def test_new_tests_are_handed_out_together_only_after_many_quick_passes_in_their_file():
    tests = [f"{file}::{number}" for file in ("passes", "skips") for number in range(200)]
    sent = hand_out(tests, {}, passed=lambda test: test.startswith("passes"))
    assert sorted(index for batch in sent if len(batch) > 1 for index in batch) == list(range(30, 200))
