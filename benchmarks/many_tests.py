"""Measures the CPU time of 3,000 and 30,000 trivial tests, against `pytest -n 2 --junitxml`."""

from measuring import RELGATE, gate, measure, medians, venv_of

from relgate.config import VenvRole

TESTS = """
import pytest

@pytest.mark.parametrize("number", range({}))
def test_trivial(number):
    pass
"""


def cpu_seconds(count: int, rounds: int) -> dict[str, float]:
    with gate(TESTS.format(count)) as root:
        pytest = venv_of(root, VenvRole.SDK).python, "-m", "pytest", "-n", "2", "--junitxml=plain.xml"
        (root / "conftest.py").unlink()  # It loads the plugin, which plain pytest does not have.
        return medians(
            rounds,
            relgate=lambda: measure([*RELGATE, "run", "--workers", "2"], root).cpu,
            pytest=lambda: measure([*pytest, "suites/bench"], root).cpu,
        )


def main() -> None:
    few, many = cpu_seconds(3000, 5), cpu_seconds(30_000, 1)
    for count, cpu in (("3,000", few), ("30,000", many)):
        ratio = cpu["relgate"] / cpu["pytest"]
        print(
            f"{count} tests: relgate {cpu['relgate']:.1f} s, pytest {cpu['pytest']:.1f} s, ratio {ratio:.2f}"
        )
    print(*(f"30,000 cost {name} {many[name] / few[name]:.1f} times what 3,000 do." for name in few))


if __name__ == "__main__":
    main()
