"""gate.toml and waivers.toml: what they default to, and the message that each mistake earns."""

from datetime import date

import pytest

from relgate import config
from relgate.errors import GateError

REGIONS = 'regions = ["us-west-2"]'
ENV = '[envs.py39]\npython = "3.9"'
SUITE = '[suites.demo]\nenvs = ["py39"]'
WAIVER = '[[waivers]]\ntest = "test_a"\nowner = "team"\nreason = "known"\n'


def gate(*, top=REGIONS, env=ENV, suite=SUITE, more=""):
    """`more` comes last, so a setting in it belongs to the suite."""
    return "\n".join([top, env, suite, more])


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "gate.toml").write_text(text)
        return config.load()

    return write_and_load


@pytest.fixture
def load_waivers(tmp_path):
    def write_and_load(text):
        (tmp_path / "waivers.toml").write_text(text)
        return config.load_waivers(tmp_path / "waivers.toml")

    return write_and_load


def test_by_default_a_suite_blocks_runs_in_every_region_and_is_not_retried(load, tmp_path):
    project = load(gate())
    suite = project.gate.suites["demo"]
    assert (suite.blocking, suite.regions, suite.retries, suite.time_limit) == (True, "all", 0, 3600)
    assert project.suite_path("demo") == tmp_path / "suites" / "demo"


def test_the_project_is_found_from_a_folder_inside_it(load, tmp_path):
    load(gate())
    assert config.load(tmp_path / "suites" / "demo").root == tmp_path


def test_without_a_project_the_message_says_how_to_start_one():
    with pytest.raises(GateError, match=r"or above it\. Write one with: relgate init"):
        config.load()


def test_a_suite_that_lives_elsewhere_has_its_inventory_in_the_project(load, tmp_path):
    project = load(gate(more='path = "../theirs"'))
    assert project.suite_path("demo") == tmp_path.parent / "theirs"
    assert project.inventory_path("demo") == tmp_path / "suites" / "demo" / "inventory.txt"


def test_an_optional_env_is_not_among_the_default_ones(load):
    project = load(
        gate(
            suite='[suites.demo]\nenvs = ["py39", "next"]',
            more='[envs.next]\npython = "3.13"\noptional = true',
        )
    )
    assert project.default_envs("demo") == project.default_envs() == ["py39"]


