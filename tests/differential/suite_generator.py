"""Builds a pytest suite, and the gate's settings for it, from a seed.

The generator does not know how its tests will end. Only plain pytest says that.
"""

import itertools
import random
import textwrap
from dataclasses import dataclass
from pathlib import Path

FOLDER = "suites/demo"
REGIONS = ("us-west-2", "us-east-1")
FIXTURE_PARAMETERS = ("x", "y")

_SCOPES = ("function", "class", "module", "package", "session")
_PATCHES = ("environ", "empty environ", "time", "json", "open", "directory", "uuid")
_HARMLESS_ACTIONS = ("pass",) * 12 + ("print a surrogate",)
_IMPORTS = "import unittest\n\nimport pytest\n\nimport effects\n"
_SESSION_HOOKS = (
    """
    def pytest_sessionfinish(session):
        if effects.fails_session(session, {when!r}):
            session.exitstatus = {status}
    """,
    """
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(session):
        yield
        if effects.fails_session(session, {when!r}):
            session.testsfailed += 1
    """,
)


@dataclass(frozen=True, kw_only=True)
class Suite:
    files: dict[str, str]  # The text of each file, by its path in the project.
    seed: int = 0
    workers: int = 1
    regions: tuple[str, ...] = ()  # Empty for a suite that uses no region.
    retries: int = 0
    waived_share: float = 0  # The share of the failing test functions that get a waiver.
    allowed_share: float = 0  # The share of the skipping test functions whose skip is allowed.
    takes_inventory: bool = False  # If false, the inventory is written from plain pytest's collection.


@dataclass(frozen=True)
class _Fixture:
    name: str
    scope: str
    parametrized: bool  # Whether it has parameters, or depends on a fixture that has them.


def generate(seed: int, *, subtests_fixture: bool) -> Suite:
    """Build the suite of a seed. `subtests_fixture` says whether the env's pytest has that fixture."""
    rng = random.Random(seed)
    workers = rng.choice((1, 1, 1, 1, 1, 1, 2, 3))
    retries = rng.choice((0, 0, 0, 1, 1, 2))
    return Suite(
        seed=seed,
        workers=workers,
        retries=retries,
        regions=REGIONS if rng.random() < 0.15 else (),
        waived_share=rng.choice((0, 0, 0.6, 1, 1)),
        allowed_share=rng.choice((0, 0.6, 1, 1)),
        takes_inventory=rng.random() < 0.1,
        files=_Writer(rng, workers=workers, retries=retries, subtests_fixture=subtests_fixture).files(),
    )


def files_with(sources: dict[str, str], *, warnings_are_errors: bool = False) -> dict[str, str]:
    """Return a project's files, given the sources in its suite's folder."""
    settings = "[pytest]\nmarkers = xdist_group\n" + "filterwarnings = error\n" * warnings_are_errors
    sources = sources | {"effects.py": Path(__file__).with_name("effects.py").read_text()}
    return {"pytest.ini": settings} | {f"{FOLDER}/{name}": text for name, text in sources.items()}


def _indent(lines):
    return textwrap.indent("\n".join(lines), "    ").split("\n")


