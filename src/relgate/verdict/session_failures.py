"""Launches in which pytest failed for a reason that is not a test's result.

A coverage threshold or a hook can fail a session in which every test passed. If the launch ran the whole
suite, that is final. If it ran only a part, as a retry does, or was interrupted, or hit an infrastructure
error, then that may be to blame, and a later launch of the whole suite settles it.
"""

from collections.abc import Sequence

from relgate.verdict.model import Launch


def unsettled(launches: Sequence[Launch], *, failover: bool) -> list[Launch]:
    """Return the launches whose failure still stands, of one suite's launches in one env, oldest first."""
    remaining = []
    for position, launch in enumerate(launches):
        if not launch.session_failure:
            continue
        whole = [later for later in launches[position + 1 :] if later.whole_suite and _is_conclusive(later)]
        covered = {region for later in whole for region in later.regions}
        settled = bool(whole) if failover else covered.issuperset(launch.regions)
        if launch.failure_is_final or not settled:
            remaining.append(launch)
    return remaining


def need_whole_suite(launches: Sequence[Launch], *, failover: bool) -> bool:
    """Return whether running the whole suite could still settle every failure."""
    remaining = unsettled(launches, failover=failover)
    return bool(remaining) and not any(launch.failure_is_final for launch in remaining)


def whole_suite_was_checked(launches: Sequence[Launch]) -> bool:
    """Return whether some launch has shown what the checks of the whole suite say."""
    return any(launch.whole_suite and _is_conclusive(launch) for launch in launches)


def _is_conclusive(launch: Launch) -> bool:
    return launch.failure_is_final or not launch.session_failure
