"""The gate agrees with plain pytest on generated suites. `nox -s differential` tries hundreds more."""

import pytest

from differential.comparison import compare_seed
from differential.gate_project import NEWEST, OLDEST, STARTER

# The comments say what each seed generates. After a change to the generator, choose the seeds again.
CASES = [
    (OLDEST, 3),  # all pass, with repeated node ids and warnings as errors
    (OLDEST, 21),  # a wider fixture's teardown fails, and there is a retry and a waiver
    (OLDEST, 30),  # flakes in two regions, and the gate takes the inventory
    (OLDEST, 63),  # flakes on three workers
    (STARTER, 1),  # flakes and skips, a wider fixture's teardown fails, and a hook fails the session
    (STARTER, 7),  # all pass, and a hook fails the session
    (STARTER, 22),  # waivers and an allowed skip in two regions
    (STARTER, 40),  # only a wider fixture's teardown fails, on three workers
    (NEWEST, 14),  # flakes and a waiver
    (NEWEST, 23),  # only a wider fixture's teardown fails, in two regions
    (NEWEST, 38),  # an xfail marker hides a fixture's error, on two workers
    (NEWEST, 83),  # flakes and waivers in two regions on three workers, and the gate takes the inventory
]


@pytest.mark.parametrize(("env", "seed"), CASES, ids=[f"{env.name}-{seed}" for env, seed in CASES])
def test_the_gate_agrees_with_pytest(env, seed, tmp_path):
    found = compare_seed(seed, env, tmp_path)
    assert not found, "\n".join([f"See {tmp_path}", *map(str, found)])
