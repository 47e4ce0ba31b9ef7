"""The credentials of `aws login` reach a test in an env whose botocore knows nothing of them."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

SESSION = "arn:aws:iam::123456789012:user/someone"


def test_a_test_on_python_38_uses_the_session_of_aws_login(repo, serve, tmp_path):
    tests = "import jobs\ndef test_a(): assert jobs.wait(jobs.start())['TrainingJobStatus'] == 'Completed'"
    repo.create(tests, regions="any", env="py38")
    serve()
    token = {
        "accessKeyId": repo.variables.pop("AWS_ACCESS_KEY_ID"),
        "secretAccessKey": repo.variables.pop("AWS_SECRET_ACCESS_KEY"),
        "sessionToken": "the-session-token",
        "accountId": "123456789012",
        "expiresAt": f"{datetime.now(UTC) + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}",
    }
    cached = {"accessToken": token, "refreshToken": "unused", "dpopKey": "unused", "clientId": "unused"}
    (tmp_path / f"{hashlib.sha256(SESSION.encode()).hexdigest()}.json").write_text(json.dumps(cached))
    (tmp_path / "config").write_text(f"[profile work]\r\nlogin_session = {SESSION}\r\nregion = us-west-2\r\n")
    repo.variables |= {
        "AWS_PROFILE": "work",
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
        "AWS_LOGIN_CACHE_DIRECTORY": str(tmp_path),
    }
    repo.relgate("run", "--backend", "aws").expect("GO")
