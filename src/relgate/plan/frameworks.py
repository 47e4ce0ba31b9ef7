"""Comparing the framework that a test asks for with the one in the runtime, which stands in for its image."""

import re
from collections.abc import Iterator, Mapping

from relgate.plan import applicability
from relgate.plan.model import Plan

# The packages that provide each framework, by the name that the SDK and AWS's images have for it.
_PACKAGES = {
    "pytorch": ("torch",),
    "tensorflow": ("tensorflow", "tensorflow-cpu", "tensorflow-gpu"),
    "transformers": ("transformers",),
    "xgboost": ("xgboost", "xgboost-cpu"),
    "sklearn": ("scikit-learn",),
    "mxnet": ("mxnet",),
}
_ALIASES = {"scikit-learn": "sklearn", "huggingface": "transformers"}
_VERSION = r"\d+\.\d+(?:\.\d+)?"
_IN_IMAGE = re.compile(rf"(pytorch|tensorflow|xgboost|scikit-learn|mxnet)[^/:]*:({_VERSION})")


def versions_in(pins: Mapping[str, str]) -> dict[str, str]:
    """Return the version of each framework that these packages provide."""
    return {
        name: pins[package] for name, packages in _PACKAGES.items() for package in packages if package in pins
    }


def asked_by_image(image: str) -> dict[str, str]:
    """Return the versions in the name of one of AWS's images, such as pytorch-training:2.0.0-cpu-py310."""
    found = _IN_IMAGE.findall(image) + re.findall(rf"-(transformers)({_VERSION})", image)
    return {_ALIASES.get(name, name): version for name, version in found}


def differences(plan: Plan, env: str, asked: Mapping[str, str]) -> Iterator[str]:
    """Yield how the env's runtime differs in a major or minor version, as the end of a sentence."""
    has = plan.envs[env].frameworks
    if has is None:
        return
    for name, version in asked.items():
        actual = has.get(name, "")
        if re.findall(r"\d+", actual)[:2] != re.findall(r"\d+", version)[:2]:
            yield f"{name} {version}, but the runtime of {env} has {actual or f'no {name}'}"


def differences_in_values(plan: Plan) -> Iterator[str]:
    """Yield a sentence for each env whose values ask for a framework that its local jobs will not get."""
    if plan.gate is None or not plan.is_local:
        return
    without_image = {(test.suite, test.env) for test in plan.required if test.regions and not test.image}
    found: set[str] = set()
    for suite, env in (place for place in without_image if place[1]):
        values = applicability.values(plan.gate, plan, suite, env)
        asked, name = asked_by_image(values.get("image_uri", "")), values.get("framework", "")
        if not asked and _ALIASES.get(name, name) in _PACKAGES and values.get("framework_version"):
            asked = {_ALIASES.get(name, name): values["framework_version"]}
        found.update(differences(plan, env, asked))
    for difference in sorted(found):
        yield f"Tests ask for {difference}. Change the env's runtime.in, or the value that asks for it."
