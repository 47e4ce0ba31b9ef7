"""The operations that span kinds of resource: tags and Search."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from relgate.backends.local.errors import USE_AWS, ApiError, LocalBackendError
from relgate.backends.local.sagemaker.call import Call, Handler
from relgate.backends.local.sagemaker.checks import check_unique
from relgate.backends.local.sagemaker.listing import page, search
from relgate.backends.local.wire import Json

_MOST_TAGS = 50


class Resource(Protocol):
    arn: str
    tags: dict[str, str]

    def describe(self) -> Json: ...


class Catalog:
    def __init__(self, kinds: Mapping[str, Callable[[str], Sequence[Resource]]]) -> None:
        """`kinds` gives a region's resources for each name that Search knows them by."""
        self._kinds = kinds

    def handlers(self) -> dict[str, Handler]:
        return {
            "AddTags": self._add,
            "DeleteTags": self._delete,
            "ListTags": self._list,
            "Search": self._search,
        }

    def _find(self, call: Call) -> Resource:
        arn = call.request["ResourceArn"]
        resources = [resource for in_region in self._kinds.values() for resource in in_region(call.region)]
        for fold in (str, str.lower):  # the service writes some ARNs in lower case
            if found := next((resource for resource in resources if fold(resource.arn) == fold(arn)), None):
                return found
        raise ApiError(f"Requested resource not found: {arn}")

    def _add(self, call: Call) -> Json:
        resource, added = self._find(call), call.request["Tags"]
        check_unique("tag keys", (tag["Key"] for tag in added))
        tags = resource.tags | {tag["Key"]: tag["Value"] for tag in added}
        if len(tags) > _MOST_TAGS:
            raise ApiError(f"A resource can have at most {_MOST_TAGS} tags.")
        resource.tags = tags
        return {"Tags": added}

    def _delete(self, call: Call) -> Json:
        resource = self._find(call)
        resource.tags = {
            key: value for key, value in resource.tags.items() if key not in call.request["TagKeys"]
        }
        return {}

    def _list(self, call: Call) -> Json:
        tags, more = page(_tag_list(self._find(call)), call.request, size=_MOST_TAGS)
        return {"Tags": tags, **more}

    def _search(self, call: Call) -> Json:
        kind = call.request["Resource"]
        if kind not in self._kinds:
            raise LocalBackendError(f"The local backend has no {kind} to search for. {USE_AWS}")
        records = [{**item.describe(), "Tags": _tag_list(item)} for item in self._kinds[kind](call.region)]
        found, more = search(records, call.request)
        return {"Results": [{kind: record} for record in found], **more}


def _tag_list(resource: Resource) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in resource.tags.items()]
