"""Which tests a run requires in which env and region, and the values and image that each one gets."""

from collections.abc import Iterator

from pytest_relgate._protocol import needs
from pytest_relgate._protocol.events import CollectedTest
from pytest_relgate._protocol.needs import Capabilities
from pytest_relgate._protocol.shard_config import NO_REGION
from relgate import patterns
from relgate.backends.base import get_backend
from relgate.backends.local.settings import ROLE
from relgate.config import GateConfig, Project, RegionMode
from relgate.plan.inventory import Inventory
from relgate.plan.model import Plan, Required

_DEFAULTS = {
    "processor": "cpu",
    "cpu_instance_type": "ml.c5.xlarge",
    "gpu_instance_type": "ml.g4dn.xlarge",
    "role": ROLE,
}


def values(gate: GateConfig, plan: Plan, suite: str, env: str) -> dict[str, str]:
    """Return what the fixtures give. From strongest to weakest: --set, the suite, the env, [values]."""
    given = _DEFAULTS | gate.values | get_backend(plan.backend).values(gate.aws)
    if env:
        given = {"py_version": gate.envs[env].py_version} | given | gate.envs[env].values
    given |= gate.suites[suite].values | plan.options.values
    tag_parts = [given[name] for name in ("framework_version", "processor", "py_version") if name in given]
    instance_type = given["gpu_instance_type" if given["processor"] == "gpu" else "cpu_instance_type"]
    return {"instance_type": instance_type, "tag": "-".join(tag_parts)} | given


def image_of(gate: GateConfig, plan: Plan, suite: str, env: str, test: str = "") -> str:
    """Return the candidate image. From strongest to weakest: --image, the test's, the suite's, the env's."""
    by_pattern = gate.suites[suite].images if test else {}
    of_test = next((image for pattern, image in by_pattern.items() if patterns.matches(pattern, test)), "")
    of_env = gate.envs[env].image if env else ""
    return plan.options.images.get(env) or of_test or gate.suites[suite].image or of_env


def capabilities(
    gate: GateConfig, plan: Plan, suite: str, env: str, regions: list[str]
) -> dict[str, Capabilities]:
    """Return what the env offers the suite's tests in each of the regions."""
    given = values(gate, plan, suite, env)
    in_regions = gate.suites[suite].regions is not RegionMode.NONE
    return {
        region: Capabilities(
            env=env,
            region=region,
            gpu=plan.gpu or (in_regions and not plan.is_local),  # SageMaker always has one.
            processor=given["processor"],
            python2=given.get("py_version", "").startswith("py2"),
            image_lacks=gate.envs[env].lacks if env else [],
            type_of_fixture={name: value for name, value in given.items() if name.endswith("instance_type")},
            types=gate.offer(region, plan.backend).instance_types,
            features=gate.offer(region, plan.backend).features,
            backend=plan.backend,
        )
        for region in (regions if in_regions else [NO_REGION])
    }


def required_tests(
    project: Project, plan: Plan, suite: str, inventory: Inventory, envs: list[str], regions: list[str]
) -> Iterator[Required]:
    """Yield each result that the suite's inventory asks for in these envs and regions."""
    gate, planned = project.gate, plan.suites[suite]
    has_an_env = set()
    for env in project.default_envs(suite):
        has_an_env |= {entry.test for entry in inventory.get(env, []) if needs.is_for(entry.needs, env)}
    for env in envs:
        offered = capabilities(gate, plan, suite, env, regions)
        groups = (
            [[region] for region in offered] if planned.region_mode is RegionMode.ALL else [list(offered)]
        )
        for entry in inventory.get(env, []):
            # A test that is marked for another env has no result here. If no env has it, it is a gap.
            belongs_here = needs.is_for(entry.needs, env) or entry.test not in has_an_env
            for group in groups if belongs_here and entry.is_selected(planned.select) else ():
                able, why_not = _where_it_applies(entry, [offered[region] for region in group])
                yield Required(
                    suite=suite,
                    env=env,
                    region=group[0] if planned.region_mode is RegionMode.ALL else NO_REGION,
                    test=entry.test,
                    regions=able,
                    why_not=why_not,
                    labels=entry.labels,
                    types=needs.instance_types(entry.needs, offered[group[0]]),
                    features=needs.features(entry.needs),
                    image=image_of(gate, plan, suite, env, entry.test),
                )


def _where_it_applies(entry: CollectedTest, offered: list[Capabilities]) -> tuple[list[str], str]:
    """Return the regions in which the test applies, and why it does not if there is none."""
    reasons = {capabilities.region: needs.why_not(entry.needs, capabilities) for capabilities in offered}
    able = [region for region, reason in reasons.items() if not reason]
    return able, "" if able else max(reasons.values(), key=needs.needs_no_exclusion)
