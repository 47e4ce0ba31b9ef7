"""The variables that AWS's current suites read while they are imported: the image and the execution role."""

import os
import re

from pytest_relgate._protocol.variables import SM_ROLE_ARN, TEST_IMAGE_URI
from relgate.backends.base import fill_placeholders, get_backend
from relgate.backends.local.settings import ACCOUNT
from relgate.config import BackendName, Project, RegionMode
from relgate.plan import applicability
from relgate.plan.model import Plan

_READS_IMAGE = re.compile(rf"""environ\[["']{TEST_IMAGE_URI}["']\]""".encode())


def variables(project: Project, plan: Plan, suite: str, env: str, region: str) -> dict[str, str]:
    """Return the variables for one region. One that the user has exported stays as it is."""
    values, region = applicability.values(project.gate, plan, suite, env), region or project.home_region
    backend = get_backend(plan.backend)
    found = {}
    if image := values.get("image_uri"):
        found[TEST_IMAGE_URI] = fill_placeholders(backend, image, region, values.get("account", ""))
    elif TEST_IMAGE_URI not in os.environ and _takes_any_image(plan, suite):
        repository = values.get("docker_base_name") or values.get("framework") or (env or suite).lower()
        found[TEST_IMAGE_URI] = f"{ACCOUNT}.dkr.ecr.{region}.amazonaws.com/{repository}:{values['tag']}"
    if SM_ROLE_ARN not in os.environ:
        role, has_account = values["role"], plan.suites[suite].region_mode is not RegionMode.NONE
        owner = backend if has_account else get_backend(BackendName.LOCAL)
        found[SM_ROLE_ARN] = role if role.startswith("arn:") else owner.role_arn(role, region)
    return found


def why_no_image(project: Project, plan: Plan, suite: str, env: str) -> str:
    """Return the remedy if the suite cannot be imported for lack of TEST_IMAGE_URI, or else ""."""
    values = applicability.values(project.gate, plan, suite, env)
    is_known = values.get("image_uri") or applicability.image_of(project.gate, plan, suite, env)
    if (
        is_known
        or TEST_IMAGE_URI in os.environ
        or _takes_any_image(plan, suite)
        or plan.suites[suite].command
    ):
        return ""
    path = project.suite_path(suite)
    modules = [path] if path.is_file() else path.rglob("*.py")
    if any(_READS_IMAGE.search(module.read_bytes()) for module in modules if module.is_file()):
        return f"The suite {suite} reads {TEST_IMAGE_URI}, but no image is given. Add --image {env}=IMAGE."
    return ""


def _takes_any_image(plan: Plan, suite: str) -> bool:
    """The local backend runs a job in the env's runtime, whatever image it asks for."""
    return plan.is_local or bool(plan.endpoint) or plan.suites[suite].region_mode is RegionMode.NONE