RULE = '[[metrics]]\nname = "loss"\nbetter = "{}"\ntolerance = {}'
MISTAKES = [
    *(
        (
            gate(more=RULE.format("lower", written)),
            f"tolerance of metrics number 1 is {shown}. Give a number from 0 up in the metric's unit, "
            'without quotes, or a share such as "25%".',
        )
        for written, shown in (("-1", "-1.0"), ("nan", "nan"), ('"0.01"', "'0.01'"), ('"-5%"', "'-5%'"))
    ),
    (gate(more=RULE.format("low", 1)), 'better of metrics number 1 cannot be "low". Did you mean "lower"?'),
    (
        gate(more='[local.s3]\nmy-bucket = "data"'),
        'local.s3: "my-bucket" is not an S3 URI. Write it like "s3://my-bucket/data/".',
    ),
    (gate(more="[candidate]\nimportable = true"), 'candidate names no wheel. Add: wheels = ["dist/*.whl"]'),
    (
        gate(more='[candidate]\nwheels = ["*.whl"]\nenvs = ["py38"]'),
        'candidate.envs: there is no env "py38". Did you mean "py39"?',
    ),
    (
        gate(more='blocking = false\n[candidate]\nwheels = ["*.whl"]'),
        "no blocking suite of a release runs in an env that gets the wheels of [candidate]. "
        "Add such an env to candidate.envs, or to a suite's envs.",
    ),
    (gate(more="retrys = 1"), 'suites.demo has no setting "retrys". Did you mean "retries"?'),
    (gate(more="time_limit = 0"), "suites.demo.time_limit is 0, but must be at least 1."),
    (
        gate(top='regions = ["us-west2"]'),
        'regions: "us-west2" is not an AWS region. Did you mean "us-west-2"?',
    ),
    (gate(top='regions = ["us-west-2", "us-west-2"]'), 'regions has "us-west-2" twice. Remove one.'),
    (gate(top=""), 'suites.demo runs in regions, but none is listed. Add: regions = ["us-west-2"]'),
    (gate(suite="[suites]"), "there is no suite. Add a [suites.NAME] table."),
    (gate(suite="[suites.demo]"), 'suites.demo has no envs. Add: envs = ["py39"]'),
    (
        gate(suite=SUITE.replace("py39", "py38")),
        'suites.demo.envs: there is no env "py38". Did you mean "py39"?',
    ),
    (
        gate(suite=SUITE.replace("demo", '"a.b"')),
        '"a.b" cannot name an env or suite. Use up to 50 letters, digits, "-" and "_".',
    ),
    (
        gate(suite=SUITE.replace("demo", "release")),
        'suites.release: "release" is one of relgate\'s own sessions. Rename the suite.',
    ),
    (
        gate(env=ENV.replace("3.9", "3.7")),
        'envs.py39.python is "3.7". Give a version from 3.8 on, such as "3.9".',
    ),
    (gate(env=ENV.replace('"3.9"', "3.9")), "envs.py39.python must be text in quotes, not 3.9."),
    (
        gate(env=f"{ENV}\noptional = true"),
        "suites.demo has only optional envs, so a release would not run it. Add another.",
    ),
    (
        gate(more='command = ["make"]'),
        "suites.demo.command must say where its report goes. Put {junit} in it.",
    ),
    (gate(more='allow_skips = {test_a = ""}'), "suites.demo.allow_skips.test_a is empty. Fill it in."),
    (gate(more='[[exclusions]]\nsuite = "demo"'), "exclusions number 1 lacks reason. Add it."),
    (
        gate(more='[[exclusions]]\nsuite = "dmeo"\nreason = "r"'),
        'exclusions number 1: there is no suite "dmeo". Did you mean "demo"?',
    ),
    (gate(more='[aws]\naccount = "1234"'), 'aws.account is "1234". Give the account\'s 12 digits.'),
    (
        gate(more='[aws]\nallow = ["endpoints"]'),
        'aws.allow number 1 cannot be "endpoints". Did you mean "endpoint"?',
    ),
    (
        gate(more='[aws.kms_key]\nus-east-1 = "key"'),
        "aws.kms_key has nothing for us-west-2, whose jobs would go without. Add it.",
    ),
    (
        gate(more='[aws.tags]\nteam = "a,b"'),
        'aws.tags: AWS refuses "team" = "a,b". Use letters, digits, spaces and _ . : / = + - @',
    ),
    (
        gate(more='[quotas]\n"c5.xlarge" = 1'),
        'quotas: "c5.xlarge" is not an instance type. Write it like "ml.c5.xlarge".',
    ),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message[:40] for _, message in MISTAKES])
def test_a_mistake_is_named_with_its_place_and_its_remedy(load, text, message):
    with pytest.raises(GateError) as refusal:
        load(text)
    assert (str(refusal.value), refusal.value.exit_code) == (f"gate.toml: {message}", 2)


@pytest.mark.parametrize("written", ["2027-02-01", "2027-02-01T10:00:00Z", '"2027-02-01"', '"2027/2/1"'])
def test_an_expiry_date_is_read_in_any_form_that_has_the_year_first(load_waivers, written):
    [waiver] = load_waivers(f"{WAIVER}expires = {written}")
    assert waiver.expires == date(2027, 2, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WAIVER, "waivers number 1 lacks expires."),
        (f'{WAIVER}expires = "01/02/2027"', "not a date with the year first"),
        (f'{WAIVER}expires = "2027-02-30"', "not a date with the year first"),
        (f'{WAIVER}expires = "never"', "not a date with the year first"),
        (WAIVER.replace("team", " ") + "expires = 2027-02-01", "owner of waivers number 1 is empty."),
    ],
)
def test_a_waiver_needs_an_owner_and_a_clear_expiry_date(load_waivers, text, message):
    with pytest.raises(GateError, match=message):
        load_waivers(text)


def test_waivers_come_from_the_given_file_or_else_from_the_project(load, tmp_path):
    load(gate())
    assert config.find_waivers(None, tmp_path) == []
    for name in ("waivers", "given"):
        (tmp_path / f"{name}.toml").write_text(WAIVER.replace("known", name) + "expires = 2027-02-01")
    assert [waiver.reason for waiver in config.find_waivers(None, tmp_path / "reports")] == ["waivers"]
    assert [waiver.reason for waiver in config.find_waivers(tmp_path / "given.toml", tmp_path)] == ["given"]
