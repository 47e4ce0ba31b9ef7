"""The driver's own AWS client."""

import re
import threading

import botocore.httpsession
import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError, CredentialRetrievalError

from relgate.backends.client import AwsClient


class FakeAccount:
    """Accepts only the access key that was saved last, as if the earlier ones had expired."""

    def __init__(self, credentials_file):
        self._file = credentials_file
        self.valid_key = ""
        self.keys_seen = []

    def log_in(self, key):
        self.valid_key = key
        self._file.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=secret\n")

    def send(self, request):
        self.keys_seen.append(re.search(r"Credential=(\w+)", request.headers["Authorization"].decode())[1])
        is_valid = self.keys_seen[-1] == self.valid_key
        response = AWSResponse(request.url, 200 if is_valid else 400, {}, None)
        response._content = b'{"Tags": []}' if is_valid else b'{"__type": "ExpiredTokenException"}'
        return response


@pytest.fixture
def fake_account(tmp_path, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "AWS_DEFAULT_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    account = FakeAccount(tmp_path / "credentials")
    account.log_in("FIRST")
    monkeypatch.setattr(botocore.httpsession.URLLib3Session, "send", account.send)
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    return account


def stop_job(client):
    client.call("sagemaker", "us-west-2", "StopTrainingJob", TrainingJobName="job")


def list_tags(client):
    client.tags("us-west-2", "arn")


@pytest.mark.parametrize("call", [stop_job, list_tags])
def test_keys_that_are_renewed_during_a_run_are_read_again(fake_account, call):
    client = AwsClient()
    call(client)
    fake_account.log_in("SECOND")
    call(client)
    assert fake_account.keys_seen[-2:] == ["FIRST", "SECOND"]


def test_keys_that_stay_expired_raise_the_services_error(fake_account):
    fake_account.valid_key = "ANOTHER"
    with pytest.raises(ClientError, match="ExpiredTokenException"):
        stop_job(AwsClient())


def test_a_source_of_credentials_that_never_answers_is_given_up(fake_account, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: release.wait() and None)
    monkeypatch.setattr("relgate.backends.client.CREDENTIAL_SECONDS", 0)
    with pytest.raises(CredentialRetrievalError, match="no answer"):
        stop_job(AwsClient())
    release.set()
