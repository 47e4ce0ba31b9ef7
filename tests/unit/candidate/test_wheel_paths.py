"""Which wheel each env gets from gate.toml and the command line."""

import pytest

from relgate import config
from relgate.candidate import own_packages, wheel_paths
from relgate.errors import GateError

GATE = """
envs.py39 = {python = "3.9"}
envs.py312 = {python = "3.12"}
suites.demo = {envs = ["py39", "py312"], regions = "none"}
[candidate]
"""
TOOL, BOTH = "tool-1.1-py3-none-any.whl", ["py39", "py312"]
KIT = "kit-2-py3-none-any.whl"


@pytest.fixture
def find(tmp_path):
    def write_and_find(settings, *names, given=()):
        root = tmp_path / "a [project]"  # Only the patterns have wildcards.
        (root / "dist").mkdir(parents=True)
        (root / ".git").touch()
        (root / "gate.toml").write_text(GATE + settings)
        for name in names:
            (root / "dist" / name).touch()
        found = wheel_paths.find(config.load(root), BOTH, sdk="", runtime=given)
        return {(wheel.path.name, *wheel.extras): envs for wheel, envs in found.items()}

    return write_and_find


def test_every_env_gets_the_wheel_and_other_files_do_not_count(find):
    assert find('wheels = ["dist/*"]', TOOL, "tool-1.1.tar.gz") == {(TOOL,): BOTH}


def test_the_wheel_may_be_for_some_envs(find):
    assert find('wheels = ["dist/*.whl"]\nenvs = ["py312"]', TOOL) == {(TOOL,): ["py312"]}


def test_each_env_gets_the_build_that_pip_would_choose(find):
    compiled = "tool-1.1-cp312-cp312-linux_x86_64.whl"
    found = find('wheels = ["dist/*.whl"]', TOOL, compiled, "tool-1.1-cp312-cp312-win_amd64.whl")
    assert found == {(TOOL,): ["py39"], (compiled,): ["py312"]}


def test_several_packages_keep_the_order_of_their_patterns(find):
    found = find('wheels = ["dist/tool-*.whl", "dist/base-*.whl"]', TOOL, "base-2-py3-none-any.whl")
    assert list(found) == [(TOOL,), ("base-2-py3-none-any.whl",)]


def test_the_command_line_replaces_one_envs_wheel_and_keeps_its_extras(find):
    other = "tool-1.2-py3-none-any.whl"
    found = find('wheels = ["dist/*.whl[GPU, plots]"]', TOOL, given=[("py39", other)])
    assert found == {(other, "gpu", "plots"): ["py39"], (TOOL, "gpu", "plots"): ["py312"]}


def test_nothing_has_to_match_if_the_command_line_gives_every_env_the_wheel(find):
    assert find('wheels = ["dist/tool-*.whl"]', given=[(env, TOOL) for env in BOTH]) == {(TOOL,): BOTH}


@pytest.mark.parametrize(
    ("names", "given", "message"),
    [
        ([], [], "no wheel matches"),
        ([], [("py39", TOOL)], "no wheel matches"),
        ([], [(env, "base-2-py3-none-any.whl") for env in BOTH], "no wheel matches"),
        ([TOOL, "tool-1.0-py3-none-any.whl"], [], "several versions of tool"),
        ([TOOL, "tool-1.0-cp312-cp312-win_amd64.whl"], [], "several versions of tool"),
        ([TOOL, "tool-1.1-2-py3-none-any.whl"], [], "several builds of tool"),
        (["tool-new.whl"], [], "is not named like a wheel"),
    ],
)
def test_a_pattern_must_lead_to_exactly_one_wheel(find, names, given, message):
    with pytest.raises(GateError, match=message):
        find('wheels = ["dist/tool-*.whl"]', *names, given=given)


def test_a_pattern_for_any_package_is_not_met_by_a_wheel_that_the_repository_does_not_build(find, tmp_path):
    (tmp_path / "a [project]").mkdir()
    (tmp_path / "a [project]" / "pyproject.toml").write_text('[project]\nname = "Tool"')
    with pytest.raises(GateError, match="no wheel matches"):
        find('wheels = ["dist/*.whl"]', given=[(env, KIT) for env in BOTH])


def test_the_wheel_of_another_package_does_not_get_the_patterns_extras(find):
    found = find('wheels = ["dist/*.whl[plots]"]', TOOL, given=[("py39", KIT)])
    assert found == {(TOOL, "plots"): BOTH, (KIT,): ["py39"]}


@pytest.mark.parametrize(
    ("file", "text", "names"),
    [
        ("pyproject.toml", '[project]\nname = "My_Tool"', {"my-tool"}),
        ("pyproject.toml", '[tool.poetry]\nname = "tool"', {"tool"}),
        ("pyproject.toml", 'project = "x"\ntool.poetry = 1', set()),
        ("pyproject.toml", "[project", set()),
        ("setup.cfg", "[metadata]\nname = tool", {"tool"}),
        ("setup.py", "setup(name='tool')", {"tool"}),
    ],
)
def test_the_packages_that_a_repository_builds(tmp_path, file, text, names):
    (tmp_path / ".git").touch()
    (tmp_path / file).write_text(text)
    assert own_packages.find(tmp_path) == names
