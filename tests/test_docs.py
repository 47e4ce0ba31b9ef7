"""The manual's commands, TOML, links and paths are real, and its reference leaves nothing out."""

import re
import shlex
import subprocess
import sys
import textwrap
import tomllib

import click
import pytest
from drill.copies import toml_of

from harness import ROOT
from pytest_relgate import _aws_suite_fixtures, artifacts, fixtures, jobs, markers
from pytest_relgate._protocol.resources import RESOURCES
from relgate import cli, config
from relgate.backends.local import faults
from relgate.verdict.model import Decision, Outcome, Verdict

REFERENCE = ROOT / "docs" / "reference"
ABOUT_THE_SOURCE = [ROOT / "CONTRIBUTING.md", ROOT / "docs" / "architecture.md"]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "reports" / "README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("suites/*/README.md")),
]
GATE = config.load(ROOT).gate
EXAMPLE = ROOT / "examples" / "churn"
STARTER = config.load(ROOT / "src" / "relgate" / "starter").gate
OWN_SESSIONS = {"tests", "lint", "drill", "differential", "lock-tools", "SUITE"}
SOURCE_FOLDERS = [".ci", "benchmarks", "drill", "envs", "examples", "src", "suites", "tests"]
# The manual names these files, but they are the reader's or belong to an installed package.
NOT_OURS = {
    "/opt/ml/model/server.py",
    "../my-trainer/train.py",
    "setup.py",
    "sitecustomize.py",
    "suites/starter/test_arguments.py",
    "suites/starter/test_starter.py",
    "test_arguments.py",
    "torch/optim/sgd.py",
    "your_script.py",
}


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(language):
    pattern = re.compile(rf"^ *```{language}\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(textwrap.dedent(text), id=name_of(page))
        for page in PAGES
        for text in pattern.findall(page.read_text())
    ]


def commands():
    pattern = re.compile(
        r"(?:^ *(?:\$ )?|`|\$\()((?:relgate (?:-v )?[a-z]|nox -s|\./noxw -s)[^`\n|&>)#]*)", re.MULTILINE
    )
    code = [
        text
        for page in PAGES
        for text in re.findall(r"```(?:sh|console)\n.*?```|`[^`\n]+`", page.read_text(), re.DOTALL)
    ]
    code = [text.replace("$(git rev-parse HEAD)", "1a2b3c4d") for text in code]
    return sorted({line.strip() for text in code for line in pattern.findall(text)})


@pytest.mark.parametrize("line", commands())
def test_commands_parse(line):
    words = shlex.split(line.rstrip("\\").replace("relgate -v ", "relgate "))
    if words[0] == "relgate":
        name, arguments = words[1], words[2:]
    elif words[2] in OWN_SESSIONS:
        assert words[2] == "SUITE" or words[2].replace("-", "_") in (ROOT / "noxfile.py").read_text()
        return
    else:
        assert words[2] in (*GATE.suites, *STARTER.suites, "release", "verdict", "lock")
        name, arguments = (words[2] if words[2] in ("verdict", "lock") else "run"), words[4:]
    command = cli.relgate.commands[name]
    command.make_parser(click.Context(command)).parse_args(arguments)


@pytest.mark.parametrize("text", blocks("toml"))
def test_toml_loads(text, tmp_path):
    example = tomllib.loads(text)
    (tmp_path / "example.toml").write_text(text)
    if "waivers" in example:
        assert config.load_waivers(tmp_path / "example.toml")
    elif any("says" in table for table in example.values() if isinstance(table, dict)):
        assert example.items() <= tomllib.loads((ROOT / "drill" / "defects.toml").read_text()).items()
    elif "faults" in example:
        assert faults.read([], tmp_path / "example.toml")
    else:
        suites = {name: {"envs": ["py39"]} for name in ("smoke", *GATE.suites)}
        whole = {"regions": GATE.regions, "suites": suites} | example
        whole["envs"] = {name: {"python": "3.9"} for name in ("py39", *GATE.envs)} | example.get("envs", {})
        (tmp_path / "gate.toml").write_text(toml_of(whole))
        assert config.load(tmp_path).gate.suites


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_how_to_shows_the_examples_files_as_they_are():
    text = (ROOT / "docs" / "how-to" / "gate-your-own-package.md").read_text()
    for pattern in ("gate.toml", "noxfile.py", "envs/*/*.in", "tests/*/*.py"):
        shown = {path.name: f"\n{path.read_text()}```" in text for path in EXAMPLE.glob(pattern)}
        assert shown and all(shown.values()), shown


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name_of(page) for page in ROOT.glob("docs/**/*.md") if f"({name_of(page)})" not in readme] == []