class _Writer:
    """Writes the sources of one suite. Methods that write a part of a file return its lines."""

    def __init__(self, rng, *, workers, retries, subtests_fixture):
        self._rng = rng
        self._workers = workers
        self._retries = retries
        self._subtests_fixture = subtests_fixture
        self._numbers = itertools.count(1)
        # Most suites get few failures and skips or none, because one plain failure makes any verdict NO-GO.
        self._problem_rate = rng.choice((0, 0.03, 0.03, 0.07, 0.07, 0.12, 0.25))
        self._patch_rate = rng.choice((0, 0.1, 0.3))
        self._group_rate = rng.choice((0, 0, 0.3))
        self._last_test = {}  # The latest test of each class, group or module that shares state.

    def files(self):
        shared, lines = self._fixtures([], ("session", "session", "module", "function"))
        sources = {"conftest.py": [_IMPORTS, *lines, *self._session_hook()]}
        for _ in range(self._rng.randint(1, 2)):
            sources[f"{self._name('test_module')}.py"] = self._module(shared)
        for _ in range(self._rng.choice((0, 0, 1, 1, 2))):
            package = self._name(self._rng.choice(("early", "units")))
            visible, lines = self._fixtures(shared, ("package", "package", "function"))
            sources[f"{package}/__init__.py"] = []
            sources[f"{package}/conftest.py"] = [_IMPORTS, *lines]
            for _ in range(self._rng.randint(1, 2)):
                sources[f"{package}/{self._name('test_module')}.py"] = self._module(visible)
        texts = {name: "\n".join(lines) + "\n" for name, lines in sources.items()}
        return files_with(texts, warnings_are_errors=self._happens(0.2))

    def _name(self, prefix):
        return f"{prefix}_{next(self._numbers)}"

    def _happens(self, probability):
        return self._rng.random() < probability

    def _problem_or_pass(self, *actions, rate=1.0):
        """Return one of the actions, as often as this suite's rate of problems says, or else "pass"."""
        return self._rng.choice(actions) if self._happens(self._problem_rate * rate) else "pass"

    def _patch(self):
        return self._rng.choice(_PATCHES) if self._happens(self._patch_rate) else "nothing"

    def _session_hook(self):
        if not self._happens(0.12):
            return []
        hook = self._rng.choice(_SESSION_HOOKS).format(
            when=self._rng.choice(("always", "once", "where tests ran")),
            status=self._rng.choice((1, 1, 3)),
        )
        return [textwrap.dedent(hook)]

    def _fixture_actions(self, scope, *, parametrized=False, skip="skip"):
        """Choose what a set-up and its teardown do.

        This leaves out the cases in which the right outcomes would depend on which worker or retry gets
        which test. One is a wider fixture whose set-up fails for just one worker. The other is a wider
        fixture whose teardown fails when the parameter changes, which keeps the next test from running.
        """
        set_up, tear_down = ["fail", "flake", "flake", skip], ["fail", "flake"]
        if scope != "function" and self._workers > 1:
            set_up = ["fail", skip]
        if scope != "function" and parametrized and self._workers > 1:
            tear_down = ["pass"]
        elif scope != "function" and parametrized and self._retries:
            tear_down = ["flake"]
        return self._problem_or_pass(*set_up, rate=0.7), self._problem_or_pass(*tear_down)

    def _fixtures(self, outer, scopes, *, in_class=False):
        """Define a fixture for some of the scopes. Return all visible fixtures, and the new source lines."""
        visible, lines = list(outer), []
        for scope in scopes:
            if self._happens(0.45):
                fixture, fixture_lines = self._fixture(scope, visible, in_class=in_class)
                visible.append(fixture)
                lines += fixture_lines
        return visible, lines

    def _fixture(self, scope, visible, *, in_class):
        name = self._name("fixture")
        wide_enough = [other for other in visible if _SCOPES.index(other.scope) >= _SCOPES.index(scope)]
        needed = [self._rng.choice(wide_enough)] if wide_enough and self._happens(0.4) else []
        has_parameters = self._happens(0.15)
        parametrized = has_parameters or any(other.parametrized for other in needed)
        options = f"scope={scope!r}"
        if has_parameters:
            options += f", params={FIXTURE_PARAMETERS}"
        if not parametrized and self._happens(0.25):  # unittest's tests cannot take parameters
            options += ", autouse=True"
        user = "request.param" if has_parameters else "''"
        if scope == "function":
            user = "effects.label(request.node)"
        set_up, tear_down = self._fixture_actions(scope, parametrized=parametrized)
        start = f"effects.set_up({name!r}, {scope!r}, {set_up!r}, {user})"
        end = f"effects.tear_down({name!r}, {scope!r}, {tear_down!r}, {user})"
        if self._happens(0.7):
            body = [start, f"with effects.patch({self._patch()!r}):", "    yield", end]
        else:
            body = [f"request.addfinalizer(lambda: {end})", start]
        arguments = ["request", *(other.name for other in needed)]
        lines = ["", f"@pytest.fixture({options})"]
        if in_class and scope == "function":
            arguments.insert(0, "self")
        lines += [f"def {name}({', '.join(arguments)}):", *_indent(body)]
        return _Fixture(name, scope, parametrized), lines

    def _xunit_pair(self, scope, start, end, *, decorator="", skip="skip", user="''"):
        """Write a set-up function and its teardown, given their signatures."""
        name = self._name("xunit")
        set_up, tear_down = self._fixture_actions(scope, skip=skip)
        return [
            *("", decorator, f"def {start}:"),
            f"    effects.set_up({name!r}, {scope!r}, {set_up!r}, {user})",
            *("", decorator, f"def {end}:"),
            f"    effects.tear_down({name!r}, {scope!r}, {tear_down!r}, {user})",
        ]

    def _module(self, outer):
        visible, lines = self._fixtures(outer, ("module", "class", "function"))
        state = ""
        if self._happens(0.2):
            state = self._name("module")
            lines += self._xunit_pair("module", "setup_module()", "teardown_module()")
        # Outside a class, pytest treats a fixture of class scope as one of function scope.
        class_fixtures = [fixture for fixture in visible if fixture.scope == "class"]
        for _ in range(self._rng.randint(1, 3)):
            kind = self._rng.choice(("function", "function", "class", "class", "unittest"))
            if kind == "unittest":
                lines += self._unittest_class(visible)
            elif kind == "class" or class_fixtures:
                lines += self._plain_class(visible)
            else:
                for _ in range(self._rng.randint(1, 2)):
                    lines += self._test(visible, state, in_class=False)
        return [_IMPORTS, *lines]

    def _group(self, rate=1.0):
        """Sometimes choose an xdist group. Return its name and its marker's line, both empty if none."""
        if not self._happens(self._group_rate * rate):
            return "", []
        group = self._rng.choice(("red", "blue"))
        return group, [f"@pytest.mark.xdist_group({group!r})"]

    def _plain_class(self, outer):
        name = self._name("TestPlain")
        visible, body = self._fixtures(outer, ("function",), in_class=True)
        if self._happens(0.2):
            body += self._xunit_pair(
                "class", "setup_class(cls)", "teardown_class(cls)", decorator="@classmethod"
            )
        for _ in range(self._rng.randint(1, 3)):
            body += self._test(visible, name, in_class=True)
        return ["", f"class {name}:", *_indent(body)]

    def _predecessor(self, test, state):
        """Record the test as the latest to use `state`. Sometimes return the previous one, to depend on."""
        earlier = self._last_test.get(state, "") if state else ""
        self._last_test[state] = test
        return earlier if self._happens(0.6) else ""

    def _test(self, visible, state, *, in_class):
        name = self._name("test")
        used = self._rng.sample(visible, min(len(visible), self._rng.choice((0, 1, 1, 2))))
        arguments = ["self"] * in_class + ["request", *(fixture.name for fixture in used)]
        group, marks = self._group(rate=0.3 if in_class else 1)
        chosen = self._problem_or_pass(
            *("fail", "fail with a surrogate", "flake", "flake", "flake", "flake", "warn", "skip", "xfail"),
            *("skip mark", "xfail mark", "xfail mark", "xfail mark"),
            rate=1.5,
        )
        after = ""
        if chosen == "skip mark":
            marks.append("@pytest.mark.skip(reason='it does not apply')")
            chosen = "fail"
        elif chosen == "xfail mark":
            options = self._rng.choice(("strict=False", "strict=False", "strict=True", "run=False"))
            marks.append(f"@pytest.mark.xfail({options}, reason='it is known to fail')")
            chosen = self._rng.choice(("fail", "fail", "pass"))
        else:
            after = self._predecessor(name, group or state)
            if chosen == "pass":
                chosen = self._rng.choice(_HARMLESS_ACTIONS)
        parameters, more_marks, action = self._parametrization(chosen)
        body = [f"effects.call(effects.label(request.node), {action}, after={after!r})"]
        if self._subtests_fixture and self._happens(0.2):
            arguments.append("subtests")
            body += self._subtests("subtests.test", "effects.label(request.node)", skip="skip")
        return [
            *("", *marks, *more_marks),
            f"def {name}({', '.join(arguments + parameters)}):",
            *_indent([f"with effects.patch({self._patch()!r}):", *_indent(body)]),
        ]

    def _parametrization(self, action):
        """Return a test's parameters, their marks, and an expression that gives one case the action."""
        kind = self._rng.choice(("none",) * 9 + ("numbers", "same names", "same node ids"))
        if kind == "none":
            return [], [], repr(action)
        if kind == "same node ids":  # two of the four cases are named a-b-c
            marks = [
                "@pytest.mark.parametrize('right', ['b-c', 'c'])",
                "@pytest.mark.parametrize('left', ['a', 'a-b'])",
            ]
            case = self._rng.choice((("a", "b-c"), ("a-b", "c")))
            return ["left", "right"], marks, f"{action!r} if (left, right) == {case} else 'pass'"
        ids = ["same", "same"] if kind == "same names" else None
        marks = [f"@pytest.mark.parametrize('number', [0, 1], ids={ids})"]
        return ["number"], marks, f"{action!r} if number == {self._rng.randrange(2)} else 'pass'"

    def _subtests(self, opener, subject, *, skip):
        actions = [self._problem_or_pass("fail", "flake", skip, rate=1.5) for _ in range(2)]
        return [
            f"for index, action in enumerate({actions}):",
            f"    with {opener}(index=index):",
            f"        effects.act(action, {subject} + str(index))",
        ]

    def _unittest_class(self, visible):
        name, skip = self._name("TestUnit"), "skip in unittest"
        _, marks = self._group()
        usable = [fixture.name for fixture in visible if not fixture.parametrized]
        if usable and self._happens(0.4):
            marks.append(f"@pytest.mark.usefixtures({self._rng.choice(usable)!r})")
        body = []
        if self._happens(0.6):
            body += self._xunit_pair(
                "class", "setUpClass(cls)", "tearDownClass(cls)", decorator="@classmethod", skip=skip
            )
        if self._happens(0.4):
            body += self._xunit_pair("function", "setUp(self)", "tearDown(self)", skip=skip, user="self.id()")
        # pytest runs these in the order of their names.
        for test in sorted(self._name("test") for _ in range(self._rng.randint(1, 3))):
            body += self._unittest_method(test, name, skip=skip)
        return ["", *marks, f"class {name}(unittest.TestCase):", *_indent(body)]

    def _unittest_method(self, name, state, *, skip):
        action = self._problem_or_pass("fail", "flake", "flake", skip, "expected failure", rate=1.5)
        marks, after = [], ""
        if action == "expected failure":
            marks, action = ["@unittest.expectedFailure"], self._rng.choice(("fail", "fail", "pass"))
        else:
            after = self._predecessor(name, state)
        body = [f"effects.call({name!r}, {action!r}, after={after!r})"]
        if not marks and self._happens(0.4):
            body += self._subtests("self.subTest", repr(name), skip=skip)
        return [
            *("", *marks, f"def {name}(self):"),
            *_indent([f"with effects.patch({self._patch()!r}):", *_indent(body)]),
        ]
