"""Times a suite of one empty test in an installed env, against a bare noxfile that runs it with xdist."""

from measuring import NOX, gate, measure, medians, venv_of

from relgate.config import VenvRole

BARE = """
import nox

@nox.session(python="{python}", venv_backend="uv", reuse_venv=True)
def bench(session):
    session.run("pytest", "-n", "1", "suites/bench")
"""


def main() -> None:
    with gate("def test_empty(): pass") as root:
        sdk = venv_of(root, VenvRole.SDK)
        (root / "bare.py").write_text(BARE.format(python=sdk.interpreter.path))
        (root / ".nox").mkdir(exist_ok=True)
        (root / ".nox" / "bench").symlink_to(sdk.folder)
        times = medians(
            9,
            relgate=lambda: measure([*NOX, "-s", "bench"], root).seconds,
            bare=lambda: measure([*NOX, "-f", "bare.py", "-s", "bench"], root).seconds,
        )
    print(
        f"relgate {times['relgate']:.2f} s, bare {times['bare']:.2f} s, "
        f"ratio {times['relgate'] / times['bare']:.2f}"
    )


if __name__ == "__main__":
    main()
