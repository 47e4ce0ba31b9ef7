"""Whether a test applies somewhere, from its needs as the inventory spells them."""

from __future__ import annotations

from dataclasses import dataclass, field

NO_GPU = "needs a GPU"
KINDS = ("gpu", "processor", "python3", "envs", "regions", "type", "feature", "image")


@dataclass(frozen=True)
class Facts:
    """One env in one region. `types` and `features` are None where gate.toml sets no bounds."""

    env: str
    region: str = ""
    gpu: bool = False
    processor: str = "cpu"
    python2: bool = False
    image_lacks: list[str] = field(default_factory=list)
    type_of_fixture: dict[str, str] = field(default_factory=dict)
    types: list[str] | None = None
    features: list[str] | None = None


def why_not(needs: list[str], facts: Facts) -> str:
    """Why the test does not apply, or "" if it does. A missing GPU is named only if it is all."""
    unmet = [reason for reason in (_unmet(need, facts) for need in needs) if reason]
    return min(unmet, key=lambda reason: reason == NO_GPU, default="")


def is_for(needs: list[str], env: str) -> bool:
    return not why_not([need for need in needs if need.startswith("envs=")], Facts(env))


def instance_types(needs: list[str], facts: Facts) -> list[str]:
    names = (value for kind, _, value in (need.partition("=") for need in needs) if kind == "type")
    return sorted({facts.type_of_fixture.get(name, name) for name in names})


def _unmet(need: str, facts: Facts) -> str:
    kind, _, value = need.partition("=")
    choices = value.split("|")
    instance_type = facts.type_of_fixture.get(value, value)
    if need in ("gpu", "processor=gpu") and not facts.gpu:
        return NO_GPU
    if kind == "processor" and facts.processor != value:
        return f"is for a {value} image"
    if kind == "python3" and facts.python2:
        return "is for a Python 3 image"
    if kind == "envs" and facts.env not in choices:
        return f"is for the env {' or '.join(choices)}"
    if kind == "regions" and facts.region not in choices:
        return f"is for the region {' or '.join(choices)}"
    if kind == "type" and facts.types is not None and instance_type not in facts.types:
        return f"needs {instance_type}, which {facts.region} does not offer"
    if kind == "feature" and facts.features is not None and value not in facts.features:
        return f"needs {value}, which {facts.region} does not offer"
    if kind == "image" and value in facts.image_lacks:
        return f"needs {value}, which the image lacks"
    return ""
