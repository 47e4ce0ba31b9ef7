"""Bad input is refused with a message that says what is wrong."""

import pytest

from harness import GATE
from relgate import cli, config
from relgate.errors import GateError
from relgate.plan import inventory

SUITE = '[suites.demo]\nenvs = ["py39"]\n'
WAIVER = '[[waivers]]\ntest = "t"\nowner = "Zoë"\nreason = "r"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GATE + SUITE + "retrys = 1", 'suites.demo has no setting "retrys". Did you mean "retries"?'),
        (GATE.replace("regions", "Regions") + SUITE, 'Did you mean "regions"?'),
        (GATE + SUITE + 'regions = "ALL"', 'Did you mean "all"?'),
        (GATE + SUITE + "retries = -1", "must be at least 0"),
        (GATE + SUITE + 'blocking = "no"', "must be true or false"),
        (GATE.replace('"3.9"', "3.9") + SUITE, "envs.py39.python must be text in quotes"),
        (GATE.replace("us-east-1", "us-eats-1") + SUITE, 'Did you mean "us-east-1"?'),
        (GATE + SUITE.replace("py39", "py93"), 'there is no env "py93". Did you mean'),
        (GATE + SUITE.replace("demo", "release"), "own sessions"),
        (GATE + SUITE.replace("demo", '"../up"'), "cannot name"),
        (GATE + SUITE + "[quotas]\nml.c5.xlarge = 2", 'in "quotes"'),
        (GATE + SUITE + '[allow_skips]\ntest_a = " "', "is empty"),
        (GATE + SUITE + '[allow_skips]\ntest_a = { reason = "r" }', "must be text in quotes, not a table"),
        (GATE + SUITE + "select = \u201crelease\u201d", "typographic quotes"),
        (GATE + SUITE + "[aws.vpc.us-west-2]\nsubnets = []\nsecurity_groups = []", "nothing for us-east-1"),
        (GATE + SUITE + '[aws.tags]\nteam = "a,b"', "AWS refuses"),
        ("format = 2\n" + GATE + SUITE, 'format cannot be "2"'),
        ('format = "1"\n' + GATE + SUITE, "format must be a whole number"),
        (GATE, "lacks suites"),
    ],
)
def test_a_bad_gate_toml_is_refused(tmp_path, text, message):
    (tmp_path / "gate.toml").write_text(text)
    with pytest.raises(GateError, match=r"gate\.toml") as error:
        config.load(tmp_path)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WAIVER, "waivers number 1 lacks expires"),
        (WAIVER + 'expires = "01/02/2027"', "year first"),
        (WAIVER + 'expires = "2027-02-30"', "year first"),
        (WAIVER.replace('"r"', '""') + "expires = 2027-01-31", "reason of waivers number 1 is empty"),
        (WAIVER.replace("[[waivers]]", "[[waiver]]"), 'Did you mean "waivers"?'),
        (WAIVER.replace("[[waivers]]", "[waivers]"), "double brackets"),
    ],
)
def test_a_bad_waivers_toml_is_refused(tmp_path, text, message):
    (tmp_path / "waivers.toml").write_text(text)
    with pytest.raises(GateError) as error:
        config.load_waivers(tmp_path / "waivers.toml")
    assert message in str(error.value)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_files_are_read_in_any_unicode_encoding_and_with_any_line_ending(tmp_path, encoding, newline):
    def saved(name, text):
        (tmp_path / name).write_text(text, encoding=encoding, newline=newline)
        return tmp_path / name

    assert config.load(saved("gate.toml", GATE + SUITE).parent).gate.regions == ["us-west-2", "us-east-1"]
    for expires in ("2027-01-31", '"2027-01-31"', '"2027/1/31"', "2027-01-31T09:00:00Z"):
        [waiver] = config.load_waivers(saved("waivers.toml", f"{WAIVER}expires = {expires}\n"))
        assert (waiver.owner, str(waiver.expires)) == ("Zoë", "2027-01-31")
    [entry] = inventory.read(
        saved("inventory.txt", "[PY39] \n\n t.py::t[a | b #c]  | labels: x=1 | needs: gpu\n"), ["py39"]
    )["py39"]
    assert (entry.test, entry.labels, entry.needs) == ("t.py::t[a | b #c]", ["x=1"], ["gpu"])


def test_a_legacy_encoding_is_named_with_its_line(tmp_path):
    (tmp_path / "waivers.toml").write_text(WAIVER, encoding="cp1252")
    with pytest.raises(GateError, match=r"line 3.*Save it as UTF-8"):
        config.load_waivers(tmp_path / "waivers.toml")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run demo --region us-wets-2", 'Did you mean "us-west-2"?'),
        ("run --region eu-west-1", "only the regions of gate.toml"),
        ("run dmeo", 'Did you mean "demo"?'),
        ("run --regoin us-west-2", "--region"),
        ("run --env py40", 'Did you mean "py39"?'),
        ("run --backend awz", 'Did you mean "aws"?'),
        ("run --wheel x.whl", "ENV=WHEEL"),
        ("run --image py40=x", 'no env "py40"'),
        ("run --workers 0", "--workers"),
        ("run --resume", "no run"),
        ("verdcit", "Did you mean one of: 'verdict', 'verify'?"),
        ("verdict --junit x.xml", "--out DIR"),
        ("sweep yesterday", "is not a run id"),
    ],
)
def test_a_bad_command_line_is_refused(repo, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(repo.create().root)
    assert cli.call(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not (repo.root / "reports").exists()


def test_nox_names_the_nearest_session(repo):
    assert 'Did you mean "demo"?' in repo.create().nox("-s", "dmeo").output
