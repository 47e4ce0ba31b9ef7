"""One line for why a result went wrong, the same for all results that share the fault."""

import re
from collections.abc import Iterable

from pytest_relgate._protocol.events import Job

_LONGEST = 400
_SCRIPT_ERROR = re.compile(r'ErrorMessage "(.*?)"?\s*(?:^Command |\Z)', re.DOTALL | re.MULTILINE)
_EXCEPTION = re.compile(r"^\W*([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)


def cause(message: str, jobs: Iterable[Job] = ()) -> str:
    """The message's first line, less its jobs' names; or the script's own error, if it tells of one."""
    message = message.strip()
    if "ErrorMessage" in message and (script := _SCRIPT_ERROR.search(message)) and script[1].strip():
        errors = _EXCEPTION.findall(script[1]) or script[1].strip().splitlines()
        line = f"The training script failed: {errors[-1].strip()}"
    else:
        line, _, rest = message.partition("\n")
        if line.rstrip().endswith(":"):
            line = " ".join([line.strip(), rest.strip().partition("\n")[0]]).strip()
    for name in sorted((job.name for job in jobs if job.name), key=len, reverse=True):
        line = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "…", line)
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 1]}…"
