from pytest_relgate._hooks.scheduler import LongestFirst
from pytest_relgate._hooks.tickets import PAUSE

COLLECTION = [*(f"{test}@{region}" for test in ("short", "long", "middle") for region in "ab"), PAUSE]
DURATIONS = {"short": 1, "middle": 2, "long": 3}


class Worker:
    shutting_down = False

    def __init__(self):
        self.sent = []

    def send_runtest_some(self, indices):
        assert COLLECTION[indices[1]] == PAUSE
        self.sent.append(COLLECTION[indices[0]])

    def shutdown(self):
        self.shutting_down = True


def start(count, durations, *, spread):
    scheduler, workers = LongestFirst(durations, spread=spread), [Worker() for _ in range(count)]
    for worker in workers:
        scheduler.add_node(worker)
        scheduler.add_node_collection(worker, COLLECTION)
    scheduler.schedule()
    return scheduler, workers


def test_the_longest_start_first_and_none_waits_behind_a_running_test():
    scheduler, (busy, free) = start(2, DURATIONS, spread=False)
    while not free.shutting_down:
        scheduler.mark_test_complete(free, COLLECTION.index(free.sent[-1]))
    assert busy.sent == ["long@a"]
    assert free.sent == ["long@b", "middle@a", "middle@b", "short@a", "short@b"]
    assert not scheduler.tests_finished


def test_under_quotas_the_workers_spread_over_the_regions():
    for spread, expected in ((False, ["short@a", "long@a"]), (True, ["short@a", "short@b"])):
        assert [worker.sent[0] for worker in start(2, {}, spread=spread)[1]] == expected
