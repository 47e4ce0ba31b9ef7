"""Keeping credentials out of text. All of these are made up."""

from types import SimpleNamespace

import pytest

from pytest_relgate._protocol import redaction
from pytest_relgate._protocol.redaction import redact

SECRET = "made/up+secret0123456789"


@pytest.mark.parametrize(
    "template",
    [
        "aws_secret_access_key = {}",
        "'SessionToken': '{}'",
        "X-Amz-Security-Token: {}",
        "?X-Amz-Signature={}&a=1",
    ],
)
def test_a_value_that_is_labelled_as_a_secret_is_masked(template):
    assert redact(template.format(SECRET)) == template.format("[redacted]")


@pytest.mark.parametrize("prefix", ["AKIA", "ASIA"])
def test_an_access_key_is_known_by_its_shape(prefix):
    assert redact(f"key {prefix}{'X' * 16}.") == "key [redacted]."


def test_a_secret_in_the_environment_is_masked_without_a_label(monkeypatch):
    assert redact(SECRET) == SECRET
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    assert redact(f"assert {SECRET!r}") == "assert '[redacted]'"


def test_a_short_placeholder_is_left_alone(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    assert redact("testing the model") == "testing the model"


def test_remembered_credentials_are_masked_after_a_refresh_too():
    credentials = SimpleNamespace(_token="made-up-first-token")
    redaction.remember(credentials)
    assert redact("made-up-first-token") == "[redacted]"
    credentials._token = "made-up-second-token"
    assert redact("made-up-second-token") == "[redacted]"
