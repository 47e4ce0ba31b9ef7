"""Whether a test applies somewhere, from its needs as the inventory spells them."""

from __future__ import annotations

from dataclasses import dataclass, field

NO_GPU = "needs a GPU"
OTHER_BACKEND = "is for the backend"  # The name of that backend follows.
NAMES = ("gpu", "processor", "python3", "envs", "backends", "regions", "type", "feature", "image")


@dataclass(frozen=True)
class Capabilities:
    """What an env offers in one region. `types` and `features` are None where gate.toml sets no bounds."""

    env: str
    region: str = ""
    gpu: bool = False
    processor: str = "cpu"
    python2: bool = False
    image_lacks: list[str] = field(default_factory=list)
    type_of_fixture: dict[str, str] = field(default_factory=dict)
    types: list[str] | None = None
    features: list[str] | None = None
    backend: str = ""


def why_not(needs: list[str], offered: Capabilities) -> str:
    """Return why the test does not apply, or "". A reason that needs no exclusion comes last."""
    unmet = [reason for reason in (_unmet(need, offered) for need in needs) if reason]
    return min(unmet, key=needs_no_exclusion, default="")


def needs_no_exclusion(reason: str) -> bool:
    """Return whether a test that does not apply for this reason is left to another machine or backend."""
    return reason == NO_GPU or reason.startswith(OTHER_BACKEND)


def is_for(needs: list[str], env: str) -> bool:
    """Return whether the test's `envs` marker, if it has one, names this env."""
    return not why_not([need for need in needs if need.startswith("envs=")], Capabilities(env))


def instance_types(needs: list[str], offered: Capabilities) -> list[str]:
    """Return the instance types that the test is known to use."""
    names = (value for kind, _, value in (need.partition("=") for need in needs) if kind == "type")
    return sorted({offered.type_of_fixture.get(name, name) for name in names})


def features(needs: list[str]) -> list[str]:
    return [value for kind, _, value in (need.partition("=") for need in needs) if kind == "feature"]


def _unmet(need: str, offered: Capabilities) -> str:
    kind, _, value = need.partition("=")
    choices = value.split("|")
    instance_type = offered.type_of_fixture.get(value, value)
    if need in ("gpu", "processor=gpu") and not offered.gpu:
        return NO_GPU
    if kind == "processor" and offered.processor != value:
        return f"is for a {value} image"
    if kind == "python3" and offered.python2:
        return "is for a Python 3 image"
    if kind == "envs" and offered.env not in choices:
        return f"is for the env {' or '.join(choices)}"
    if kind == "backends" and offered.backend not in choices:
        return f"{OTHER_BACKEND} {' or '.join(choices)}"
    if kind == "regions" and offered.region not in choices:
        return f"is for the region {' or '.join(choices)}"
    if kind == "type" and offered.types is not None and instance_type not in offered.types:
        return f"needs {instance_type}, which {offered.region} does not offer"
    if kind == "feature" and offered.features is not None and value not in offered.features:
        return f"needs {value}, which {offered.region} does not offer"
    if kind == "image" and value in offered.image_lacks:
        return f"needs {value}, which the image lacks"
    return ""
