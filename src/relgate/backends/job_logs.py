"""Reading the end of a job's logs from CloudWatch."""

from pytest_relgate._protocol.events import Job
from pytest_relgate._protocol.resources import Json
from relgate.backends import script_errors
from relgate.backends.client import AwsClient
from relgate.text import as_displayed

_TAIL_LINES = 40
_SEARCHED_LINES = 1000  # A script's error may be followed by long reports of the programs that started it.
_MAX_PAGES = 20


def read_tail(client: AwsClient, job: Job) -> tuple[str, str]:
    """Return the end of each host's log, or why it cannot be read, and a failed job's error in its script.

    One host's error ends the others, so the earliest counts that is not a lost connection.
    """
    lines, errors = [], []
    try:
        streams = client.pages(
            *("logs", job.region, "DescribeLogStreams", "logStreams"),
            logGroupName=job.log_group,
            **({"logStreamNamePrefix": f"{job.name}/"} if job.log_group == job.resource.log_group else {}),
        )
        for stream in (stream["logStreamName"] for stream in streams):
            events = _last_events(client, job, stream)
            log = [as_displayed(event["message"]) for event in events]
            lines += [f"--- {stream} ---", *log[-_TAIL_LINES:]]
            if job.failed and (found := script_errors.find(log)):
                errors.append((found.is_lost_peer, events[found.position]["timestamp"], str(found)))
    except Exception as error:
        lines = [f"The log could not be read: {error}"]
    return "\n".join(lines), min(errors)[-1] if errors else ""


def _last_events(client: AwsClient, job: Job, stream: str) -> list[Json]:
    """Read backwards. A page may be short or empty, and only a repeated token marks the stream's start."""
    request: Json = {"logGroupName": job.log_group, "logStreamName": stream}
    events: list[Json] = []
    for _ in range(_MAX_PAGES):
        page = client.call("logs", job.region, "GetLogEvents", **request, limit=_SEARCHED_LINES - len(events))
        token = page.get("nextBackwardToken")
        if token and token == request.get("nextToken"):
            break
        events[:0] = page["events"]
        if not token or len(events) >= _SEARCHED_LINES:
            break
        request["nextToken"] = token
    return events
