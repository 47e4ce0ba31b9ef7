"""Compares the gate with plain pytest on many generated suites. `nox -s differential` runs this."""

import argparse
import os
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from differential.comparison import Disagreement, compare_seed
from differential.gate_project import ENVS, Env, installed_python


def main() -> int:
    options = _parse_arguments()
    for env in ENVS:
        installed_python(env)
    folder = Path(tempfile.mkdtemp(prefix="differential-"))
    seeds = range(options.first_seed, options.first_seed + options.suites)
    started, disagreeing, categories = time.monotonic(), 0, Counter()
    with ThreadPoolExecutor(options.workers) as pool:
        results = pool.map(lambda seed: _compare(seed, folder / str(seed)), seeds)
        for done, (seed, found) in enumerate(zip(seeds, results, strict=True), 1):
            if found:
                disagreeing += 1
                categories.update({disagreement.category for disagreement in found})
                heading = f"Seed {seed} on {_env_of(seed).name}, kept in {folder / str(seed)}:"
                print(heading, *found, sep="\n  ", flush=True)
            if done % 25 == 0:
                print(f"{done} of {len(seeds)} suites were compared.", flush=True)
    print(f"{disagreeing} of {len(seeds)} suites disagree, after {time.monotonic() - started:.0f} s.")
    for category, count in categories.most_common():
        print(f"  {category}: {count}")
    if not disagreeing:
        folder.rmdir()
    return 1 if disagreeing else 0


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="nox -s differential --", description=__doc__)
    parser.add_argument("--suites", type=int, default=500, help="how many suites; 500 by default")
    parser.add_argument("--first-seed", type=int, default=0, help="the first suite's seed; 0 by default")
    parser.add_argument(
        "--workers",
        type=int,
        default=_cores(),
        help="how many suites to compare at once; one for each core by default",
    )
    return parser.parse_args()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _env_of(seed: int) -> Env:
    """Choose the env from the seed alone, so that `--first-seed SEED --suites 1` repeats a comparison."""
    return ENVS[seed % len(ENVS)]


def _compare(seed: int, folder: Path) -> list[Disagreement]:
    try:
        found = compare_seed(seed, _env_of(seed), folder)
    except Exception:  # One broken comparison must not lose the results of all the others.
        found = [Disagreement("not compared", traceback.format_exc())]
    if not found:
        shutil.rmtree(folder)
    return found


if __name__ == "__main__":
    sys.exit(main())
