"""Passing the credentials of `aws login` on to the envs, whose botocore may be unable to use them.

They need botocore 1.41 and awscrt, which Python 3.8 cannot have and a locked env cannot add. Every botocore
can ask a program for credentials, however. Run as a program, this module is that one.
"""

import fcntl
import json
import os
import re
import shlex
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

_CONFIG_VARIABLE = "AWS_CONFIG_FILE"
# botocore runs the program for every request once less than 15 minutes are left, and these keys never have
# more. Stating 17 minutes makes it ask every 2 minutes instead. The keys always last for 5 minutes or more.
_STATED_LIFETIME = timedelta(minutes=17)


def variables(folder: Path) -> dict[str, str]:
    """Return the variables that lead to a copy of AWS's config file, if a profile in it uses `aws login`."""
    original = Path(os.environ.get(_CONFIG_VARIABLE, "~/.aws/config")).expanduser().absolute()
    text = original.read_text(encoding="utf-8", errors="surrogateescape") if original.is_file() else ""
    lines, profile = [], ""
    for line in text.splitlines():
        if section := re.match(r"\s*\[(?:profile\s+)?\"?(.*?)\"?\s*\]", line):
            profile = section[1]
        if setting := re.match(r"(\s*)login_session\s*[=:]", line):
            command = [sys.executable, "-EPm", __name__, str(original), profile]
            line = f"{setting[1]}credential_process = {shlex.join(command)}"
        lines.append(line)
    if lines == text.splitlines():
        return {}
    copy = folder / "aws-config"
    if not copy.exists():
        copy.write_text("\n".join([*lines, ""]), encoding="utf-8", errors="surrogateescape")
    return {_CONFIG_VARIABLE: str(copy)}


def _print_credentials(config: str, profile: str) -> None:
    import botocore.session

    os.environ[_CONFIG_VARIABLE] = config
    with Path(config).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # A refresh token can be used only once.
        keys = botocore.session.Session(profile=profile).get_credentials().get_frozen_credentials()
    fields = {"AccessKeyId": keys.access_key, "SecretAccessKey": keys.secret_key, "SessionToken": keys.token}
    print(
        json.dumps({"Version": 1, **fields, "Expiration": (datetime.now(UTC) + _STATED_LIFETIME).isoformat()})
    )


if __name__ == "__main__":
    try:
        _print_credentials(*sys.argv[1:])
    except Exception as error:
        sys.exit(str(error))
