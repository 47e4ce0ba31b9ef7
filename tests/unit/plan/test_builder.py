"""Making the plan for a project's files, and checking later that it still fits them."""

import subprocess

import pytest
from msgspec.structs import replace

from relgate import config
from relgate.backends.local.backend import LocalBackend
from relgate.backends.local.faults import Fault
from relgate.config import Project
from relgate.errors import GateError, Undecidable
from relgate.plan import builder, model
from relgate.plan.builder import RunOptions
from relgate.plan.model import Options, Selection
from unit.builders import EAST, ON_AWS, WEST

FILES = {
    "gate.toml": """
        regions = ["us-west-2", "us-east-1"]
        allow_skips = {test_a = "for all suites"}
        quotas = {"ml.c5.xlarge" = 2}
        envs.py39 = {python = "3.9"}
        envs.next = {python = "3.13", optional = true}
        [suites.demo]
        envs = ["py39", "next"]
        select = "release"
        allow_skips = {test_b = "for this suite"}
        [suites.extra]
        envs = ["py39"]
        regions = "none"
        blocking = false
    """,
    "suites/demo/inventory.txt": "[py39]\ntest_a | labels: release\ntest_b\n[next]\ntest_a",
    "suites/extra/inventory.txt": "[py39]\ntest_x",
    "train.py": "print('training')",
    **{f"envs/{env}/{role}.txt": "Boto3==1.0\n" for env in ("py39", "next") for role in ("sdk", "runtime")},
}
WITH_IMAGE = RunOptions(planned=Options(images={"py39": "repo-{region}:1"}))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project on a machine without git, which is the only program that planning would start."""

    def no_git(arguments, **options):
        assert arguments[0] == "git"
        raise FileNotFoundError(arguments[0])

    monkeypatch.setattr(subprocess, "run", no_git)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return config.load(tmp_path)


@pytest.fixture
def digests(monkeypatch):
    """The digest of each image that a fake registry has."""
    known = {"repo-us-west-2:1": "sha256:first"}

    def pin_image(backend, named):
        if named[WEST] not in known:
            raise Undecidable("There is no such image.")
        return known[named[WEST]], dict.fromkeys(named, f"repo@{known[named[WEST]]}")

    monkeypatch.setattr(LocalBackend, "pin_image", pin_image)
    return known


def keys(plan):
    return [required.key for required in plan.required]


def test_a_release_requires_the_selected_tests_of_every_suite_in_its_default_envs(project):
    plan = builder.new_plan(project, RunOptions())
    assert keys(plan) == [
        ("demo", "py39", WEST, "test_a"),
        ("demo", "py39", EAST, "test_a"),
        ("extra", "py39", "", "test_x"),
    ]
    assert {name: env.pins for name, env in plan.envs.items()} == {"py39": {"boto3": "1.0"}}
    assert plan.suites["demo"].allow_skips == {"test_a": "for all suites", "test_b": "for this suite"}


def test_a_new_plan_is_frozen_and_can_be_stored(project, tmp_path):
    plan = builder.new_plan(project, RunOptions())
    model.save(plan, tmp_path / "plan.json")
    assert model.load(tmp_path / "plan.json") == plan
    assert (plan.gate, plan.files.keys()) == (project.gate, FILES.keys())


def test_a_selection_never_shrinks_a_release(project):
    narrowed = builder.new_plan(project, RunOptions(selection=Selection(regions=[EAST], keyword="nothing")))
    assert keys(narrowed) == keys(builder.new_plan(project, RunOptions()))
    assert narrowed.selection == Selection()


def test_the_session_of_one_suite_ignores_select_and_counts_what_it_leaves_out(project):
    plan = builder.new_plan(project, RunOptions(scope="demo", selection=Selection(regions=[EAST])))
    assert keys(plan) == [("demo", "py39", EAST, "test_a"), ("demo", "py39", EAST, "test_b")]
    assert plan.left_out == 2


def test_the_session_of_one_suite_takes_an_optional_env_and_any_region(project):
    options = RunOptions(scope="demo", selection=Selection(envs=["next"], regions=["eu-west-1"]))
    assert keys(builder.new_plan(project, options)) == [("demo", "next", "eu-west-1", "test_a")]


@pytest.mark.parametrize(("scope", "blocking"), [("release", False), ("extra", True)])
def test_a_suite_that_only_informs_decides_its_own_session(project, scope, blocking):
    assert builder.new_plan(project, RunOptions(scope=scope)).suites["extra"].blocking is blocking


def test_an_env_without_an_inventory_is_noted(project):
    project.inventory_path("demo").write_text("[py39]\n")
    assert builder.new_plan(project, RunOptions()).suites["demo"].without_inventory == ["py39"]


def test_the_quotas_of_gate_toml_override_the_accounts(project, monkeypatch):
    def read_quotas(backend, region):
        if region == EAST:
            raise Undecidable("Access is denied.")
        return {"ml.c5.xlarge": 50, "ml.m5.large": 7}

    monkeypatch.setattr(LocalBackend, "read_quotas", read_quotas)
    plan = builder.new_plan(project, RunOptions())
    assert plan.quotas == {WEST: {"ml.c5.xlarge": 2, "ml.m5.large": 7}, EAST: {"ml.c5.xlarge": 2}}
    assert plan.unread_quotas == {EAST: "Access is denied."}


def test_an_image_is_pinned_to_its_digest_in_each_region(project, digests):
    [image] = builder.new_plan(project, WITH_IMAGE).candidate.images
    assert (image.digest, image.named[EAST]) == ("sha256:first", "repo-us-east-1:1")


def test_an_image_that_cannot_be_pinned_is_an_obstacle_and_not_a_crash(project, digests):
    digests.clear()
    assert builder.new_plan(project, WITH_IMAGE).obstacles == ["There is no such image."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scope": "dmeo"}, 'gate.toml has no suite "dmeo". Did you mean "demo"?'),
        ({"selection": Selection(regions=["us-west2"])}, '--region: "us-west2" is not an AWS region.'),
        ({"selection": Selection(regions=["eu-west-1"])}, "a release covers only the regions of gate.toml"),
        ({"selection": Selection(envs=["next"])}, '--env: "next" is optional, so it is in no release.'),
        ({"selection": Selection(envs=["py93"])}, '--env: release has no env "py93".'),
        (
            {"planned": Options(images={"py38": "a"})},
            '--image: this run has no env "py38". Did you mean "py39"?',
        ),
        ({"planned": Options(wheels=[("py38", "a.whl")])}, '--wheel: this run has no env "py38".'),
        ({"planned": ON_AWS, "faults": [Fault(kind="throttling")]}, "--fault needs --backend local."),
    ],
)
def test_a_mistake_on_the_command_line_is_refused(project, options, message):
    with pytest.raises(GateError) as refusal:
        builder.new_plan(project, RunOptions(**options))
    assert message in str(refusal.value)


def objection(project, plan, **options):
    """Return why the plan cannot be resumed with these options, or None."""
    try:
        builder.check_still_fits(project, plan, RunOptions(**options))
    except GateError as error:
        return str(error)
    return None


def test_new_reports_and_waivers_do_not_change_the_candidate(project):
    plan = builder.new_plan(project, RunOptions(planned=Options(values={"tag": "1"})))
    model.save(plan, project.reports / "plan.json")
    (project.root / "waivers.toml").write_text("# Ours.")
    assert objection(project, plan) is None


def test_a_plan_no_longer_fits_once_the_source_has_changed(project):
    plan = builder.new_plan(project, RunOptions())
    (project.root / "new.py").touch()
    project.inventory_path("extra").unlink()
    (project.root / "train.py").write_text("print('fixed')")
    changes = "new.py was added; suites/extra/inventory.txt was removed; train.py was changed"
    assert changes in objection(project, plan)


def test_a_plan_no_longer_fits_once_a_gate_file_that_is_not_source_has_changed(project):
    plan = builder.new_plan(project, RunOptions())
    edited = Project(project.root, replace(project.gate, deadline=60))
    assert "gate.toml has other settings" in objection(edited, plan)


def test_the_jobs_of_an_inventory_have_prices_to_count_against_the_budget(project):
    priced = Project(project.root, replace(project.gate, prices={"ml.c5.xlarge": 0.2}))
    assert builder.plan_without_tests(priced).prices == {"ml.c5.xlarge": 0.2}


def test_a_plan_no_longer_fits_once_the_tag_of_its_image_has_moved(project, digests):
    plan = builder.new_plan(project, WITH_IMAGE)
    digests["repo-us-west-2:1"] = "sha256:second"
    assert "is sha256:second, not sha256:first" in objection(project, plan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"planned": Options(values={"tag": "2"})}, "planned with no options, not --set tag=2."),
        ({"planned": ON_AWS, "backend_given": True}, "planned with no options, not --backend aws."),
        ({"scope": "extra"}, "planned for demo, not extra."),
        ({"scope": "release"}, "planned for demo, not release."),
        ({"selection": Selection(envs=["next"])}, 'planned without the env "next".'),
        ({"selection": Selection(regions=["eu-west-1"])}, 'planned without the region "eu-west-1".'),
    ],
)
def test_a_later_command_cannot_ask_for_what_was_not_planned(project, options, message):
    plan = builder.new_plan(project, RunOptions(scope="demo"))
    assert message in objection(project, plan, **{"scope": "demo", **options})
