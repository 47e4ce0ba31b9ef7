"""The plan's hash and its file, and the options that it holds."""

import json

import pytest
from msgspec.structs import replace

from relgate.errors import GateError, Undecidable
from relgate.plan import model
from relgate.plan.model import Options, Selection
from unit.builders import EAST, ON_AWS, WEST, a_plan, a_suite

PLAN = a_plan("test_a", "test_b")


@pytest.fixture
def path(tmp_path):
    model.save(PLAN, tmp_path / "plan.json")
    return tmp_path / "plan.json"


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_saved_plan_loads_as_it_was(path):
    assert model.load(path) == PLAN


def test_the_layout_of_the_file_does_not_count_towards_the_hash(path):
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True, indent=8), encoding="utf-16")
    assert model.load(path).hash == PLAN.hash


@pytest.mark.parametrize(
    "change",
    [
        {"required": PLAN.required[:1]},
        {"suites": {"demo": a_suite(retries=1)}},
        {"options": ON_AWS},
        {"files": {"train.py": "edited"}},
    ],
)
def test_any_change_gives_another_hash(change):
    assert PLAN.frozen().hash == PLAN.hash != replace(PLAN, **change).frozen().hash


def test_a_plan_that_was_edited_is_refused(path):
    edit(path, required=[])
    with pytest.raises(Undecidable, match="was changed after it was frozen"):
        model.load(path)


@pytest.mark.parametrize("text", ["", '{"run_id": ', "[]", "{}"])
def test_a_damaged_plan_is_refused(path, text):
    path.write_text(text)
    with pytest.raises(Undecidable, match="is not a readable plan"):
        model.load(path)


def test_a_plan_of_a_newer_format_asks_for_an_upgrade(path):
    edit(path, format=model.FORMAT + 1)
    with pytest.raises(GateError, match="Upgrade relgate"):
        model.load(path)


def test_a_selection_and_the_options_spell_their_command_line():
    selection = Selection(envs=["a", "b"], regions=[WEST, EAST], markexpr="release")
    options = replace(ON_AWS, wheels=[("a", "k.whl")], images={"a": "repo:1"}, values={"tag": "1"})
    assert " ".join(selection.arguments()) == "--env a --env b --region us-west-2,us-east-1 -m release"
    assert " ".join(options.arguments()) == "--backend aws --wheel a=k.whl --image a=repo:1 --set tag=1"
    assert Selection().arguments() == Options().arguments() == []


def test_a_later_command_changes_only_the_options_that_it_gives():
    planned, later = replace(ON_AWS, sdk="s.whl", values={"a": "1", "b": "1"}), Options(values={"b": "2"})
    assert planned.overridden_by(later, backend=False) == replace(planned, values={"a": "1", "b": "2"})
    assert planned.overridden_by(later, backend=True).backend == "local"
