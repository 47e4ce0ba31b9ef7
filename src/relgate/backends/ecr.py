"""Candidate images in ECR: their names, their digests, and the login with which Docker pulls them."""

import base64
import re
from dataclasses import dataclass, replace

from pytest_relgate._aws import infra_errors
from relgate.backends.client import AwsClient
from relgate.errors import GateError, Undecidable

# Besides dkr.ecr, a registry has names for FIPS (dkr.ecr-fips) and for IPv6 (dkr-ecr, which ends in on.aws).
IMAGE_URI = re.compile(
    r"(?P<account>\d{12})\.(?P<service>dkr[.-]ecr(?:-fips)?)\.(?P<region>[a-z0-9-]+)\."
    r"(?P<suffix>[a-z0-9.-]+)/"
    r"(?P<repository>[a-z0-9._/-]+)(?::(?P<tag>[\w.-]+))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)
# Docker is given the account's password for a candidate's registry, so that must be a host of AWS.
_SUFFIXES = ("amazonaws.com", "amazonaws.com.cn", "amazonaws.eu", "on.aws", "on.amazonwebservices.com.cn")
_MANIFEST_TYPES = [
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
]


@dataclass(frozen=True)
class EcrImage:
    account: str
    service: str
    region: str
    suffix: str
    repository: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, uri: str) -> "EcrImage":
        if (parts := IMAGE_URI.fullmatch(uri)) and parts["suffix"] in _SUFFIXES:
            return cls(**parts.groupdict())
        raise GateError(
            f'The image "{uri}" is not in ECR, which is where SageMaker pulls from. '
            "Push it there, and name it as {account}.dkr.ecr.{region}.amazonaws.com/REPOSITORY:TAG"
        )

    def __str__(self) -> str:
        name = f"{self.account}.{self.service}.{self.region}.{self.suffix}/{self.repository}"
        return f"{name}@{self.digest}" if self.digest else f"{name}:{self.tag or 'latest'}"


def pin(client: AwsClient, named: dict[str, str]) -> tuple[str, dict[str, str]]:
    """Return the digest, and each region's URI with it. SageMaker pulls only from a job's own region."""
    given = {region: EcrImage.parse(uri) for region, uri in named.items()}
    digests = {image: _digest(client, image) for image in dict.fromkeys(given.values())}
    source = next((replace(image, digest=digest) for image, digest in digests.items() if digest), None)
    if source is None or source.digest is None:
        raise Undecidable(
            f"The image {next(iter(given.values()))} is not in ECR. Push it, or correct its name."
        )
    pinned = {
        region: replace(image, region=region or image.region, digest=source.digest)
        for region, image in given.items()
    }
    lacking = [
        replace(image, digest=None)
        for image in dict.fromkeys(pinned.values())
        if image != source and not _digest(client, image)
    ]
    if lacking:
        commands = (
            f"skopeo copy --all --preserve-digests docker://{source} docker://{image}" for image in lacking
        )
        regions = ", ".join(image.region for image in lacking)
        raise Undecidable(f"The image {source} is not in {regions}. Copy it with: {' && '.join(commands)}")
    return source.digest, {region: str(image) for region, image in pinned.items()}


def docker_login(client: AwsClient, uri: str) -> dict[str, str]:
    """Return the user name and the password for the image's registry."""
    reply = client.call("ecr", EcrImage.parse(uri).region, "GetAuthorizationToken")
    user, _, password = (
        base64.b64decode(reply["authorizationData"][0]["authorizationToken"]).decode().partition(":")
    )
    return {"username": user, "password": password}


def _digest(client: AwsClient, image: EcrImage) -> str | None:
    wanted = {"imageDigest": image.digest} if image.digest else {"imageTag": image.tag or "latest"}
    try:
        reply = client.call(
            "ecr",
            image.region,
            "BatchGetImage",
            registryId=image.account,
            repositoryName=image.repository,
            imageIds=[wanted],
            acceptedMediaTypes=_MANIFEST_TYPES,
        )
    except Exception as error:
        if infra_errors.error_code(error) == "RepositoryNotFoundException":
            return None
        raise Undecidable(
            f"The image {image} cannot be looked up: {error}. Log in to AWS, and allow ecr:BatchGetImage."
        ) from error
    return next((str(found["imageId"]["imageDigest"]) for found in reply.get("images", [])), None)