@pytest.fixture(scope="module")
def source_paths():
    """Return the path of each file and folder of the source, as in /src/relgate/ and /noxfile.py."""
    paths = [*ROOT.iterdir(), *(path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))]
    return [f"/{path.relative_to(ROOT)}{'/' if path.is_dir() else ''}" for path in paths]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_source_paths_exist(page, source_paths):
    """A page may give only the end of a path, such as run/shard.py."""
    text = page.read_text()
    named = re.findall(r"[\w./-]*\w\.(?:py|css)\b", text)
    named += re.findall(r"(?<![\w./-])(?:\.ci|benchmarks|drill|src|tests)/[\w./-]*[\w/]", text)
    if page in ABOUT_THE_SOURCE:
        named += re.findall(r"`(\w[\w/]*/)`", text)
    for name in set(named) - NOT_OURS:
        assert any(path.endswith((f"/{name}", f"/{name}/")) for path in source_paths), name


@pytest.mark.parametrize("page", ABOUT_THE_SOURCE, ids=name_of)
def test_names_in_the_source_exist(page):
    """Classes, constants and names with an underscore are checked. NOUN is a placeholder."""
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("tests/**/conftest.py"), *ROOT.glob("tests/unit/**/*.py")]
    words = {word for path in files for word in re.findall(r"\w+", path.read_text())}
    named = set(re.findall(r"`(?!NOUN)([A-Z]\w+|\w*_\w+)`", page.read_text()))
    assert named - words == set()


def test_every_fixture_can_be_imported_from_the_public_module():
    text = (REFERENCE / "fixtures-and-markers.md").read_text()
    defined = {name for name in vars(_aws_suite_fixtures) if f"`{name}`" in text}
    assert {"instance_type", "ecr_image", "use_gpu"} <= defined <= vars(fixtures).keys()


def section(page, title):
    """Return the text under a heading of a reference page, up to the next heading of any level."""
    text = (REFERENCE / page).read_text()
    found = re.search(rf"^#+ {re.escape(title)}\n(.*?)(?=^#+ [A-Za-z]|\Z)", text, re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no section {title}"
    return found[1]


def listed_in(text):
    """Return the first word of each piece of code in the first column of the text's table rows."""
    cells = re.findall(r"^\| (.*?) \|(?!.*\n\|--)", text, re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`([\w-]+)[^`]*`", cell)}


def options_of(command):
    return {flag for option in command.params if isinstance(option, click.Option) for flag in option.opts}


def test_the_reference_lists_exactly_the_commands():
    text = (REFERENCE / "command-line.md").read_text()
    assert set(re.findall(r"^## relgate (\S+)", text, re.MULTILINE)) == set(cli.relgate.commands)
    assert listed_in(section("command-line.md", "Command line")) == set(cli.relgate.commands)
    assert listed_in(section("command-line.md", "Global options")) == options_of(cli.relgate)


@pytest.mark.parametrize("name", sorted(cli.relgate.commands))
def test_the_reference_lists_exactly_the_options(name):
    text = section("command-line.md", f"relgate {name}")
    if "(#shared-options)" in text:
        text += section("command-line.md", "Shared options")
    assert listed_in(text) == options_of(cli.relgate.commands[name])


def test_the_reference_lists_exactly_the_fixtures(tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "pytest_relgate.plugin", "--fixtures"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    fixtures = set(re.findall(r"^(\w+)(?: \[.*\])? -- .*pytest_relgate/", output, re.MULTILINE))
    titles = ["Fixtures", "Fixtures for AWS's own suites"]
    assert listed_in("".join(section("fixtures-and-markers.md", title) for title in titles)) == fixtures


def test_the_reference_lists_exactly_the_markers():
    names = {signature.partition("(")[0] for signature in (*markers.LABELS, *markers.CONDITIONS)}
    assert listed_in(section("fixtures-and-markers.md", "Markers")) == names


@pytest.mark.parametrize(
    ("page", "title", "names"),
    [
        ("fixtures-and-markers.md", "Reading what a job produced", {*artifacts.__all__, *jobs.__all__}),
        ("verdict.md", "Decisions and exit codes", set(Decision)),
        ("verdict.md", "Outcomes", set(Outcome)),
        ("local-backend.md", "Faults", set(faults.FaultKind)),
        ("run-folder.md", "verdict.json", set(Verdict.__struct_fields__)),
    ],
    ids=["helpers", "decisions", "outcomes", "faults", "verdict.json"],
)
def test_the_reference_names_everything(page, title, names):
    text = section(page, title)
    assert [name for name in names if not re.search(rf"(`|\| ){name}[`( ]", text)] == []


def test_every_setting_is_documented():
    text = (REFERENCE / "configuration.md").read_text()
    for kind in (
        config.GateConfig,
        config.CandidateConfig,
        config.EnvConfig,
        config.SuiteConfig,
        config.Offer,
        config.Exclusion,
        config.MetricRule,
        config.AwsConfig,
        config.Vpc,
        config.Budget,
        config.Waiver,
    ):
        for name in kind.__struct_fields__:
            assert re.search(rf"`\[*{name}\b", text), name


def test_the_allow_setting_names_every_kind_that_needs_it():
    [row] = re.findall(r"^\| `allow` .*", (REFERENCE / "configuration.md").read_text(), re.MULTILINE)
    opt_in = {kind for kind, resource in RESOURCES.items() if resource.opt_in}
    assert set(re.findall(r"`(\w+)`", row)) - {"allow"} == opt_in
