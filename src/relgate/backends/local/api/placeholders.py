"""Placeholders for AWS's machine images, which some suites look up whenever they are imported.

No job gets one, and the plugin lets no running test have one. The verdict says if an import has got one.
"""

import json
import re
from xml.sax.saxutils import escape

from werkzeug import Request, Response

from pytest_relgate._protocol.runtime import PLACEHOLDER_HEADER
from relgate.backends.local.api.responses import json_response

_IMAGE_ID = "ami-00000000000000000"
_HEADERS = {PLACEHOLDER_HEADER: "true"}


def answer(request: Request, service: str) -> Response | None:
    """Return the reply to EC2's DescribeImages, or to SSM's GetParameter for one of AWS's own parameters."""
    if (
        service == "ec2"
        and request.form.get("Action") == "DescribeImages"
        and "ImageId.1" not in request.form
    ):
        return _describe_images(request)
    if service == "ssm" and request.headers.get("X-Amz-Target", "").endswith(".GetParameter"):
        name = str(json.loads(request.get_data()).get("Name", ""))
        if name.startswith("/aws/service/"):
            value = json.dumps({"image_id": _IMAGE_ID}) if name.endswith("/recommended") else _IMAGE_ID
            parameter = {"Name": name, "Type": "String", "Value": value, "Version": 1}
            return json_response({"Parameter": parameter}, headers=_HEADERS)
    return None


def _describe_images(request: Request) -> Response:
    """The one image has a name like the one that was asked for, since callers filter the reply again."""
    form = request.form
    filters = (key.removesuffix(".Name") for key, value in form.items() if value == "name")
    pattern = form.get(f"{next(filters, '')}.Value.1", "placeholder")
    fields = {
        "imageId": _IMAGE_ID,
        "name": re.sub(r"[*?]", "0", pattern),
        "description": "A placeholder of relgate's local backend, which has no machine images",
        "creationDate": "1970-01-01T00:00:00.000Z",
        "imageState": "available",
    }
    image = "".join(f"<{name}>{escape(value)}</{name}>" for name, value in fields.items())
    body = f"<DescribeImagesResponse><imagesSet><item>{image}</item></imagesSet></DescribeImagesResponse>"
    return Response(body, headers=_HEADERS, content_type="text/xml")
