"""The items that xdist hands out in place of the tests themselves.

Parametrizing by region would change node ids and miss unittest classes. A ticket leaves its test as
it is and only says where to run it.
"""

from __future__ import annotations

import pytest

PAUSE = "relgate::pause"


class _Placeholder(pytest.Item):
    def runtest(self) -> None:
        raise pytest.UsageError(f"Another plugin took over {self.nodeid}, which only relgate can run.")


class Ticket(_Placeholder):
    """One test in one region, or in the first of several that can serve it."""

    test: pytest.Item
    regions: list[str]
    time_limit: float

    @classmethod
    def to_run(cls, test: pytest.Item, regions: list[str], time_limit: float) -> Ticket:
        nodeid = f"{test.nodeid}@{regions[0] or 'here'}"
        ticket = cls.from_parent(test.session, name=nodeid, nodeid=nodeid)
        ticket.test, ticket.regions, ticket.time_limit = test, regions, time_limit
        return ticket


class Pause(_Placeholder):
    """Follows each ticket.

    An xdist worker runs an item only when it holds the next. With a pause as the next it need not
    hold a second test, which would wait there while other workers idle.
    """

    @classmethod
    def of(cls, session: pytest.Session) -> Pause:
        return cls.from_parent(session, name=PAUSE, nodeid=PAUSE)


def split(ticket_id: str) -> tuple[str, str]:
    """The test and the region of a ticket's node id."""
    test, _, region = ticket_id.rpartition("@")
    return test, region
