"""What GitHub Actions tells a job about itself, and the limits that it sets."""

import os

WORKFLOW = ".github/workflows/relgate.yml"
MAX_MATRIX_JOBS = 256
# GitHub's own runners end a job after 6 hours. The rest is for stopping the jobs and uploading the evidence.
MAX_RUN_SECONDS = 5.5 * 3600


def is_on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def attempt() -> int:
    """Return which attempt of the workflow's run this is, counting from 1, or 0 outside a workflow."""
    number = os.environ.get("GITHUB_RUN_ATTEMPT", "")
    return int(number) if number.isdecimal() else 0


def within_job_limit(deadline: float) -> float:
    """Return a run's deadline, shortened so that GitHub does not kill the run first. 0 stands for none."""
    if os.environ.get("RUNNER_ENVIRONMENT") != "github-hosted":
        return deadline
    return min(deadline or MAX_RUN_SECONDS, MAX_RUN_SECONDS)


def too_many_jobs(count: int) -> str:
    return (
        f"The plan has {count} CI jobs, and a matrix on GitHub can have {MAX_MATRIX_JOBS}. "
        'Give some suites regions = "any", merge suites, or run the whole release in one CI job.'
    )
