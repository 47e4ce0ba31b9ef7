"""An env's runtime: the venv that jobs run in. It is installed when something first needs it."""

from __future__ import annotations

import json
import subprocess
from dataclasses import dataclass, field
from typing import Any

# The local backend uses this to say that it is at fault, and not the candidate. It is the error code of a
# refused request, and the start of a failed job's FailureReason.
LOCAL_BACKEND_ERROR = "LocalBackendError"
# The header of its Describe replies that holds, as JSON, what really ran the job.
RAN_HEADER = "x-relgate-ran"
# The header that says for how many seconds the job has waited for this machine's cores or a runtime.
QUEUED_HEADER = "x-relgate-queued"
# Its replies to Search have this header while it accepts Debugger, since it has no earlier jobs to show that.
DEBUGGER_HEADER = "x-relgate-debugger"
# An error with this header comes from something that only the local backend lacks. The value has the remedy.
LACKS_HEADER = "x-relgate-lacks"
# A reply with this header is made up, so that a suite that looks something up on import can be collected.
PLACEHOLDER_HEADER = "x-relgate-placeholder"
# The driver's requests have this header. With it, the backend deletes even an endpoint that is starting.
CLEANUP_HEADER = "x-relgate-cleanup"
# The file in a venv that lists the hashes of the candidate wheels that are installed there.
WHEELS_FILE = "relgate-wheels.json"


class RuntimeUnavailable(Exception):
    """The runtime could not be installed. The message ends with the remedy."""


@dataclass(frozen=True)
class Runtime:
    """An installed runtime: its interpreter's path and version, and the hashes of its lock and wheels."""

    env: str
    python: str
    version: str
    lock: str
    wheels: list[str] = field(default_factory=list)

    def evidence(self) -> dict[str, Any]:
        return {"env": self.env, "python": self.version, "lock": self.lock, "wheels": self.wheels}


@dataclass(frozen=True)
class RuntimeSource:
    """Where to get a runtime: `installed` if it is there already, else from a command that prints it."""

    command: list[str] = field(default_factory=list)
    installed: Runtime | None = None

    def get(self) -> Runtime:
        """Return the runtime. The first call may install it, which takes minutes."""
        if self.installed:
            return self.installed
        done = subprocess.run(self.command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeUnavailable(done.stderr.strip() or "installing the runtime was interrupted")
        return Runtime(**json.loads(done.stdout))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> RuntimeSource:
        installed = fields.get("installed")
        return cls(fields["command"], Runtime(**installed) if installed else None)
