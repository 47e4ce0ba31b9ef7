"""The manual's commands, TOML and links are real."""

import re
import shlex
import textwrap
import tomllib

import click
import msgspec
import pytest

from harness import ROOT
from relgate import cli, config
from relgate.backends.local import faults

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GATE = config.load(ROOT).gate
OWN_SESSIONS = {"tests", "lint", "drill", "differential", "lock-tools", "SUITE"}


def blocks(language):
    pattern = re.compile(rf"^ *```{language}\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(textwrap.dedent(text), id=page.name)
        for page in PAGES
        for text in pattern.findall(page.read_text())
    ]


def commands():
    pattern = re.compile(
        r"(?:^ *(?:\$ )?|`|\$\()((?:relgate [a-z]|nox -s|\./noxw -s)[^`\n|&>)#]*)", re.MULTILINE
    )
    code = [
        text
        for page in PAGES
        for text in re.findall(r"```(?:sh|console)\n.*?```|`[^`\n]+`", page.read_text(), re.DOTALL)
    ]
    return sorted({line.strip() for text in code for line in pattern.findall(text)})


@pytest.mark.parametrize("line", commands())
def test_commands_parse(line):
    words = shlex.split(line.rstrip("\\"))
    if words[0] == "relgate":
        name, arguments = words[1], words[2:]
    elif words[2] in OWN_SESSIONS:
        assert words[2] == "SUITE" or words[2].replace("-", "_") in (ROOT / "noxfile.py").read_text()
        return
    else:
        assert words[2] in (*GATE.suites, "release", "verdict", "lock")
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
        whole = {"regions": GATE.regions, "suites": {"s": {"envs": ["py39"]}}} | example
        whole["envs"] = {name: {"python": "3.9"} for name in ("py39", *GATE.envs)} | example.get("envs", {})
        (tmp_path / "gate.toml").write_bytes(toml_of(whole))
        assert config.load(tmp_path).gate.suites


def toml_of(table):
    """TOML's inline form, which is nearly JSON."""

    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f'"{key}" = {inline(item)}' for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(inline, value)) + "]"
        return msgspec.json.encode(value).decode()

    return "\n".join(f"{key} = {inline(value)}" for key, value in table.items()).encode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_every_setting_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    for kind in (
        config.GateConfig,
        config.EnvConfig,
        config.SuiteConfig,
        config.Offer,
        config.Exclusion,
        config.AwsConfig,
        config.Budget,
    ):
        for name in kind.__struct_fields__:
            assert re.search(rf"`\[*{name}\b", manual), name
