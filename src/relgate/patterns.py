"""Test patterns, as waivers, allowed skips and exclusions use them."""

import functools
import re


def matches(pattern: str, test: str) -> bool:
    """Return whether the pattern names the test, its folder, file or class, or its function.

    `*` and `?` are wildcards. Brackets are not, since pytest's ids are full of them.
    """
    return _compile(pattern).search(test) is not None


@functools.cache
def _compile(pattern: str) -> re.Pattern[str]:
    first, *rest = (re.escape(part).replace(r"\?", ".") for part in pattern.strip().rstrip("/").split("*"))
    # Atomic groups keep a pattern with many stars from backtracking without end.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    last = f".*{rest[-1]}" if rest else ""
    # The match starts outside the parameters, which can hold anything.
    return re.compile(rf"\A(?:[^\[]*(?:/|::))?{first}{middle}{last}(?:\Z|::|\[|/)", re.DOTALL)
